"""Splits a table into a stream for each clock, sensor and sample rate, and those into segments."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....errors import InputError
from ...windows import ReadReport
from ..job import Job
from ..origins import Origin
from ..signals import runs
from ..streams import Recording, Stream
from ..titles import is_identifier_title
from ..windowing import Annotations, Part, Segment
from .clock import Clock
from .clock_assignment import assign_clocks
from .content import Content
from .sampling import (
    RATE_TOLERANCE,
    RowRange,
    compute_grid_positions,
    place_on_grid,
    snap_step,
    split_at_gaps,
)

type Rows = np.ndarray | slice

MAX_SPACING_ROWS = 3  # more in a row are missing values, and no mere spacing
_SPARSE_SHARE = 0.6  # of the rows, in which a slower channel has values
_MIN_TRIAL_ROWS = 64  # where only the values suggest that a column numbers trials


class _RowGroup(NamedTuple):
    rows: Rows
    columns: list[int]
    clock: Clock | None
    description: str


def build_recording(content: Content, job: Job) -> Iterator[Part | Recording]:
    table, streams = content.table, []
    sensors = _list_sensors(content)
    row_count = max(map(len, content.numbers.values()), default=0)
    clocks = assign_clocks(content, job, len(sensors))
    for number, (clock_index, clock, columns) in enumerate(clocks):
        rows, skipped = _select_data_rows(content, clock, columns)
        if not row_count or (isinstance(rows, np.ndarray) and not len(rows)):
            raise InputError(f"{table.origin} has no rows of data", "Check the file")
        if not number:
            key = "untimed_rows" if clock else "empty_rows"
            yield from _count_skipped_rows(skipped, content.subjects, key)
        description = table.origin if clock_index is None else table.describe_column(clock_index)
        for sensor, mask in sensors.items():
            own = rows if mask is None else np.arange(row_count)[rows][mask[rows]]
            group = _RowGroup(own, columns, clock, description)
            for each in _split_sparse_columns(content, group, row_count, has_sensors=bool(sensor)):
                channels = [table.columns[index].channel for index in each.columns]
                if sensor:
                    suffixes = [f"_{table.get_title(i)}" * (len(columns) > 1) for i in each.columns]
                    pairs = zip(channels, suffixes, strict=True)
                    channels = [c._replace(name=sensor + suffix) for c, suffix in pairs]
                streams.append(
                    Stream(
                        channels,
                        partial(
                            _build_segments, content, each, job.rate if job.for_model else None
                        ),
                    )
                )
    if len(sensors) > 1:
        title = table.get_title(content.list_columns("sensor")[0])
        if not clocks[0][1]:
            raise InputError(
                f"The rows of {table.origin} alternate between the values of column {title!r}, "
                "and have no times",
                "Name the times with --time-column, or save each sensor in its own file",
            )
        job.note(f"Column {title!r} names the sensor of each row, and each has its own channels")
    yield Recording(table.origin, streams)


def _list_sensors(content: Content) -> dict[str, np.ndarray | None]:
    """Return a mask of each sensor's rows, by name."""
    if not (columns := content.list_columns("sensor")):
        return {"": None}
    index, codes = columns[0], content.get_codes(columns[0])
    if index in content.texts:
        names = {name: code for code, name in enumerate(content.texts[index].names)}
    else:
        title = content.table.get_title(index)
        names = {f"{title}{code:g}": code for code in np.unique(codes[np.isfinite(codes)])}
    if len(names) > 64:
        raise InputError(
            f"{content.table.describe_column(index)} names {len(names):,} sensors, over 64",
            "If it names subjects, pass it as --group-column",
        )
    return {name: codes == names[name] for name in sorted(names)}


def _select_data_rows(
    content: Content, clock: Clock | None, columns: Sequence[int]
) -> tuple[Rows, np.ndarray]:
    """Return the rows that are data, and the skipped rows to report.

    Rows are data if they have a time, or else unless they are in a short run of empty ones.
    """
    is_empty = np.isnan(clock.times) if clock else content.is_blank
    if is_empty is None or not is_empty.any():
        return slice(None), np.empty(0, int)
    if clock:
        first = next((content.numbers[i] for i in columns if i in content.numbers), clock.times)
        return np.flatnonzero(~is_empty), np.flatnonzero(is_empty & np.isfinite(first))
    is_empty = is_empty.copy()
    for start, end in runs(is_empty):
        if start and end < len(is_empty) and end - start > MAX_SPACING_ROWS:
            is_empty[start:end] = False
    return np.flatnonzero(~is_empty), np.flatnonzero(is_empty)


def _count_skipped_rows(rows: np.ndarray, subjects: Annotations | None, key: str) -> Iterator[Part]:
    """Yield a part without windows for each subject, which counts its share of `rows`."""
    names = [*subjects.names, None] if subjects else [None]
    codes = subjects.codes[rows] if subjects else np.zeros(len(rows), int)
    for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
        report = ReadReport({key: int(count)})
        yield Part(np.empty(0), Origin(0, subject=names[code], report=report))


def _split_sparse_columns(
    content: Content, group: _RowGroup, row_count: int, *, has_sensors: bool
) -> list[_RowGroup]:
    """A column that is filled at intervals throughout is a channel with a rate of its own."""
    masks = {}
    for index in group.columns:
        if index in content.numbers and np.isnan(content.numbers[index][group.rows][:4096]).any():
            masks[index] = np.isfinite(content.numbers[index][group.rows])
    if has_sensors:  # a sensor may leave another's columns empty
        group = group._replace(
            columns=[i for i in group.columns if i not in masks or masks[i].any()]
        )
    sparse = [index for index, mask in masks.items() if _is_sparse(mask)]
    if not sparse or (len(sparse) == len(group.columns) and not group.clock):
        return [group]
    is_taken = np.logical_or.reduce([masks[index] for index in sparse])
    sparse += [i for i, mask in masks.items() if mask.any() and not (mask & is_taken).any()]
    by_mask: dict[bytes, list[int]] = defaultdict(list)
    for index in group.columns:
        by_mask[masks[index].tobytes() if index in sparse else b""].append(index)
    rows = np.arange(row_count)[group.rows]
    clock = group.clock or Clock(np.arange(row_count, dtype=float), None, 0.0, None)
    return [
        _RowGroup(rows[masks[each[0]]] if key else rows, each, clock, group.description)
        for key, each in by_mask.items()
    ]


def _is_sparse(is_filled: np.ndarray) -> bool:
    lengths = np.diff(runs(~is_filled))
    is_regular = len(lengths) >= 3 and lengths.max() < max(
        len(is_filled) / 4, 2 * np.median(lengths)
    )
    return bool(is_regular and is_filled.mean() <= _SPARSE_SHARE)


def _build_segments(
    content: Content, group: _RowGroup, model_rate: float | None, indices: Sequence[int]
) -> list[Segment]:
    table, clock, subjects = content.table, group.clock, content.subjects
    rows, subject_edges = _gather_subjects(subjects, group.rows, has_times=bool(clock))
    signals = [np.asarray(content.numbers[group.columns[i]][rows], np.float32) for i in indices]
    edges = sorted({0, *subject_edges, *_find_trial_edges(content, rows, clock), len(signals[0])})
    labels, codes = content.labels, subjects and subjects.codes[rows]
    label_codes = labels and labels.codes[rows]
    times = clock and clock.times[rows]
    ranges = [RowRange(start, end, 1.0) for start, end in pairwise(edges)]
    if times is not None:
        ranges = split_at_gaps(times, edges, group.description)
    is_in_seconds = bool(clock and clock.is_in_seconds)
    scale = 1 if is_in_seconds else 1 / (table.rate or 1)
    segments: list[Segment] = []
    for start, end, step in ranges:
        step = step if is_in_seconds else 1.0
        values, notes = [signal[start:end] for signal in signals], []
        own_labels = None if label_codes is None else label_codes[start:end]
        first, last = (start, end - 1) if times is None else times[[start, end - 1]].tolist()
        grid = None if times is None else compute_grid_positions(times[start:end], step)
        if times is not None and grid is not None and is_in_seconds and model_rate:
            # Rows that fall between the grid's steps may as well go onto the model's own grid.
            is_jittered = np.mean(np.abs(grid - grid.round()) > 0.05) > 0.5
            step = snap_step(step, model_rate, RATE_TOLERANCE) if is_jittered else step
            grid = place_on_grid(times[start:end], step)
        if grid is not None:
            notes.append("Unevenly spaced rows were interpolated onto an even grid")
            values = [np.interp(grid, np.arange(end - start), v).astype(np.float32) for v in values]
            own_labels = None if own_labels is None else own_labels[np.rint(grid).astype(int)]
            last = first + (len(grid) - 1) * step
        rate = float(f"{1 / step:.5g}") if is_in_seconds else table.rate
        segment = Segment(
            values,
            [rate] * len(values),
            first * scale,
            None
            if subjects is None or codes is None
            else [*subjects.names, "unnamed"][codes[start]],
            None if labels is None or own_labels is None else Annotations(own_labels, labels.names),
            clock.timestamp if clock and is_in_seconds else table.start_time,
            notes,
            duration=(last - first + step) * scale,
            clock_origin=clock.origin if clock and is_in_seconds else table.start_time,
        )
        segments.append(segment)
    return segments


def _gather_subjects(
    subjects: Annotations | None, rows: Rows, *, has_times: bool
) -> tuple[Rows, list[int]]:
    """Return the rows, and where each subject's start. Rows that alternate are brought together."""
    if subjects is None:
        return rows, []
    codes = subjects.codes[rows]
    edges = np.flatnonzero(codes[1:] != codes[:-1]) + 1
    # With no times, a subject's long turns may have gaps between them, so they stay apart.
    if len(edges) > (len(subjects.names) - 1 if has_times else len(codes) / 8):
        rows = np.arange(len(subjects.codes))[rows][np.argsort(codes, kind="stable")]
        edges = np.flatnonzero(np.diff(subjects.codes[rows])) + 1
    return rows, edges.tolist()


def _find_trial_edges(content: Content, rows: Rows, clock: Clock | None) -> Iterator[int]:
    """Without a title that says so, a column may hold labels, so a clock overrules it."""
    for index in content.list_columns("identifier"):
        codes = np.nan_to_num(content.get_codes(index)[rows], nan=-1)
        edges = np.flatnonzero(codes[1:] != codes[:-1]) + 1
        is_titled = is_identifier_title(content.table.columns[index].channel.name)
        if is_titled or (not clock and len(codes) >= _MIN_TRIAL_ROWS * (len(edges) + 1)):
            yield from edges.tolist()
