import csv
import inspect
import io
import logging
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sourcefree import client, vendor
from sourcefree.client.node import worker, worker_process
from sourcefree.client.node.job import Job
from sourcefree.client.node.ledger import Ledger
from sourcefree.common.errors import InputError


def pack_arrays(samples):
    np.savez(content := io.BytesIO(), samples=samples)
    return content.getvalue()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_node_follows_files_and_versions_through_a_kill_and_an_absent_vendor(
    site, waves, tmp_path
):
    data, out, home = (tmp_path / name for name in ("data", "out", "home"))
    (data / "week 1").mkdir(parents=True)

    @contextmanager
    def node():
        words = ["client", "run", "--home", home, "--model", "followed", "--data", data]
        words += ["--out", out, "--interval", "1", "--settle", "0.2", "--method", "shot"]
        command = [sys.executable, "-m", "sourcefree.cli", *words]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                yield
            finally:
                process.kill()
            process.communicate(timeout=30)  # the worker holds the pipe until it too has ended

    def result(name, seed):
        samples, labels = waves(seed=seed)
        (data / name).write_bytes(pack_arrays(samples))
        until((path := out / "results" / f"{name}.csv").exists)
        rows = list(csv.DictReader(path.read_text().splitlines()))
        assert np.mean([int(row["label"]) for row in rows] == labels) > 0.9
        assert (out / "models" / f"{rows[0]['adapted']}.safetensors").exists()
        return rows[0]["model"]

    vendor.train(*waves(96), home=site.vendor, name="followed", epochs=15)
    with ExitStack() as server:
        address = server.enter_context(vendor.serving(site.vendor, "127.0.0.1:0"))
        vendor.invite("node", home=site.vendor, address=address, out=tmp_path / "i")
        client.join(tmp_path / "i", home=home)
        with node():
            (data / "bad.npz").write_bytes(b"rubbish")
            assert result("week 1/a.npz", 1) == "followed@1"
            until((out / "rejected/bad.npz.txt").exists)
            with pytest.raises(InputError, match="Another node"):
                client.run("followed", home=home, data=data, out=out)
            vendor.train(*waves(96), home=site.vendor, name="followed", epochs=15, seed=1)
            until(lambda: list(out.glob("models/followed@2*")))
            assert result("b.npz", 2) == "followed@2"
            server.close()
    first = (out / "results/week 1/a.npz.csv").stat().st_mtime_ns
    with node():
        assert result("c.npz", 3) == "followed@2"
    assert (out / "results/week 1/a.npz.csv").stat().st_mtime_ns == first
    assert (data / "bad.npz").read_bytes() == b"rubbish"


@pytest.fixture
def job(site, tmp_path):
    for name in ("data", "out"):
        (tmp_path / name).mkdir()
    paths = {"home": site.client, "data": tmp_path / "data", "out": tmp_path / "out"}
    options = {"method": "none", "settle": 0, "keep_mb": None, "once": True, "seed": 0}
    return Job(**paths, **options, model=str(site.file), device="cpu", reading={})


def list_outputs(job):
    return sorted(path.name for path in job.out.glob("re*/*"))


def run_once(job, **changes):
    remaining = worker.Worker(job.model_copy(update=changes)).process_files()
    job.crash_marker.unlink()
    return remaining


def format_rows(samples):
    rows = samples.transpose(0, 2, 1).reshape(-1, 3)
    return "".join(f"{x:.3f},{y:.3f},{z:.3f}\n" for x, y, z in rows)


def test_a_half_written_file_is_waited_for(job, waves, monkeypatch):
    node, content = worker.Worker(job.model_copy(update={"settle": 10})), pack_arrays(waves()[0])
    for now, written in ((0, 100), (9, 200), (18, len(content)), (27, None)):
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        if written:
            (job.data / "a.npz").write_bytes(content[:written])
        assert (node.process_files(), list_outputs(job)) == (["a.npz"], [])
    monkeypatch.setattr(time, "monotonic", lambda: 28)
    assert (node.process_files(), list_outputs(job)) == ([], ["a.npz.csv"])


def test_a_single_pass_ends_and_names_a_file_that_keeps_growing(job, waves, monkeypatch, caplog):
    (job.data / "a.npz").write_bytes(pack_arrays(waves()[0]))
    (growing := job.data / "growing.csv").write_text("x,y,z\n")
    clock = [0.0]

    def append_row(seconds):
        clock[0] += seconds
        assert clock[0] < 100
        growing.write_text(growing.read_text() + "1,2,3\n")

    fake_time = SimpleNamespace(monotonic=lambda: clock[0], sleep=append_row, time=time.time)
    for module in (worker, worker_process):
        monkeypatch.setattr(module, "time", fake_time)
    assert worker_process.run_worker(job.model_copy(update={"settle": 10})) == 0
    assert "Skipped 'growing.csv'" in caplog.text
    assert list_outputs(job) == ["a.npz.csv"]


def test_a_file_that_kills_the_worker_is_set_aside_until_it_changes(job, waves, monkeypatch):
    (job.data / "a.npz").write_bytes(pack_arrays(waves()[0]))
    with monkeypatch.context() as patch:
        patch.setattr(worker, "read_windows", lambda *_, **__: sys.exit())
        for _ in range(3):
            with pytest.raises(SystemExit):
                run_once(job)
        run_once(job)
    assert list_outputs(job) == ["a.npz.txt"]
    (job.data / "a.npz").write_bytes(pack_arrays(waves(9)[0]))
    run_once(job)
    assert list_outputs(job) == ["a.npz.csv"]


def test_when_adapting_kills_the_worker_the_vendors_model_answers(job, waves, monkeypatch):
    (job.data / "a.npz").write_bytes(pack_arrays(waves()[0]))
    monkeypatch.setattr(worker, "Adapter", lambda *_, **__: sys.exit())
    for _ in range(3):
        assert list_outputs(job) == []
        with pytest.raises(SystemExit):
            run_once(job)
    assert list_outputs(job) == ["a.npz.csv"]


def test_an_ordinary_stop_during_adaptation_changes_no_result(job, waves, tmp_path):
    (job.data / "a.npz").write_bytes(pack_arrays(waves()[0]))
    (tmp_path / "method.py").write_text(f"""
import pathlib, time
from sourcefree.client import Method

class Blocking(Method):
    def loss(self, output, batch):
        pathlib.Path({str(tmp_path / "started")!r}).touch()
        time.sleep(100)
""")
    blocking_job = job.model_copy(update={"method": f"{tmp_path}/method.py:Blocking"})
    command = [sys.executable, "-m", worker_process.__name__, blocking_job.model_dump_json()]
    for stop in (subprocess.Popen.terminate, lambda process: process.stdin.close()):
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            until((tmp_path / "started").exists)
            (tmp_path / "started").unlink()
            stop(process)
            process.wait(30)
    node = worker.Worker(job.model_copy(update={"method": "shot"}))
    assert node.ledger.files["a.npz"].crash_count == 0
    node.process_files()
    assert ",waves@1,waves@1-" in (job.out / "results/a.npz.csv").read_text()


def test_a_file_is_read_again_after_a_passing_fault(job, waves, monkeypatch):
    (job.data / "a.npz").write_bytes(pack_arrays(waves()[0]))
    later = time.time() + 601
    with monkeypatch.context() as patch:
        patch.setattr(
            worker, "read_windows", lambda *_, **__: (job.data / "unmounted").read_bytes()
        )
        run_once(job)
    assert list_outputs(job) == ["a.npz.txt"]
    monkeypatch.setattr(time, "time", lambda: later)
    run_once(job)
    assert list_outputs(job) == ["a.npz.csv"]


def test_only_a_limit_removes_results_and_the_count_stays_true(job, waves, caplog):
    assert inspect.signature(client.run).parameters["keep_mb"].default is None
    for name in "abcd":
        (job.data / f"{name}.npz").write_bytes(pack_arrays(waves()[0]))
        run_once(job)
    assert len(list_outputs(job)) == 4
    keep_mb = 2.5 * (job.out / "results/a.npz.csv").stat().st_size / 1e6
    caplog.set_level(logging.INFO)
    for _ in range(2):
        worker_process.run_worker(job.model_copy(update={"keep_mb": keep_mb}))
        assert list_outputs(job) == ["c.npz.csv", "d.npz.csv"]
    assert "2 files have results" in caplog.text
    assert "The results of 2 more" in caplog.text


def test_files_that_the_node_did_not_write_are_never_deleted(job, waves):
    names = [*(f"models/old/{n}.safetensors" for n in range(8)), "results/large", ".draft-notes"]
    names += ["results/a.npz.csv", "rejected/a.npz.txt"]
    for name in names:
        (job.out / name).parent.mkdir(parents=True, exist_ok=True)
        (job.out / name).write_text(f"the user's {name}")
        os.utime(job.out / name, (0, 0))
    for name in "ab":
        (job.data / f"{name}.npz").write_bytes(pack_arrays(waves()[0]))
        run_once(job, keep_mb=1e-6)
    contents = {path.read_bytes() for path in job.out.rglob("*") if path.is_file()}
    assert contents >= {f"the user's {name}".encode() for name in names}


def test_only_the_five_newest_adapted_models_are_kept(job):
    store = worker.Worker(job).store
    for number in range(7):
        store.write(f"models/{number}", b"weights", replace=True)
        os.utime(job.out / f"models/{number}", (number, number))
    store.prune(None)
    assert sorted(path.name for path in job.out.glob("models/*")) == list("23456")


def test_an_earlier_result_is_never_lost(job, waves):
    path, result = job.data / "a.csv", job.out / "results/a.csv.csv"

    def write_and_run(text):
        path.write_text(text)
        run_once(job)
        return result.exists() and result.read_text()

    rows = "x,y,z\n" + format_rows(waves(3)[0])
    first = write_and_run(rows)
    assert write_and_run(rows) == first
    assert write_and_run(rows + '1,"2,3\n' + rows) == first
    assert list_outputs(job) == ["a.csv.csv", "a.csv.txt"]
    grown = write_and_run(rows + format_rows(waves(3)[0]))
    assert (len(grown.splitlines()), list_outputs(job)) == (7, ["a.csv.csv"])
    assert not (job.out / "superseded").exists()
    reused = write_and_run("x,y,z\n" + format_rows(waves(4, seed=1)[0]))
    assert len(reused.splitlines()) == 5
    assert not write_and_run("no longer a table")
    archived = [each.read_text() for each in sorted(job.out.glob("superseded/*"))]
    assert archived == [grown, reused]


def test_a_touched_file_keeps_its_result_under_a_model_that_cannot_read_it(job, site, waves):
    (job.data / "a.npz").write_bytes(pack_arrays(waves()[0]))
    run_once(job)
    expected = (job.out / "results/a.npz.csv").read_bytes()
    vendor.train(*waves(channels=2), home=site.vendor, name="two-channels", epochs=1)
    client.pull("two-channels", home=job.home)
    os.utime(job.data / "a.npz", (1, 1))
    run_once(job, model="two-channels")
    assert (job.out / "results/a.npz.csv").read_bytes() == expected


def test_results_follow_the_reading_options(job, waves):
    (job.data / "a.csv").write_text("x,y,z\n" + format_rows(waves(3)[0]))
    for reading, window_count in (({}, 3), ({"stride": 32}, 5), ({"stride": 32, "rate": None}, 5)):
        run_once(job, reading=reading)
        assert len((job.out / "results/a.csv.csv").read_text().splitlines()) == 1 + window_count
    assert len(list(job.out.glob("superseded/*"))) == 1


def test_a_file_at_another_scale_changes_no_other_result(job, waves, tmp_path):
    (job.data / "good.npz").write_bytes(pack_arrays(waves()[0]))
    run_once(job, method="shot")
    (job.data / "scaled.npz").write_bytes(pack_arrays(9.81 * waves(seed=1)[0]))
    (other := tmp_path / "other").mkdir()
    run_once(job.model_copy(update={"out": other}), method="shot")
    alone, together = ((root / "results/good.npz.csv").read_text() for root in (job.out, other))
    assert alone == together
    assert (other / "results/scaled.npz.csv").exists()


def test_an_unfamiliar_file_at_the_vendors_scale_enters_adaptation(job, waves, caplog):
    unseen = waves(30, classes=range(5))[0][4::5]
    for name, samples in (("familiar", waves(9)[0]), ("unfamiliar", unseen)):
        (job.data / f"{name}.npz").write_bytes(pack_arrays(samples))
    caplog.set_level(logging.INFO)
    run_once(job)
    assert "on 15 windows" in caplog.text


def test_a_result_from_withdrawn_weights_says_so(job, site, waves):
    vendor.train(*waves(), home=site.vendor, name="recalled", epochs=1)
    client.pull("recalled", home=job.home)
    vendor.withdraw("recalled", home=site.vendor)
    with pytest.raises(InputError, match="withdrawn"):
        client.pull("recalled", home=job.home)
    (job.data / "a.npz").write_bytes(pack_arrays(waves()[0]))
    assert run_once(job, model="recalled") == ["a.npz"]
    run_once(job, model="recalled@1")
    rows = csv.DictReader((job.out / "results/a.npz.csv").read_text().splitlines())
    assert {row["withdrawn"] for row in rows} == {"true"}
    assert client.adapt("recalled@1", waves()[0], home=job.home).summary()["withdrawn"]


@pytest.mark.parametrize(("reading", "row_count"), [({}, 1), ({"rate": 5}, 3), ({"rate": 5}, 1)])
def test_a_format_1_ledger_keeps_its_results(job, waves, reading, row_count):
    with closing(sqlite3.connect(job.out / "ledger.sqlite")) as db:
        db.executescript((Path(__file__).parents[1] / "formats/1/ledger.sql").read_text())
        stamps = dict(db.execute("SELECT path, stamp FROM files"))
    for name, stamp in stamps.items():
        modified_ns, size = map(int, stamp.split())
        path = job.data / name.decode()
        path.write_bytes(pack_arrays(waves(3)[0]) if size > 100 else bytes(size))
        os.utime(path, ns=(modified_ns, modified_ns))
    (job.out / "results").mkdir()
    content = b"label,confidence\r\n" + b"0,1\r\n" * row_count
    (result := job.out / "results/done.npz.csv").write_bytes(content)
    assert run_once(job, reading=reading) == []
    is_outdated = reading and row_count != 3
    assert (
        job.out / "superseded/done.npz.1.csv" if is_outdated else result
    ).read_bytes() == content
    assert list_outputs(job) == ["begun.npz.csv", "done.npz.csv", "rejected.npz.txt"]
    assert Ledger(job.out / "ledger.sqlite").outputs.keys() >= {"results/done.npz.csv"}


def test_a_foreign_database_is_not_taken_for_a_ledger(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as db:
        db.execute("CREATE TABLE invoices (amount)")
    with pytest.raises(InputError, match="not a node's ledger"):
        Ledger(tmp_path / "ledger.sqlite")


def test_results_may_not_land_in_a_home(job, site):
    with pytest.raises(InputError, match="inside the home"):
        client.run("waves", home=job.home, data=job.data, out=site.vendor)


def test_results_may_not_land_among_the_data(job):
    with pytest.raises(InputError, match="inside one another"):
        client.run("waves", home=job.home, data=job.data, out=job.data / "out")
