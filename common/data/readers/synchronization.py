"""Puts streams that have their own clocks on the clock of the fastest."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from .job import Job
from .windowing import Annotations, Segment

_JOIN_REMEDY = "Check that they are one session, and their time units; or select with --channels"


class _Overlap(NamedTuple):
    start: float
    end: float
    segments: tuple[Segment, ...]


def synchronize_streams(streams: list[list[Segment]], job: Job, origin: str) -> list[Segment]:
    """Return the stretches that all streams cover. Each has the signals of all, in their order."""
    streams = _convert_to_seconds(streams, job, origin)
    first = streams[0][0].clock_origin or 0.0
    streams = [
        [replace(s, start=s.start + ((s.clock_origin or 0.0) - first)) for s in stream]
        for stream in streams
    ]
    steps = [_get_step(max(stream, key=Segment.get_duration)) for stream in streams]
    reference = next(index for index, step in enumerate(steps) if step < 1.01 * min(steps))
    has_subjects = all(stream[0].group for stream in streams)
    trials = [_group_by_trial(stream, has_subjects) for stream in streams]
    if len({max(number for _, number in each) for each in trials}) > 1:
        raise InputError(f"The clocks of {origin} restart unequally often", _JOIN_REMEDY)
    overlaps = [
        overlap
        for key in trials[reference]
        for overlap in _find_overlaps([each.get(key, []) for each in trials], reference)
    ]
    segments = [s for each in overlaps if (s := _merge_segments(each, reference, streams[0][0]))]
    totals = [sum(map(Segment.get_duration, stream)) for stream in (segments, *streams)]
    if totals[0] < min(totals[1:]) / 2 or totals[0] < max(totals[1:]) / 50:
        raise InputError(
            f"The clocks of {origin} share {totals[0]:.4g} s, of "
            f"{' s and '.join(f'{total:.4g}' for total in totals[1:9])} s",
            _JOIN_REMEDY,
        )
    job.note("Channels with their own clocks were interpolated onto that of the fastest")
    if totals[0] < 0.9 * max(totals[1:]):
        job.note(f"Only {totals[0] / max(totals[1:]):.0%} of {origin} has all of its channels")
    return segments


def _convert_to_seconds(streams: list[list[Segment]], job: Job, origin: str) -> list[list[Segment]]:
    """Streams without a clock start together, so they must be equally long."""
    if rate := job.given_rate:
        streams = [
            [
                replace(s, rates=[rate] * len(s.rates), start=s.start / rate, duration=None)
                if not s.rates[0]
                else s
                for s in stream
            ]
            for stream in streams
        ]
    if len({bool(stream[0].rates[0]) for stream in streams}) > 1:
        raise InputError(f"Only some sensors of {origin} state a sample rate", "Pass --rate")
    ends = [stream[-1].start + stream[-1].get_duration() for stream in streams]
    if any(each[0].clock_origin is None for each in streams) and min(ends) < 0.9 * max(ends):
        raise InputError(
            f"The sensors of {origin} have no common clock, and differ in length",
            "Give each a column of times, or state its rate with --pattern or a listing",
        )
    return streams


def _get_step(segment: Segment) -> float:
    return segment.get_duration() / max(map(len, segment.signals))


def _group_by_trial(
    stream: Sequence[Segment], has_subjects: bool
) -> dict[tuple[str | None, int], list[Segment]]:
    """A trial starts where a subject's clock goes back by over half of the time that it has run."""
    trials: dict[tuple[str | None, int], list[Segment]] = defaultdict(list)
    numbers: dict[str | None, int] = defaultdict(int)
    for segment in stream:
        subject = segment.group if has_subjects else None
        if earlier := trials[subject, numbers[subject]]:
            end = earlier[-1].start + earlier[-1].get_duration()
            numbers[subject] += segment.start < (earlier[0].start + end) / 2
        trials[subject, numbers[subject]].append(segment)
    return trials


def _find_overlaps(streams: Sequence[Sequence[Segment]], reference: int) -> list[_Overlap]:
    overlaps = [_Overlap(-math.inf, math.inf, ())]
    for number, stream in enumerate(streams):
        # Another stream's first and last values hold for one step.
        margin = 1.0 if number != reference else 0.0
        spans = sorted(
            (
                _Overlap(s.start - margin * _get_step(s), s.start + s.get_duration(), (s,))
                for s in stream
            ),
            key=lambda span: span.start,
        )
        overlaps = list(_intersect_spans(overlaps, spans))
    return overlaps


def _intersect_spans(left: Sequence[_Overlap], right: Sequence[_Overlap]) -> Iterator[_Overlap]:
    i = j = 0
    while i < len(left) and j < len(right):
        start, end = max(left[i].start, right[j].start), min(left[i].end, right[j].end)
        if start < end:
            yield _Overlap(start, end, left[i].segments + right[j].segments)
        i, j = (i + 1, j) if left[i].end < right[j].end else (i, j + 1)


def _merge_segments(overlap: _Overlap, reference: int, first: Segment) -> Segment | None:
    base = overlap.segments[reference]
    step, length = _get_step(base), max(map(len, base.signals))
    low, high = (math.ceil((time - base.start) / step - 1e-3) for time in overlap[:2])
    if (low := max(low, 0)) >= (high := min(high, length)):
        return None
    times, signals, annotations = base.start + np.arange(low, high) * step, [], None

    def compute_positions(segment: Segment, count: int) -> np.ndarray:
        return ((times - segment.start) * count / segment.get_duration()).round(3)

    for segment in overlap.segments:
        for signal in segment.signals:
            positions = compute_positions(segment, len(signal)).clip(0, len(signal) - 1)
            start, end = int(positions[0]), math.ceil(positions[-1]) + 1
            values = np.interp(positions, np.arange(start, end), signal[start:end])
            signals.append(values.astype(np.float32))
        if (own := segment.annotations) and (annotations is None or segment is base):
            rows = compute_positions(segment, len(own.codes)).clip(0, len(own.codes) - 1)
            annotations = Annotations(own.codes[rows.astype(int)], own.names)
    return Segment(
        signals,
        [max(rate or 0 for rate in base.rates) or None] * len(signals),
        float(times[0]),
        next((segment.group for segment in overlap.segments if segment.group), None),
        annotations,
        first.file_timestamp,
        [note for segment in overlap.segments for note in segment.notes],
        duration=len(times) * step,
        clock_origin=first.clock_origin,
    )
