"""From an unbroken stretch of a recording to windows."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ..windows import ReadReport
from .job import Job
from .labels import map_label
from .origins import Origin
from .signals import compute_resampling_ratio, describe_missing_band
from .window_cutter import WindowCutter


class NoWindowError(InputError):
    """A recording came with no word on how long its windows are."""


class Annotations(NamedTuple):
    """Labels along a stretch or its windows: places in `names`, or -1 for none."""

    codes: np.ndarray
    names: Sequence[str]


@dataclass(frozen=True, eq=False)
class Segment:
    """The expected channels of one subject, with no gap in time."""

    signals: Sequence[np.ndarray]
    rates: Sequence[float | None]
    start: float = 0.0  # in seconds; in steps if there are no rates
    group: str | None = None
    annotations: Annotations | None = None  # evenly spread over the stretch
    file_timestamp: float | None = None  # Unix time from which `start` counts
    notes: Sequence[str] = ()
    duration: float | None = None  # by its clock, which the rounded rates only approximate
    clock_origin: float | None = None  # the time on its own clock from which `start` counts

    def get_duration(self) -> float:
        return self.duration or len(self.signals[0]) / (self.rates[0] or 1)


class Part(NamedTuple):
    """Windows of one origin."""

    samples: np.ndarray
    origin: Origin
    labels: np.ndarray | Annotations | None = None

    def with_label(self, label: str) -> Part:
        return self._replace(labels=Annotations(np.zeros(len(self.samples), int), [label]))


def resolve_rates(stated_rates: Sequence[float | None], job: Job) -> list[float | None]:
    """Return each channel's sample rate. In training, the first known rate becomes the model's."""
    rates = [rate or job.file.rate or job.given_rate for rate in stated_rates]
    if not job.for_model:
        job.rate = job.rate or max(rate or 0 for rate in rates) or None
    known = [rate for rate in (*rates, job.rate) if rate]
    if job.given_rate and any(math.isclose(job.given_rate, rate, rel_tol=0.01) for rate in known):
        job.used_options.add("rate")
    if not rates[0]:
        job.file.lacks_rate = True
    elif not job.rate:
        job.note(f"The model states no sample rate, so {rates[0]:g} Hz was kept; see --rate")
    return rates


def validate_window_option(job: Job, rate: float | None) -> None:
    if job.shape and job.steps("window", rate) not in (None, job.shape[-1]):
        raise InputError(f"The model takes windows of {job.shape[-1]} steps", "Leave out --window")


def describe_resampling(rate: float, ratios: Sequence[Fraction], job: Job) -> list[str]:
    if all(ratio == 1 for ratio in ratios):
        return []
    missing_band = describe_missing_band(rate, max(ratios)) * job.for_model
    return [f"Channels at other rates were resampled to {rate:g} Hz", *missing_band]


def cut_segment(segment: Segment, factors: Sequence[float], job: Job, origin: str) -> Part:
    """Where the windows lie never depends on the labels."""
    rates, notes = resolve_rates(segment.rates, job), list(segment.notes)
    _record_clock_span(segment, job)
    if job.shape is None:
        _resolve_window_shape(job, rates, origin)
    if job.shape is None or len(job.shape) != 2:
        raise InputError(f"{origin} is a recording, where images are expected", "Give images")
    rate = job.rate or max(each or 0 for each in rates)
    ratios = [compute_resampling_ratio(rate, each, origin) for each in rates]
    notes += describe_resampling(rate, ratios, job)
    length = job.shape[1]
    job.used_options |= {"rows"} if job.options.get("rows") == "steps" else set()
    if job.for_model:
        validate_window_option(job, rate)
    job.stride = job.steps("stride", rate) or job.stride or length
    steps = min(int(len(s) * ratio) for s, ratio in zip(segment.signals, ratios, strict=True))
    window_count = len(range(0, steps - length + 1, job.stride))
    job.tally["longest"] = max(job.tally["longest"], steps)
    job.reserve(window_count * len(ratios) * length)
    cutter = WindowCutter(ratios, factors, length, job.stride)
    samples, starts = cutter.push(segment.signals, is_final=True)
    counts = cutter.count_repairs() if window_count else Counter(short=1)
    bounds = starts[:, None] + [0, length]
    true_rate = rates[0] * float(ratios[0]) if rates[0] else rate or 1
    spans = segment.start / (1 if segment.rates[0] else rates[0] or rate or 1) + bounds / true_rate
    annotations = segment.annotations
    if annotations:
        codes = _merge_codes(annotations, job.label_map)
        scale = len(annotations.codes) / float(len(segment.signals[0]) * ratios[0])
        annotations = Annotations(
            _find_majority_labels(codes, np.rint(bounds * scale).astype(int)),
            annotations.names,
        )
    source = Origin(len(samples), subject=segment.group, spans=spans, report=ReadReport(+counts))
    if segment.file_timestamp is not None and len(samples):
        source = source._replace(timestamp=segment.file_timestamp + float(spans[0, 0]))
    return Part(samples, source.with_report(ReadReport(notes=(*notes,))), annotations)


def _record_clock_span(segment: Segment, job: Job) -> None:
    if segment.clock_origin is not None:
        start = segment.clock_origin + segment.start
        times = start, start + segment.get_duration(), *(job.file.clock_span or ())
        job.file.clock_span = min(times), max(times)


def _merge_codes(annotations: Annotations, label_map: Mapping[str, str]) -> np.ndarray:
    """Give labels that count as one class one code, so that they add up within a window."""
    if not label_map:
        return annotations.codes
    classes = [map_label(name, label_map) for name in annotations.names]
    return np.array([*map(classes.index, classes), -1])[annotations.codes]


def _resolve_window_shape(job: Job, rates: Sequence[float | None], origin: str) -> None:
    if (length := job.steps("window", job.rate)) is None:
        raise NoWindowError(
            f"{origin} is a recording, to be cut into windows",
            "Pass --window, as in 128 or 2.56s; or --window 1 if each row is one example",
        )
    job.shape = len(rates), length


def _find_majority_labels(codes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The code that covers over half of each span, or -1."""
    result = codes[bounds[:, 0].clip(max=len(codes) - 1)]
    changes = np.flatnonzero(codes[1:] != codes[:-1])
    first, last = np.searchsorted(changes, (bounds - [0, 1]).T)
    for index in np.flatnonzero(first < last):
        found, counts = np.unique(codes[slice(*bounds[index])], return_counts=True)
        result[index] = found[counts.argmax()] if 2 * counts.max() > counts.sum() else -1
    return result
