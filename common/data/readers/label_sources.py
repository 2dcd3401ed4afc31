"""Where labels come from: all from the files, or all from directory names.

A directory may be named after a person, and class names ship in the signed model. Directory names
are therefore refused as classes wherever the data suggests that they are something else.
"""

from collections.abc import Sequence

import numpy as np

from ...errors import InputError
from ..windows import ReadReport
from .job import Job
from .labels import from_text, map_label
from .origins import Origin
from .tables.cells import MISSING
from .windowing import Annotations, Part

_DIRECTORY_REMEDY = "If the directory names are the classes, pass --label-column none"


class NoLabelsError(InputError):
    """Labels were asked for, and the data has none."""


def assign_labels(parts: Sequence[Part], job: Job) -> list[Part]:
    """Return `parts` with a label for each window, and without the windows that have none."""
    nonempty = [part for part in parts if len(part.samples)]
    unlabelled = [part.origin for part in nonempty if part.labels is None]
    if not unlabelled:
        return _finalize_labels(parts, job)
    if labelled := next((part.origin for part in nonempty if part.labels is not None), None):
        raise NoLabelsError(
            f"{unlabelled[0].file} has no labels, but {labelled.file} has",
            f"Label every file in the same way, under one title. {_DIRECTORY_REMEDY}",
        )
    if origin := next((origin for origin in unlabelled if origin.directory is None), None):
        columns = [title for title, values in job.directories_by_text.items() if len(values) > 1]
        raise NoLabelsError(
            f"{origin.file or 'The data'} has no labels"
            + "".join(f", unless column {title!r} holds them" for title in columns[:1]),
            "Name them with --label-column, or in the file names with --pattern; add 'labels', "
            "annotations or a hypnogram; or put the files in a sub-directory for each class",
        )
    if not job.for_model and job.options.get("label_column") != "none":
        _validate_directory_classes(unlabelled, job)
        job.notes.append("The files have no labels, so their directories' names are the classes")
    return _finalize_labels([part.with_label(part.origin.directory or "") for part in parts], job)


def _finalize_labels(parts: Sequence[Part], job: Job) -> list[Part]:
    parts = _apply_label_map(parts, job) if job.label_map else parts
    markers = _find_missing_markers([part for part in parts if len(part.samples)], job)
    return [_drop_unlabelled_windows(part, {"", *markers}) for part in parts]


def _apply_label_map(parts: Sequence[Part], job: Job) -> list[Part]:
    names: set[str] = set()
    mapped = []
    for part in parts:
        if isinstance(labels := part.labels, np.ndarray):
            values, codes = np.unique(labels, return_inverse=True)
            labels = Annotations(codes, list(map(str, values)))
        if labels is not None:
            names.update(labels.names)
            labels = labels._replace(names=[map_label(n, job.label_map) for n in labels.names])
        mapped.append(part._replace(labels=labels))
    # Only merges ship in the model. A label that is renamed or left out may be a person's name.
    job.merged_labels = {
        old: new
        for old, new in job.label_map.items()
        if new and any(map_label(name, {new: ""}) == "" for name in names)
    }
    for old in job.options.get("label_map") or ():
        if not any(map_label(name, {old: ""}) == "" for name in names):
            job.notes.append(
                f"--label-map names {old!r}, which is none of the labels {sorted(names)[:20]}"
            )
    return mapped


def concatenate_labels(parts: Sequence[Part]) -> np.ndarray:
    labels = [part.labels for part in parts if len(part.samples)]
    marks = [each for each in labels if isinstance(each, Annotations)]
    names = sorted({each.names[code] for each in marks for code in map(int, np.unique(each.codes))})
    values = dict(zip(names, from_text(names).tolist(), strict=True))
    default = next(iter(values.values()), 0)  # for names that no window has
    arrays = [
        np.array([values.get(name, default) for name in each.names])[each.codes]
        if isinstance(each, Annotations)
        else np.asarray(each)
        for each in labels
    ]
    if len({each.dtype.kind for each in arrays}) > 1:
        raise InputError("Some files label with numbers and others with text", "Use one kind")
    return np.concatenate(arrays)


def _validate_directory_classes(origins: Sequence[Origin], job: Job) -> None:
    if all(
        (origin.subject or "").casefold() == (origin.directory or "").casefold()
        for origin in origins
    ):
        raise NoLabelsError(
            "The files have no labels, and their directories are named after their subjects",
            f"Name the labels with --label-column. {_DIRECTORY_REMEDY}",
        )
    columns = [
        f"column {title!r}"
        for title, directories in job.directories_by_text.items()
        if len(directories) > 1 and any(len(each) > 1 for each in directories.values())
    ]
    if candidates := [*job.label_candidates, *columns]:
        raise NoLabelsError(
            f"The files have no recognised labels, but {candidates[0]} may hold them",
            f"Name the labels with --label-column, or rename them. {_DIRECTORY_REMEDY}",
        )


def _find_missing_markers(parts: Sequence[Part], job: Job) -> set[str]:
    """Return the labels such as `NA` that mean a missing value: those among whole numbers."""
    names = {
        name for part in parts if isinstance(part.labels, Annotations) for name in part.labels.names
    }
    markers = names & {*MISSING, "nan", "NaN"} - set(job.classes)
    others = sorted(names - markers - {""})
    if not markers or not others or from_text(others).dtype.kind != "i":
        return set()
    job.notes.append(f"The labels are numbers, so {sorted(markers)} counted as no label")
    return markers


def _drop_unlabelled_windows(part: Part, markers: set[str]) -> Part:
    samples, origin, labels = part
    if not isinstance(labels, Annotations):
        return part
    # The last entry is for code -1.
    is_labelled = np.array([*(name not in markers for name in labels.names), False])[labels.codes]
    if is_labelled.all():
        return part
    report = ReadReport({"unlabelled": int((~is_labelled).sum())})
    origin = origin.select_windows(is_labelled).with_report(report)
    kept = np.flatnonzero(is_labelled)
    for start in range(0, len(kept), 256):  # in place, since a copy would double the memory
        rows = kept[start : start + 256]
        samples[start : start + len(rows)] = samples[rows]
    return Part(samples[: len(kept)], origin, Annotations(labels.codes[kept], labels.names))
