"""`client status`: the health of a home and of its nodes. It opens no connection and no data."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ...common.data.readers import iterate_data_files
from ...common.errors import InputError
from ...common.serialization.files import StrPath
from ...protocol.identity import expired
from ..home import Home, is_carried
from .job import Job
from .ledger import get_stamp, read_file_records
from .registration import Registration, list_registrations

_MAX_MISSED_POLLS = 3
_MAX_BACKLOG_SECONDS = 3600  # since the oldest waiting file last changed, besides `settle`


@dataclass(frozen=True)
class NodeStatus:
    out: Path
    running: bool
    model: str | None  # NAME@VERSION
    backlog: int  # data files that have neither a result nor a rejection
    rejected: int
    problems: list[str]


@dataclass(frozen=True)
class Status:
    healthy: bool
    problems: list[str]  # including those of the nodes
    last_contact: str | None  # the time of the last successful pull
    certificate_expires: str | None
    nodes: list[NodeStatus]


def get_status(home: StrPath) -> Status:
    """Report the home's certificate and last contact, and each node that has run on it."""
    opened, problems, expires = Home.open(home), [], None
    if (opened.path / "client.crt").exists():  # a home that joined offline has none
        try:
            certificate = opened.identity().certificate
            expires = certificate.not_valid_after_utc.isoformat()
            if expired(certificate):
                problems.append("The certificate has expired. Join again.")
        except InputError as error:
            problems.append(str(error))
    nodes = [_get_node_status(opened, each) for each in list_registrations(opened.path)]
    problems += [f"{node.out}: {problem}" for node in nodes for problem in node.problems]
    return Status(not problems, problems, opened.read_last_contact(), expires, nodes)


def _get_node_status(home: Home, node: Registration) -> NodeStatus:
    model, problems = _check_model(home, node.job)
    backlog, rejected, file_problems = _check_files(node.job)
    if not (node.job.once or node.is_running):
        problems.append(f"The node is not running. If it is retired, remove {node.directory}.")
    elif not (node.job.once or is_carried(node.job.model)):
        contact = home.read_last_contact()
        age = time.time() - (datetime.fromisoformat(contact).timestamp() if contact else 0)
        if age > _MAX_MISSED_POLLS * node.interval:
            problems.append(f"No pull has succeeded since {contact or 'it started'}.")
    problems += file_problems
    return NodeStatus(node.job.out, node.is_running, model, backlog, rejected, problems)


def _check_model(home: Home, job: Job) -> tuple[str | None, list[str]]:
    if (path := home.find(job.model)) is None:
        return None, [f"The home has no usable version of {job.model}."]
    try:
        manifest = home.read_for_node(path).manifest
    except InputError as error:
        return None, [str(error)]
    reference = f"{manifest.name}@{manifest.version}"
    return reference, [f"{reference} was withdrawn."] * home.is_withdrawn(manifest)


def _check_files(job: Job) -> tuple[int, int, list[str]]:
    """Return the counts of waiting and of rejected files, and the problems."""
    if not job.data.is_dir():
        return 0, 0, [f"{job.data} is not a directory."]
    records, files = read_file_records(job.out / "ledger.sqlite"), []
    for path in iterate_data_files(job.data):
        with suppress(FileNotFoundError):
            record = records.get(name := str(path.relative_to(job.data)))
            state = record.state if record and record.stamp == get_stamp(path) else "pending"
            files.append((path.stat().st_ctime, name, state))
    waiting = [(ctime, name) for ctime, name, state in files if state in ("begun", "pending")]
    rejected = [(ctime, name) for ctime, name, state in files if state in ("rejected", "unread")]
    newest_done = max((ctime for ctime, _, state in files if state == "done"), default=0)
    problems = []
    if waiting and time.time() - min(waiting)[0] > job.settle + _MAX_BACKLOG_SECONDS:
        problems.append(f"{min(waiting)[1]!r} has waited for over an hour.")
    if rejected and max(rejected)[0] > newest_done:
        problems.append(f"The newest processed file, {max(rejected)[1]!r}, was rejected.")
    return len(waiting), len(rejected), problems
