"""Fills, resamples and cuts one unbroken segment. A file is one chunk, and a stream many."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .signals import HoleFiller, Resampler

_MAX_HOLE_SHARE = 0.05  # of a window


class _Channel:
    """Keeps what later windows need of one channel. Positions count steps of the output."""

    def __init__(self, ratio: Fraction, length: int) -> None:
        self.ratio, self.resampler = ratio, Resampler(ratio)
        # Where a window is one step, its neighbours are other examples.
        max_hole = max(int(length > 1), int(_MAX_HOLE_SHARE * length / ratio))
        self.filler = HoleFiller(max_hole, self.resampler.reach)
        self.values, self.start = np.empty(0, np.float32), 0
        self.holes = np.empty((0, 2))
        self._input_count = 0
        self._nonzero_rows = np.empty(0, int)  # of the input, where it is resampled

    @property
    def end(self) -> int:
        return min(self.start + len(self.values), int(self._input_count * self.ratio))

    def push(self, values: np.ndarray, is_final: bool) -> None:
        values, holes = self.filler.push(values, is_final)
        self.holes = np.concatenate([self.holes, (holes + self._input_count) * float(self.ratio)])
        if self.ratio != 1:
            self._nonzero_rows = np.append(
                self._nonzero_rows, self._input_count + values.nonzero()[0]
            )
        self._input_count += len(values)
        values = self.resampler.push(values, is_final)
        self.values = np.concatenate([self.values, values]) if len(self.values) else values

    def find_whole_windows(self, bounds: np.ndarray) -> np.ndarray:
        earlier_count = np.searchsorted(self.holes[:, 1], bounds[0], "right")
        return earlier_count >= np.searchsorted(self.holes[:, 0], bounds[1])

    def find_idle_windows(self, bounds: np.ndarray) -> np.ndarray:
        """Mark the windows of a resampled channel whose input held only zeros."""
        rows = np.rint(bounds / float(self.ratio))
        first, last = np.searchsorted(self._nonzero_rows, rows)
        return (first == last) & (rows[1] > rows[0])

    def discard_before(self, position: int) -> None:
        count = min(position - self.start, len(self.values))
        self.values, self.start = self.values[count:].copy(), self.start + count
        self.holes = self.holes[self.holes[:, 1] > position]
        self._nonzero_rows = self._nonzero_rows[self._nonzero_rows >= int(position / self.ratio)]


class WindowCutter:
    """`ratios` are each channel's steps out for a step in, and `factors` convert its unit."""

    def __init__(
        self, ratios: Sequence[Fraction], factors: Sequence[float], length: int, stride: int
    ) -> None:
        self._channels = [_Channel(ratio, length) for ratio in ratios]
        self._factors, self._length, self._stride = factors, length, stride
        self._next_start = self._dropped_count = 0

    def count_repairs(self) -> Counter[str]:
        filled_count = sum(channel.filler.filled_count for channel in self._channels)
        return Counter(filled=filled_count, dropped=self._dropped_count)

    def push(self, signals: Sequence[np.ndarray], is_final: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the windows that are now complete, and the step at which each starts."""
        channels, length = self._channels, self._length
        for channel, values in zip(channels, signals, strict=True):
            channel.push(values, is_final)
        end = min(channel.end for channel in channels)
        starts = np.arange(self._next_start, end - length + 1, self._stride)
        samples = np.empty((len(starts), len(channels), length), np.float32)
        bounds, is_whole = np.array([starts, starts + length]), np.ones(len(starts), bool)
        is_idle = np.full(len(starts), any(channel.ratio != 1 for channel in channels))
        for index, channel in enumerate(channels if len(starts) else ()):
            values = channel.values[self._next_start - channel.start : end - channel.start]
            views = sliding_window_view(values, length)[:: self._stride]
            np.multiply(views, self._factors[index], out=samples[:, index])
            is_whole &= channel.find_whole_windows(bounds)
            if is_idle.any():
                is_idle &= (
                    channel.find_idle_windows(bounds) if channel.ratio != 1 else ~views.any(1)
                )
        samples[is_idle] = 0  # without the ringing of the filter
        self._next_start += len(starts) * self._stride
        for channel in () if is_final else channels:
            channel.discard_before(self._next_start)
        self._dropped_count += int((~is_whole).sum())
        return (samples, starts) if is_whole.all() else (samples[is_whole], starts[is_whole])
