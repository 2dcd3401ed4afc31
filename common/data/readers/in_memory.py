"""Data in memory: an array, a data frame, or windows that were read earlier."""

from collections.abc import Iterator
from typing import Any

from ...errors import InputError
from ..windows import Windows
from .arrays import from_array, from_windows
from .job import Job
from .selection import Selection, compose_selection, get_selection, with_selection
from .streams import Recording
from .titles import Channel
from .windowing import Part


def read_object(data: Any, job: Job) -> Iterator[Part | Recording]:
    if isinstance(data, Windows):
        return _read_windows_object(data, job)
    if not hasattr(data, "columns"):
        return from_array(data, job, "The array")
    from .tables.parquet import read_frame

    return read_frame(data, job)


def _read_windows_object(windows: Windows, job: Job) -> Iterator[Part]:
    count = windows.window_shape[0]
    names, units = windows.channels or [None] * count, windows.input_spec.units or [""] * count
    channels = [Channel(name, unit or None) for name, unit in zip(names, units, strict=True)]
    if job.for_model:
        job.selection = _get_remaining_selection(windows, job.selection)
    content = {"samples": windows.samples, "rate": windows.rate}
    yield from from_windows(content, job, "The data", is_channels_first=True, channels=channels)
    if job.for_model:
        return
    selection, input_spec = get_selection(job.input_spec, job.count or 0), windows.input_spec
    if selection:
        input_spec = with_selection(
            input_spec, compose_selection(input_spec, count, selection.indices), False
        )
    elif "channels" in job.options and windows.channels:
        input_spec = input_spec.model_copy(update={"offered": None, "chosen": ()})
    job.input_spec = input_spec
    job.merged_labels = dict(input_spec.label_map)
    job.stride = input_spec.stride and max(
        1, round(input_spec.stride * _get_rate_ratio(windows, job))
    )
    job.columns = {"label": input_spec.label, "time": input_spec.time, "group": input_spec.group}


def _get_rate_ratio(windows: Windows, job: Job) -> float:
    return job.rate / windows.rate if job.rate and windows.rate else 1


def _get_remaining_selection(windows: Windows, selection: Selection | None) -> Selection | None:
    """Restate a model's `selection` for `windows`, whose channels may be selected already."""
    applied = get_selection(windows.input_spec, windows.window_shape[0])
    if windows.channels or not (selection and applied):
        return selection
    if applied.source_count != selection.source_count:
        return selection
    if not set(selection.indices) <= set(applied.indices):
        raise InputError(
            f"The data has the channels {applied.indices}, and the model takes {selection.indices}",
            "Read the data again without `channels`",
        )
    return Selection(len(applied.indices), tuple(map(applied.indices.index, selection.indices)))
