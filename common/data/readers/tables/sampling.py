"""From the times of rows to their sample rate, their gaps and an even grid."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....errors import InputError

GAP = 2.5  # usual steps; a shorter pause is jitter, or one lost row
RATE_TOLERANCE = 0.02  # within which an uneven clock is taken to run at a round rate

_MAX_PACKET_ROWS = 32  # where its rows have times of their own; more are a short recording


class RowRange(NamedTuple):
    """Rows with no gap between them."""

    start: int
    end: int
    step: float  # from one row to the next


def split_at_gaps(times: np.ndarray, edges: Sequence[int], description: str) -> list[RowRange]:
    """Split the rows between each pair of `edges`. Packets are first spread out in `times`."""
    steps = np.diff(times)
    if np.count_nonzero(steps < 0) > len(steps) / 4:
        raise InputError(
            f"{description} runs backward",
            "Sort the rows by time, name the subjects with --group-column, "
            "or pass --time-column none and --rate",
        )
    if len(packets := find_packets(steps)):
        return _spread_packets(times, packets, edges, description)
    usual = _compute_median_step(steps) if len(steps) else 1.0
    ranges, common = [], _compute_mean_step(steps, usual)
    for start, end in pairwise(edges):
        own = steps[start : end - 1]
        # The whole file tells the rate best, unless this subject has another.
        expected = (_compute_median_step(own) if len(own) > 8 else 0) or usual
        step = _compute_mean_step(own, expected)
        step = common if abs(step / common - 1) < 0.01 else step
        gaps = start + 1 + np.flatnonzero(find_gaps(own, expected))
        ranges += [RowRange(*rows, step) for rows in pairwise([start, *gaps.tolist(), end])]
    return ranges


def _compute_median_step(steps: np.ndarray) -> float:
    return float(np.median(steps[:: len(steps) // 100_003 + 1]))


def find_gaps(steps: np.ndarray, usual: float) -> np.ndarray:
    return (steps > GAP * usual) | (steps < -usual / 2)


def _compute_mean_step(steps: np.ndarray, usual: float) -> float:
    """The mean step, since times may be rounded. On a steady clock, a lost row counts as one."""
    steps = steps[: 10**6]
    steps = steps[~find_gaps(steps, usual)]
    is_steady = np.count_nonzero(steps < usual / 2) < len(steps) / 100
    doubled = np.flatnonzero(steps > 1.75 * usual)
    # Times that are rounded to the usual step, as 800 Hz is to 1 ms, double it at even intervals.
    is_rounded = len(doubled) > 8 and np.ptp(np.diff(doubled[:20])) <= 2
    is_rounded = is_rounded and abs(np.log10(usual) - np.rint(np.log10(usual))) < 1e-3
    count = len(steps) + (is_steady and not is_rounded) * len(doubled)
    return float(steps.sum() / count) if steps.sum() > 0 else usual


def find_packets(steps: np.ndarray) -> np.ndarray:
    """Return each packet's first row, if rows arrive in packets that share a time, or nearly so."""
    if not len(head := steps[:100_000]):
        return np.empty(0, int)
    usual = np.median(head)
    is_long = head > 5 * usual
    if usual <= 0 or np.mean(head == 0) > 1 / 4:
        limit = np.quantile(head[head > 0], 0.75) / 5 if np.any(head > 0) else 0
    # Lost rows give long steps too, but those add up to less of the time.
    elif (
        is_long.mean() > 1 / (_MAX_PACKET_ROWS + 1)
        and np.median(head[is_long]) * is_long.mean() > usual
    ):
        limit = 5 * usual
    else:
        return np.empty(0, int)
    return np.r_[0, np.flatnonzero(np.abs(steps) > limit) + 1]


def _spread_packets(
    times: np.ndarray, packets: np.ndarray, edges: Sequence[int], description: str
) -> list[RowRange]:
    """Space the rows evenly, at the rate of the whole packets. A lost packet is a gap."""
    intervals, sizes = np.diff(times[packets]), np.diff(packets)
    if len(packets) < 3 or (interval := np.median(intervals)) <= 0:
        raise InputError(
            f"{description} repeats its times, perhaps because a spreadsheet rounded them",
            "Save the times with all their digits, name the subjects with --group-column, "
            "or pass --time-column none and --rate",
        )
    is_usual = (intervals > 0) & (intervals < 1.75 * interval)
    is_usual[0] &= not is_usual[1:].any()  # the first packet may be incomplete
    delays = intervals - sizes * (intervals[is_usual].sum() / sizes[is_usual].sum())
    delays[0] = min(delays[0], intervals[0] - interval)
    # The packets around a late one make up for it, and those around a lost one do not.
    lateness = np.pad(np.r_[0, delays.clip(min=-interval).cumsum()], 4, "edge")
    usual_lateness = np.median(sliding_window_view(lateness, 5), 1)
    lasting = usual_lateness[5:] - usual_lateness[:-5]
    is_gap = (np.minimum(delays, lasting) > interval / 2) | (intervals < -interval)
    is_counted = ~is_gap & ~np.isin(packets[1:], edges)
    is_counted[0] &= not is_counted[1:].any()
    step = float(intervals[is_counted].sum() / max(1, sizes[is_counted].sum())) or float(interval)
    bounds = sorted({*edges, *packets[1:][is_gap].tolist()})
    for start, end in pairwise(bounds):
        anchors = packets[slice(*np.searchsorted(packets, [start + 1, end]))]
        first = (
            np.median(times[anchors] - (anchors - start) * step) if len(anchors) else times[start]
        )
        times[start:end] = first + np.arange(end - start) * step
    return [RowRange(start, end, step) for start, end in pairwise(bounds)]


def snap_step(step: float, expected_rate: float | None, tolerance: float) -> float:
    """Return the step of a simple multiple of `expected_rate`, or of a round rate, that is near."""
    rates = [round(1 / step), round(1 / step, 1)]
    if expected_rate:
        rates.insert(0, expected_rate * Fraction(1 / step / expected_rate).limit_denominator(5))
    return next((1 / rate for rate in rates if abs(rate * step - 1) <= tolerance), step)


def compute_grid_positions(times: np.ndarray, step: float) -> np.ndarray | None:
    """Return where an even grid falls among the rows, or None if the rows are on one."""
    errors = np.linspace(times[0], times[-1], len(times))
    errors -= times
    step_count = (times[-1] - times[0]) / step
    is_even = max(errors.max(), -errors.min()) < 0.45 * step
    if is_even and abs(step_count - len(times) + 1) < 0.9 + step_count / 1e3:
        return None
    return place_on_grid(times, step)


def place_on_grid(times: np.ndarray, step: float) -> np.ndarray:
    grid = times[0] + np.arange(max(0, round((times[-1] - times[0]) / step)) + 1) * step
    return np.interp(grid, times, np.arange(len(times)))
