"""The home's record of each node that uses it, for `client status`."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from ...common.config.schema import Record
from ...common.errors import InputError
from ...common.serialization.files import create_private_directory, lock_directory, write_atomically
from .job import Job


class _NodeRecord(Record):
    job: Job
    interval: float


class Registration(NamedTuple):
    job: Job
    interval: float
    is_running: bool
    directory: Path


@contextmanager
def register_node(job: Job, interval: float) -> Iterator[None]:
    """The record outlasts the block. Its lock shows that the node is running."""
    directory = job.home / "nodes" / hashlib.sha256(os.fsencode(job.out)).hexdigest()[:16]
    create_private_directory(directory)
    with lock_directory(directory):
        record = _NodeRecord(job=job, interval=interval)
        write_atomically(directory / "node.json", record.model_dump_json().encode())
        yield


def list_registrations(home: Path) -> list[Registration]:
    return [_read_registration(path) for path in sorted(home.glob("nodes/*/node.json"))]


def _read_registration(path: Path) -> Registration:
    try:
        record = _NodeRecord.model_validate_json(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged", "Remove it, and restart its node") from error
    try:
        with lock_directory(path.parent, wait=False):
            is_running = False
    except Timeout:
        is_running = True
    return Registration(record.job, record.interval, is_running, path.parent)
