"""Cuts the samples of one sensor into a model's windows as they arrive, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ....errors import InputError
from ...windows import ReadReport, Windows
from ..job import Job
from ..origins import Origin, build_metadata
from ..signals import compute_resampling_ratio
from ..window_cutter import WindowCutter
from ..windowing import Part, describe_resampling, resolve_rates, validate_window_option
from .clock_tracker import ClockTracker, count_head_rows

ORIGIN = "The stream"

type _Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # times, values and keys


class SampleStream:
    """`job` is for a model. Rows are (steps, channels), in the model's order."""

    def __init__(self, job: Job) -> None:
        if job.shape is None or len(job.shape) != 2:
            raise InputError("A stream needs a model of time series", "Give it files of images")
        self.job, self._shape = job, job.shape
        self.factors: Sequence[float] = [1.0] * job.shape[0]  # into the model's units
        self.stated_rate: float | None = None
        self.timestamp: float | None = None  # Unix time of the first row
        self.counts: Counter[str] = Counter()
        self._head: list[_Rows] = []
        self._tracker: ClockTracker | None = None
        self._cutter: WindowCutter | None = None
        self._parts: list[Part] = []
        self._first_time: float | None = None
        self._key: object = None
        self._row_count, self._start, self._true_rate = 0, 0.0, 1.0

    def push(
        self, values: np.ndarray, times: np.ndarray | None, keys: np.ndarray | None = None
    ) -> Windows:
        """No window spans two `keys`, which are tuples that start with the subject."""
        keys = np.full(len(values), None) if keys is None else keys
        if times is None or self.job.is_table:
            self._cut_rows(None, values, keys)
        else:
            is_timed = np.isfinite(times)
            self.counts["untimed_rows"] += int((~is_timed).sum())
            self._head.append((times[is_timed], values[is_timed], keys[is_timed]))
            self._cut_timed_rows(is_final=False)
        return self._collect_windows()

    def close(self) -> Windows:
        """Return the last windows, whose filters were waiting for later samples."""
        self._cut_timed_rows(is_final=True)
        self._end_segment()
        return self._collect_windows()

    def _cut_timed_rows(self, is_final: bool) -> None:
        if not sum(len(rows[0]) for rows in self._head):
            self._head = []
            return
        times, values, keys = rows = tuple(map(np.concatenate, zip(*self._head, strict=True)))
        self._head = []
        if self._first_time is None:
            self._first_time = float(times[0])
        if self._tracker is None:
            count = count_head_rows(times, self._shape[1] / (self.job.rate or np.inf))
            if len(times) < count and not is_final:
                self._head = [rows]  # type: ignore[list-item]
                return
            self._tracker = ClockTracker(
                times[:count], self.job.rate, f"The clock of {ORIGIN.lower()}"
            )
        self._cut_rows(times - self._first_time, values, keys)

    def _cut_rows(self, times: np.ndarray | None, values: np.ndarray, keys: np.ndarray) -> None:
        edges = np.flatnonzero(keys[1:] != keys[:-1]) + 1
        for start, end in pairwise([0, *edges.tolist(), len(values)] if len(values) else ()):
            is_new = self._cutter is None or keys[start] != self._key
            if self._tracker is None or times is None:
                pieces = [(self._row_count if is_new else None, values[start:end])]
                self._row_count += end - start
            else:
                if is_new:
                    self._tracker.break_segment()
                pieces = self._tracker.push(times[start:end], values[start:end])
            for start_time, rows in pieces:
                if start_time is not None:
                    self._start_segment(start_time, keys[start])
                self._cut_segment(rows, is_final=False)

    def _start_segment(self, start: float, key: object) -> None:
        """`start` is in seconds if the rows have times, and else in rows."""
        self._end_segment()
        job, (channel_count, length) = self.job, self._shape
        stated_rate = float(f"{1 / self._tracker.step:.5g}") if self._tracker else self.stated_rate
        (own_rate,) = resolve_rates([stated_rate], job)
        rate = job.rate or own_rate
        ratios = [compute_resampling_ratio(rate, own_rate, ORIGIN)] * channel_count
        for note in describe_resampling(rate or 0, ratios, job):
            job.note(note)
        validate_window_option(job, rate)
        stride = job.steps("stride", rate) or job.stride or length
        self._cutter, self._key = WindowCutter(ratios, self.factors, length, stride), key
        self._start = start if self._tracker else start / (own_rate or rate or 1)
        self._true_rate = own_rate * float(ratios[0]) if own_rate else rate or 1

    def _end_segment(self) -> None:
        if self._cutter:
            self._cut_segment(np.empty((0, self._shape[0]), np.float32), is_final=True)
            self.counts += self._cutter.count_repairs()
            self._cutter = None

    def _cut_segment(self, rows: np.ndarray, is_final: bool) -> None:
        assert self._cutter
        samples, starts = self._cutter.push(list(rows.T), is_final)
        if len(samples):
            spans = self._start + (starts[:, None] + [0, self._shape[1]]) / self._true_rate
            timestamp = None if self.timestamp is None else self.timestamp + float(spans[0, 0])
            subject = self._key[0] if isinstance(self._key, tuple) else None
            self._parts.append(
                Part(samples, Origin(len(samples), None, None, subject, spans, timestamp))
            )

    def _collect_windows(self) -> Windows:
        parts, self._parts = self._parts, []
        samples = np.concatenate(
            [np.empty((0, *self._shape), np.float32), *(p.samples for p in parts)]
        )
        metadata = build_metadata([part.origin for part in parts]) if parts else None
        report = ReadReport(+self.counts, (*self.job.notes, *self.job.file.notes))
        return Windows(samples, metadata, self.job.names, self.job.rate, report=report)
