"""Filling and resampling one channel, alike for a whole file and for a stream."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from ...errors import InputError

_FILTER_REACH = 10  # steps on each side, at the lower of the two rates


class HoleFiller:
    """Draws a line across missing values, in chunks of any size.

    A hole of over `max_length` values is beyond repair. It keeps its last known value until
    `ramp_length` steps before its end, so that no more than those need be held back.
    """

    def __init__(self, max_length: int, ramp_length: int = 0) -> None:
        self.max_length, self.ramp_length = max_length, max(max_length, ramp_length)
        self.filled_count = 0
        self._previous = np.nan  # the last known value
        self._held_count = 0  # missing values that are not yet returned
        self._returned_count = 0  # those of the same hole that are

    def push(self, values: np.ndarray, is_final: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return finite values, and the (start, end) among them of each hole beyond repair."""
        if self._held_count:
            values = np.concatenate([np.full(self._held_count, np.nan, values.dtype), values])
        if (is_known := np.isfinite(values)).all():
            self._previous = values[-1] if len(values) else self._previous
            return values, np.empty((0, 2), int)
        starts, ends = runs(~is_known).T
        lengths = ends - starts + self._returned_count * (starts == 0)
        left = np.where(starts > 0, values[starts - 1], self._previous)
        right = np.where(ends < len(values), values[ends % len(values)], left)
        rows, holes = np.flatnonzero(~is_known), np.repeat(np.arange(len(ends)), ends - starts)
        weights = 1 - (ends[holes] - rows) / (np.minimum(lengths, self.ramp_length)[holes] + 1)
        line = left[holes] + weights.clip(0) * (right.astype(float) - left)[holes]
        self._previous = left[-1] if ends[-1] == len(values) else values[-1]
        values = values.copy()
        values[rows] = np.nan_to_num(np.where(np.isnan(line), right[holes] * (weights > 0), line))
        is_open = ends[-1] == len(values) and not is_final
        self._held_count = int(min(ends[-1] - starts[-1], self.ramp_length)) * is_open
        self._returned_count = (int(lengths[-1]) - self._held_count) * is_open
        is_long = (lengths > self.max_length) | (np.isnan(right) & is_final)
        self.filled_count += int((lengths * ~is_long)[: len(lengths) - is_open].sum())
        count = len(values) - self._held_count
        spans = np.c_[starts, ends.clip(max=count)]
        return values[:count], spans[is_long & (starts < count)]


def runs(flags: np.ndarray) -> np.ndarray:
    """The (start, end) of each run of True."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def compute_resampling_ratio(
    target_rate: float | None, rate: float | None, origin: str
) -> Fraction:
    """Steps out for each step in. Rates within 0.1% count as the same."""
    if not (target_rate and rate) or abs(target_rate / rate - 1) < 1e-3:
        return Fraction(1)
    if not 1e-3 <= target_rate / rate <= 1000:
        raise InputError(
            f"{origin} is sampled at {rate:g} Hz, too far from the required {target_rate:g} Hz",
            "Check the unit of its times, and --rate",
        )
    small = Fraction(min(target_rate / rate, rate / target_rate)).limit_denominator(1000)
    return small if target_rate < rate else 1 / small


def describe_missing_band(model_rate: float, ratio: Fraction) -> list[str]:
    """Return a note if upsampling by `ratio` leaves over a tenth of the model's range empty."""
    if ratio <= 1.1:
        return []
    return [
        f"The data has no frequencies from {model_rate / ratio / 2:g} to {model_rate / 2:g} Hz, "
        "which the model was trained with. `client adapt` fills them in where the model needs "
        "them, but classes that differ only there will be confused"
    ]


class Resampler:
    """A polyphase low-pass filter along the last axis. It holds the values at both ends."""

    def __init__(self, ratio: Fraction) -> None:
        self._up, self._down = ratio.numerator, ratio.denominator
        self._taps, self._centre = _design_filter(self._up, self._down)
        self.reach = self._centre // self._up + 1 if ratio != 1 else 0  # in steps of the input
        self._buffer: np.ndarray | None = None
        self._start = -self._down * math.ceil(self.reach / self._down)  # input index of the buffer
        self._input_count = self._output_count = 0

    def push(self, values: np.ndarray, is_final: bool) -> np.ndarray:
        """Return the output steps whose input is complete."""
        if not self.reach or (self._buffer is None and not values.shape[-1]):
            return values
        up, down = self._up, self._down
        earlier = values[..., :1].repeat(-self._start, -1) if self._buffer is None else self._buffer
        buffer = np.concatenate([earlier, values], -1)
        self._input_count += values.shape[-1]
        end = max(self._output_count, -((self._centre - self._input_count * up) // down))
        if is_final:
            buffer = np.concatenate([buffer, buffer[..., -1:].repeat(self.reach, -1)], -1)
            end = -(-self._input_count * up // down)
        result = values[..., :0]
        if end > self._output_count:
            from scipy.signal import upfirdn

            offset = (self._centre - self._start * up) // down
            result = upfirdn(self._taps, buffer, up, down)[
                ..., self._output_count + offset : end + offset
            ]
        start = max(self._start, (end * down // up - self.reach) // down * down)
        self._buffer = buffer[..., start - self._start :].copy()
        self._start, self._output_count = start, end
        return result.astype(np.float32)


@lru_cache(16)
def _design_filter(up: int, down: int) -> tuple[np.ndarray, int]:
    """Return the taps and the index of their centre, which is a multiple of `down`."""
    if up == down:
        return np.ones(1), 0
    from scipy.signal import firwin

    centre = _FILTER_REACH * max(up, down)
    window: Any = "kaiser", 5.0
    taps = np.asarray(firwin(2 * centre + 1, 1 / max(up, down), window=window))
    # Each phase passes a constant unchanged, or gravity would turn into a hum.
    phases = np.arange(len(taps)) % up
    taps /= np.bincount(phases, taps)[phases]
    return np.pad(taps, (-centre % down, 0)), centre + -centre % down
