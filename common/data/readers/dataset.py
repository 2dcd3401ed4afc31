"""Reading each file in turn, and joining the windows."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...config.model_config import ModelConfig
from ...config.schema import MAX_TEXT
from ...errors import InputError
from ...serialization.files import StrPath
from ..windows import Labelled, ReadReport, Windows, find_idle_windows
from .arrays import as_array
from .assumptions import add_assumption_notes, validate_unconverted_scales
from .discovery import find_files
from .files import cut_items, read_files
from .in_memory import read_object
from .job import Job
from .label_sources import NoLabelsError, assign_labels, concatenate_labels
from .labels import check_classes, validate_labels
from .options import Reading, find_unused_options
from .origins import build_metadata
from .selection import drop_identifier_channels
from .windowing import Part

Data = StrPath | Sequence[StrPath] | ArrayLike | Windows | Labelled

_log = logging.getLogger(__name__)


def read_windows(
    data: Data,
    config: ModelConfig | None = None,
    *,
    allow_unused_options: bool = False,
    **options: Unpack[Reading],
) -> Windows:
    """Windows alone, made to suit `blueprint`. Labels in the files are never read.

    An option that applies to none of `data` is refused. A caller that reads one input in several
    calls sets `allow_unused_options`, and gets a note instead.
    """
    data = data.windows if isinstance(data, Labelled) else data
    job = Job(options, config, labelled=False)
    parts = _read_parts(data, job, allow_unused_options)
    if not isinstance(data, Windows):
        return _log_notes(_concatenate_parts(parts, job))
    converted = _concatenate_parts(parts, job)
    _log_notes(converted, data.notes)
    report = ReadReport.merge([data.report, converted.report])
    return replace(converted, known_metadata=data.known_metadata, report=report)


def read_labelled(
    data: Data,
    labels: ArrayLike | None = None,
    config: ModelConfig | None = None,
    **options: Unpack[Reading],
) -> Labelled:
    """Windows with `labels` if given, or else with those of their files or sub-directories."""
    if labels is None and isinstance(data, Labelled):
        labels = data.labels
    if labels is not None:
        if options.get("label_map"):
            raise InputError("`label_map` is for labels in files", "Change `labels` itself")
        windows = read_windows(data, config, **options)
        given = validate_labels(as_array(labels, "The array"), len(windows), "The array")
        return Labelled.from_labels(windows, given)
    job = Job(options, config, labelled=True)
    parts = assign_labels(_read_parts(data, job), job)
    if not any(len(part.samples) for part in parts):
        raise NoLabelsError(
            "The data has no labels that cover more than half of a window",
            "Check the labels, or use a shorter --window",
        )
    found = concatenate_labels(parts)
    classes = np.unique(found)
    check_classes(len(classes), "The data")
    if len({str(name).casefold() for name in classes}) < len(classes):
        job.notes.append("Some labels differ only in case, and count as different classes")
    return Labelled.from_labels(_log_notes(_concatenate_parts(parts, job)), found)


def _log_notes(windows: Windows, already_logged: Sequence[str] = ()) -> Windows:
    for note in windows.notes:
        if note not in already_logged:
            _log.warning("%s.", note)
    return windows


def _read_parts(data: Data, job: Job, allow_unused_options: bool = False) -> list[Part]:
    if files := find_files(data, job):
        parts = read_files(files, job)
    else:
        job.files[None] = job.file
        parts = list(cut_items(read_object(data, job), job))
    if job.labelled:
        job.used_options.add("label_map")
    for error in find_unused_options(job.options, job.used_options):
        if not allow_unused_options:
            raise error
        job.notes.append(error.cause)
    if not any(len(part.samples) for part in parts):
        if any(part.origin.report.counts.get("dropped") for part in parts):
            raise InputError("Every window has too many missing values", "Check for empty channels")
        raise InputError(
            f"The data holds no whole window of {job.shape and job.shape[-1]} steps: its longest "
            f"unbroken stretch has {job.tally['longest']}",
            "Give a longer recording, or check its times, subjects and sample rate",
        )
    if not job.for_model and len(job.shape or ()) == 2:
        validate_unconverted_scales(parts, job)
    add_assumption_notes(job)
    return [_finalize_part(part, job) for part in parts]


def _finalize_part(part: Part, job: Job) -> Part:
    """Attach the file's notes, and apply `none` to the labels and subjects of any format."""
    file, samples = job.files[part.origin.file], part.samples
    counts = {"idle": int(find_idle_windows(samples).sum())}
    origin = part.origin.with_report(ReadReport(counts, (*file.notes,)))
    if job.options.get("group_column") == "none" and "subject" not in file.fields:
        origin = origin._replace(subject=None)
    is_unlabelled = job.options.get("label_column") == "none" and "label" not in file.fields
    return Part(samples, origin, None if is_unlabelled else part.labels)


def _concatenate_parts(parts: list[Part], job: Job) -> Windows:
    """Empties `parts`, so that the data is never held twice."""
    origins = [part.origin for part in parts]
    parts[:] = [part for part in parts if len(part.samples)]
    samples, end = parts[0].samples, sum(origin.windows for origin in origins)
    if len(parts) > 1:
        samples = np.empty((end, *samples.shape[1:]), np.float32)
        while parts:
            piece = parts.pop().samples
            samples[end - len(piece) : end] = piece
            end -= len(piece)
    facts: dict[str, object] = {
        "units": job.units if any(job.units) else (),
        "stride": job.stride,
        **job.columns,
    }
    facts["label_map"] = tuple((a[:MAX_TEXT], b[:MAX_TEXT]) for a, b in job.merged_labels.items())
    overall = ReadReport(notes=(*job.notes,), column_roles=job.column_roles)
    report = ReadReport.merge([overall, *(origin.report for origin in origins)])
    input_spec = job.input_spec.model_copy(update=facts)
    windows = Windows(samples, build_metadata(origins), job.names, job.rate, input_spec, report)
    is_guessed = job.column_roles and not (job.for_model or job.options.get("channels"))
    return drop_identifier_channels(windows) if is_guessed else windows
