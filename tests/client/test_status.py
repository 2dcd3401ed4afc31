"""What a monitor sees of a node."""

import json
import os

import numpy as np
import pytest

from sourcefree import client, vendor
from sourcefree.client.node import status
from sourcefree.client.node.job import Job
from sourcefree.client.node.registration import register_node
from sourcefree.common.errors import InputError


def test_files_are_counted_and_a_rejection_or_a_delay_is_a_problem(
    command, own, waves, tmp_path, monkeypatch
):
    assert client.get_status(own.client).last_contact is None
    (data := tmp_path / "data").mkdir()
    np.savez(data / "a.npz", samples=waves()[0])
    os.utime(data / "a.npz", (0, 0))
    (data / "b.npz").write_bytes(b"damaged")
    os.utime(data / "b.npz", (1, 1))
    options = {"home": own.client, "data": data, "out": tmp_path / "out"}
    client.run("waves", **options, once=True, settle=0, method="none")
    np.savez(data / "c.npz", samples=waves()[0])
    done = command("client", "status", "--home", own.client, "--json")
    report = json.loads(done.stdout)
    (node,) = report["nodes"]
    assert (done.returncode, report["healthy"]) == (1, False)
    assert (node["model"], node["backlog"], node["rejected"]) == ("waves@1", 1, 1)
    assert node["problems"] == ["The newest processed file, 'b.npz', was rejected."]

    (data / "b.npz").unlink()
    assert client.get_status(own.client).healthy
    monkeypatch.setattr(status, "_MAX_BACKLOG_SECONDS", -1)
    assert "'c.npz' has waited" in client.get_status(own.client).problems[0]


def test_a_stopped_or_isolated_node_or_a_withdrawn_model_is_a_problem(own, tmp_path):
    options = {"home": own.client, "data": tmp_path, "out": tmp_path / "out", "model": "waves"}
    options |= {"method": "auto", "settle": 0, "keep_mb": None, "once": False, "seed": 0}
    client.pull("waves", home=own.client)
    with register_node(Job.of(options | {"device": "cpu", "reading": {}}), interval=300):
        assert client.get_status(own.client).healthy
        os.utime(own.client / "last-contact", (0, 0))
        assert "No pull has succeeded since 1970" in client.get_status(own.client).problems[0]
    assert "not running" in client.get_status(own.client).problems[0]
    vendor.withdraw("waves", home=own.vendor)
    with pytest.raises(InputError, match="withdrawn"):
        client.pull("waves", home=own.client)
    assert "no usable version" in client.get_status(own.client).problems[0]
