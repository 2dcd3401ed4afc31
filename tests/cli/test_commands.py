import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from sourcefree.common.errors import explain_system_error


def test_from_labelled_data_to_predictions(command, site, waves, tmp_path):
    def ask(*arguments):
        done = command(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    data, out = tmp_path / "d.npz", tmp_path / "m.safetensors"
    samples, labels = waves(96, classes=(10, 20, 30))
    np.savez(data, samples=samples, labels=labels)
    at_vendor, at_client = ("--home", site.vendor), ("--home", tmp_path / "c")
    assert ask("inspect", data)["classes"] == {"10": 32, "20": 32, "30": 32}
    assert ask("vendor", "train", data, *at_vendor, "--name", "cli", "--epochs", 15)["version"] == 1
    assert "cli" in [each["name"] for each in ask("vendor", "list", *at_vendor)["models"]]
    ask("vendor", "invite", "a", *at_vendor, "--address", site.address, "--out", tmp_path / "i")
    assert ask("client", "join", tmp_path / "i", *at_client)["client"] == "a"
    ask("client", "adapt", data, *at_client, "--model", "cli", "--method", "mapu", "--out", out)
    assert ask("inspect", out)["adapted_with"] == "mapu"
    assert ask("client", "evaluate", data, "--model", out)["macro_f1"] > 95
    ask("client", "predict", data, "--model", out, "--out", tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_text().splitlines()[1].startswith("10,")


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("client predict {tmp}/no.npz --model {file} --out {out}", 2, "does not exist"),
        ("client adapt {tmp}/d.npz --home {client} --model waves --out {out}", 2, "2 channels"),
        ("vendor train {tmp}/d.npz --home {vendor} --name x", 2, "has no labels"),
        ("vendor serve --home {vendor} --listen {address}", 1, "already in use"),
        ("vendor serve --home {vendor} --listen 7443", 2, "HOST:PORT"),
        ("vendor list --home {tmp}", 2, "vendor init"),
        ("client pull waves --home {tmp} --out {out}", 2, "client join"),
        ("client pull ../waves --home {client} --out {out}", 2, "not a valid model name"),
        ("vendor export waves --home {vendor} --out {tmp}/d.npz/m", 2, "not a writable directory"),
    ],
)
def test_an_error_is_two_lines_and_leaves_no_file(command, site, tmp_path, words, status, cause):
    np.savez(tmp_path / "d.npz", samples=np.ones((4, 2, 64)))
    done = command(*words.format(**vars(site), tmp=tmp_path, out=tmp_path / "out").split())
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["d.npz"]


def test_help_is_plain_text(command):
    assert "  [required]" in command("client", "log", "--help").stdout


def test_commands_without_tensors_import_no_torch(site, tmp_path):
    def imports(words):
        words = words.format(**vars(site), tmp=tmp_path).split()
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "sourcefree.cli", *words],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or "already in use" in done.stderr
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert not {"torch", "numpy", "grpc", "pydantic"} & imports("--help")
    for words in (
        "vendor init --home {tmp}/v",
        "vendor rotate --home {tmp}/v",
        "vendor list --home {vendor}",
        "vendor check --home {vendor}",
        "vendor invite a --home {vendor} --address {address} --out {tmp}/i",
        "vendor serve --home {vendor} --listen {address}",
        "client join {tmp}/i --home {tmp}/c",
        "client pull waves --home {tmp}/c",
        "inspect {file}",
    ):
        found = imports(words)
        assert "cryptography" in found
        assert "torch" not in found, words


def test_a_non_ascii_label_prints_in_an_ascii_locale(command, tmp_path, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    np.savez(tmp_path / "d.npz", samples=np.ones((2, 1, 8)), labels=["gehen", "zurück"])
    done = command("inspect", tmp_path / "d.npz")
    assert (done.returncode, "zur\\xfcck: 1" in done.stdout) == (0, True)


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_running_out_of_memory_has_a_cause_and_a_remedy(allocate):
    with pytest.raises((MemoryError, RuntimeError)) as caught:
        allocate(2**58)
    assert "ran out of memory. Give fewer files" in str(explain_system_error(caught.value))
    assert explain_system_error(RuntimeError("another cause")) is None
