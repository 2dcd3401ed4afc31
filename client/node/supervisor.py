"""The half of a node that talks to the vendor. It opens no data, and its clock is fixed."""

import itertools
import json
import logging
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from ...common.config.schema import split_reference
from ...common.errors import InputError, SourcefreeError
from ...common.serialization.files import StrPath, create_private_directory, lock_directory
from ...common.serialization.outputs import validate_output_directory
from ..connection.api import pull
from ..home import Home, is_carried
from .job import Job
from .registration import register_node

_VERSIONS = 3  # of the vendor's model that the home keeps
_DEATHS = 10  # of the worker, after which a single pass gives up
_log = logging.getLogger(__name__)


def run(
    model: StrPath,
    *,
    home: StrPath,
    data: StrPath,
    out: StrPath,
    interval: float = 300,
    settle: float = 10,
    keep_mb: float | None = None,
    once: bool = False,
    method: str = "auto",
    seed: int = 0,
    device: str = "auto",
    **reading: Any,
) -> None:
    """Adapt to the files that appear in `data`, and write predictions to `out`, until stopped.

    The vendor is asked for a new version every `interval` seconds. With `once`, it is asked once,
    and the node ends when it has done the files that are there.
    """
    source, results = Path(data).resolve(), Path(out).resolve()
    if not source.is_dir():
        raise InputError(
            f"{data} is not a directory", "Give --data the directory that files arrive in"
        )
    if source.is_relative_to(results) or results.is_relative_to(source):
        raise InputError("--data and --out lie inside one another", "Give two separate directories")
    if not interval >= 1:
        raise InputError(f"An interval of {interval} seconds is too short", "Use 1 or more")
    if reading.get("join"):
        raise InputError(
            "A node reads each file alone, so it cannot take --join",
            "Use `client adapt` and `client predict` for sensors in separate files",
        )
    if is_carried(model) and not Home.open(home).read_for_node(Path(model)).signed:
        if method not in ("auto", "none"):
            raise InputError("A node does not adapt a calibrated model", "Leave out --method")
        _log.warning("%s is calibrated, so it is used as it is, and is not signed itself.", model)
    options = {"method": method, "settle": settle, "keep_mb": keep_mb, "once": once, "seed": seed}
    options |= {
        "device": device,
        "reading": json.loads(json.dumps(reading, default=_convert_numpy)),
        "model": str(Path(model).absolute() if is_carried(model) else model),
    }
    job = Job.of({"home": Home.open(home).path, "data": source, "out": results, **options})
    validate_output_directory(results)
    create_private_directory(results)
    try:
        with lock_directory(results, wait=False), register_node(job, interval):
            _supervise(job, interval)
    except Timeout:
        raise InputError(f"Another node writes to {out}", "Stop it, or use another --out") from None


def _convert_numpy(value: Any) -> object:
    return value.tolist()


def _supervise(job: Job, interval: float) -> None:
    due = time.monotonic() + interval
    _follow(job)

    def wait(until: Callable[[], bool]) -> None:
        nonlocal due
        while not until():
            if not job.once and time.monotonic() >= due:
                _follow(job)
                due += interval * (1 + (time.monotonic() - due) // interval)
            time.sleep(0.1)

    for deaths in itertools.count():
        command = [
            sys.executable,
            "-P",
            "-m",
            f"{__package__}.worker_process",
            job.model_dump_json(),
        ]
        # The worker ends when this pipe closes, so that it never outlives its supervisor.
        with subprocess.Popen(command, stdin=subprocess.PIPE) as worker:
            wait(lambda: worker.poll() is not None)
        if worker.returncode == InputError.exit_code:
            raise InputError("The node cannot work as it is set up", "See the messages above")
        if job.once and worker.returncode == 0:
            return
        if job.once and (worker.returncode > 0 or deaths >= _DEATHS):
            raise SourcefreeError("The node's worker failed", "See the messages above")
        _log.warning("The worker ended with status %d, and starts again.", worker.returncode)
        again = time.monotonic() + min(3 * deaths, 60)
        wait(lambda again=again: time.monotonic() > again)


def _follow(job: Job) -> None:
    if is_carried(job.model):
        return
    home, (name, version) = Home.open(job.home), split_reference(job.model)
    try:
        pull(job.model, home=job.home)
    except (SourcefreeError, OSError) as error:
        has_model = home.find(job.model) is not None
        # A node whose versions were all withdrawn waits for the next one.
        is_misconfigured = isinstance(error, InputError) and not home.versions(name)
        if not has_model and (job.once or is_misconfigured):
            raise
        action = "goes on with the model that it has" if has_model else "waits for a model"
        _log.warning("%s The node %s.", error, action)
    for old in home.versions(name)[:-_VERSIONS] if version is None else ():
        with suppress(OSError):
            home.model_path(name, old).unlink()
