"""Puts timed rows on an even grid as they arrive. Its first rows tell how the clock behaves."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..tables.clock import estimate_step
from ..tables.sampling import RATE_TOLERANCE, find_gaps, find_packets, snap_step, split_at_gaps

_MIN_HEAD_ROWS, _MAX_HEAD_ROWS = 16, 4096
_LOST_ROW = 1.75  # usual steps, from which one row is missing


def count_head_rows(times: np.ndarray, window_seconds: float) -> int:
    """Return how many rows must tell the rate: about those of one window, and four packets."""
    count = _MIN_HEAD_ROWS
    while count < _MAX_HEAD_ROWS and len(times) >= count and len(np.unique(times[:count])) < 4:
        count += _MIN_HEAD_ROWS
    step = estimate_step(times[:count]) if len(times) >= count else 0
    return max(count, min(int(0.9 * window_seconds / step), _MAX_HEAD_ROWS)) if step > 0 else count


class ClockTracker:
    """`head` has the first times, in seconds. Their rate is rounded toward `expected_rate`."""

    def __init__(self, head: np.ndarray, expected_rate: float | None, description: str) -> None:
        packets, steps = find_packets(np.diff(head)), np.diff(head)
        ranges = split_at_gaps(head.copy(), [0, len(head)], description)
        start, end, step = max(ranges, key=lambda each: each.end - each.start)
        self._packet_interval = float(np.median(np.diff(head[packets]))) if len(packets) else 0
        self._drops_repeats, self._is_uneven, tolerance = bool(steps.all()), False, RATE_TOLERANCE
        if not len(packets) and end - start > 2:
            times = head[start:end] - head[start]
            positions = np.r_[0, np.cumsum(1 + (np.diff(times) > _LOST_ROW * step))]
            error = np.abs(times - positions * times[-1] / positions[-1]).max() / step
            self._is_uneven = bool(error > 0.45)
            positions = np.arange(len(times)) if self._is_uneven else positions
            step = float(np.polyfit(positions, times, 1)[0])
            tolerance = RATE_TOLERANCE if self._is_uneven else 2 * error / positions[-1] + 1e-6
        self.step = snap_step(step, expected_rate, tolerance)
        self._last: tuple[float, np.ndarray] | None = None  # the previous row's time and values
        self._start_time, self._grid_count = 0.0, 0

    def break_segment(self) -> None:
        self._last = None

    def push(
        self, times: np.ndarray, values: np.ndarray
    ) -> Iterator[tuple[float | None, np.ndarray]]:
        """Yield evenly spaced rows, with their start time if they begin a new segment."""
        steps = np.diff(times, prepend=self._last[0] if self._last else -np.inf)
        is_gap = find_gaps(steps, self.step)
        if interval := self._packet_interval:
            is_gap = (steps > 1.6 * interval) | (steps < -interval)
        for start, end in pairwise(sorted({0, *np.flatnonzero(is_gap).tolist(), len(times)})):
            if is_new := bool(is_gap[start]):
                self._start_time, self._grid_count = float(times[start]), 0
                self._last = self._start_time - self.step, values[start]
            rows = self._space_rows(times[start:end], values[start:end])
            yield self._start_time if is_new else None, rows

    def _space_rows(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        assert self._last
        times, values = np.r_[self._last[0], times], np.vstack([self._last[1], values])
        self._last = float(times[-1]), values[-1]
        if self._packet_interval:
            return values[1:]
        if self._is_uneven:
            count = max(self._grid_count, int((times[-1] - self._start_time) / self.step) + 1)
            grid = self._start_time + np.arange(self._grid_count, count) * self.step
            self._grid_count, positions = count, times
        else:
            steps = np.diff(times)
            advances = 1 + (steps > _LOST_ROW * self.step) - (steps == 0) * self._drops_repeats
            if (advances == 1).all():
                return values[1:]
            positions = np.r_[0, advances.cumsum()]
            grid = np.arange(1, positions[-1] + 1)
        return np.array([np.interp(grid, positions, each) for each in values.T], np.float32).T
