"""Reads each session's files with the reader of their format."""

import errno
import importlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...errors import InputError, NoTableError
from .discovery import DiscoveredFile, apply_pattern
from .file_names import parse_rate
from .hypnogram_files import pair_hypnograms
from .hypnograms import Hypnogram
from .job import FileState, Job, check_size
from .sessions import Session, describe_overlaps, group_sessions
from .streams import Recording, Stream, cut_recording
from .windowing import Part


def read_files(files: list[DiscoveredFile], job: Job) -> list[Part]:
    files, hypnograms = pair_hypnograms(files, job)
    files = apply_pattern(files, job)
    job.picture_paths = [file.path for file in files if file.kind == "images"]
    sessions = group_sessions(files, job)
    parts = [part for session in sessions for part in _read_session(session, hypnograms, job)]
    job.notes += [] if job.options.get("join") else describe_overlaps(files, parts, job)
    return parts


def cut_items(
    items: Iterable[Part | Recording], job: Job, hypnogram: Hypnogram | None = None
) -> Iterator[Part]:
    for item in items:
        yield from cut_recording(item, job, hypnogram) if isinstance(item, Recording) else [item]


def _read_session(session: Session, hypnograms: Mapping[Path, Hypnogram], job: Job) -> list[Part]:
    first = next(iter(session.values()))
    path, fields = first.path, first.fields
    job.file = job.files[str(path)] = FileState(first.directory, fields=fields)
    hypnogram = next((hypnograms[f.path] for f in session.values() if f.path in hypnograms), None)
    items = _join_files(session, job) if any(session) else _read_file(first, "", job)
    with _translate_errors(path):
        parts = list(cut_items(items, job, hypnogram))
    if not any(len(part.samples) for part in parts):
        job.note(f"{str(path)!r} holds no whole window")
    changes = {"file": str(path), "directory": first.directory}
    changes |= {"subject": fields["subject"]} if "subject" in fields else {}
    parts = [part._replace(origin=part.origin._replace(**changes)) for part in parts]
    if job.labelled and (label := fields.get("label")):
        return [part.with_label(label) for part in parts]
    return parts


def _read_file(file: DiscoveredFile, prefix: str, job: Job) -> Iterator[Part | Recording]:
    job.file.sensor = prefix
    job.file.rate = parse_rate(file.fields["rate"], file.path) if "rate" in file.fields else None
    with _translate_errors(file.path):
        check_size(file.path.stat().st_size, file.path)
        reader = importlib.import_module(f".{file.kind}", __package__)  # each has its own library
        yield from reader.read(file.path, job)


def _join_files(session: Session, job: Job) -> Iterator[Part | Recording]:
    """Yield one recording, whose channels are named after their files."""
    job.used_options.add("join")
    recordings, streams = [], []
    for prefix, file in session.items():
        try:
            items = list(_read_file(file, prefix, job))
        except NoTableError:
            job.note(f"Skipped {file.path.name!r}, which holds no table of numbers")
            continue
        own = [item for item in items if isinstance(item, Recording)]
        if len(own) != 1:
            raise InputError(
                f"{file.path} is not one recording", "Leave it out, or leave out --join"
            )
        yield from (item for item in items if isinstance(item, Part))
        recordings += own
        count = sum(len(stream.channels) for stream in own[0].streams)
        streams += [_name_channels(stream, prefix, count) for stream in own[0].streams]
    job.file.rate = None
    if recordings:
        labelled = next((each for each in recordings if each.spans), recordings[0])
        yield labelled._replace(origin=f"the session of {recordings[0].origin}", streams=streams)


def _name_channels(stream: Stream, prefix: str, count: int) -> Stream:
    channels = [
        channel._replace(name=(prefix + (channel.name or str(index) * (count > 1))).rstrip("_"))
        for index, channel in enumerate(stream.channels)
    ]
    return stream._replace(channels=channels)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # each library fails in its own way
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:  # from a memory map
            raise MemoryError from error
        raise InputError(
            f"{path} is truncated or damaged, or holds something other than plain "
            f"{path.suffix or 'IDX'} data",
            "Copy or export it again",
        ) from error
