"""Numbers in a table that are no measurements: sentinels for a missing value, and totals."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_SENTINEL_OCTAVES = 5  # that hold no value, between the signal and a sentinel such as -9999
_REPEATED_OCTAVES = 10  # beyond which the values need not be conventional sentinels
_GARBAGE_OCTAVES = 13  # beyond which the values need not repeat
_MAX_SENTINELS = 4  # distinct values


def find_sentinels(values: np.ndarray, *, is_series: bool = True) -> np.ndarray:
    """Return the rows whose value is far beyond all others. A real shock has values in between."""
    sample = values[:: len(values) // 2000 + 1]
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        return np.empty(0, int)
    centre = np.median(sample)
    deviations = np.abs(sample - centre)
    spread = np.quantile(deviations, 0.6)
    is_discrete = not spread or len(np.unique(sample)) < 8  # with gaps between its levels
    if is_discrete:
        spread = np.median(deviations[deviations > 0]) if is_series and deviations.any() else 0
    extreme = max(np.fmax.reduce(values) - centre, centre - np.fmin.reduce(values))
    if not spread or extreme < spread * 2**_SENTINEL_OCTAVES:
        return np.empty(0, int)
    distances = np.abs(values - centre)
    distances[~np.isfinite(distances)] = 0
    octaves = np.frexp(np.maximum(distances, spread))[1]
    occupied = np.flatnonzero(np.bincount(octaves - octaves.min())) + octaves.min()
    for below, above in pairwise(occupied):
        if above - below > _SENTINEL_OCTAVES:
            rows = np.flatnonzero(octaves >= above)
            distinct, gap = np.unique(values[rows]).tolist(), above - below
            is_repeated = is_series and not is_discrete and len(distinct) <= _MAX_SENTINELS
            if gap > _GARBAGE_OCTAVES or (
                is_repeated and (gap > _REPEATED_OCTAVES or all(map(_is_conventional, distinct)))
            ):
                return rows
    return np.empty(0, int)


def _is_conventional(value: float) -> bool:
    """Whether loggers write `value` for a missing one, as they do 0, -1, 999.9 and 65535."""
    if value in (0, -1) or (value <= -99 and value.is_integer()):
        return True
    return bool(re.fullmatch(r"-?(99+(\.9+)?|1000+|3276[78]|6553[56])", f"{value:g}"))


def find_totals_row(columns: Sequence[np.ndarray]) -> int | None:
    """Return the last row that has values, if each is the sum of those above it."""
    if not columns or len(columns[0]) < 9:
        return None
    if not len(rows := np.flatnonzero(np.isfinite(columns[0][-9:]))):
        return None
    row, largest = len(columns[0]) - 9 + int(rows[-1]), 0.0
    for values in columns:
        total = float(values[:row].sum(dtype=float))
        total = float(np.nansum(values[:row], dtype=float)) if np.isnan(total) else total
        if not abs(values[row] - total) <= 0.006 + 1e-4 * abs(total):
            return None
        largest = max(largest, abs(total))
    return row if largest > 0.1 else None
