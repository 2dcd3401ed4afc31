"""The order and scale of snapshots, checked before any drift is fitted to them."""

import logging
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...common.config.model_config import ModelConfig
from ...common.data.windows import Windows
from ...common.errors import InputError
from ..inference.input_validation import MAX_RATIO
from .calendar import Time, parse_times

_log = logging.getLogger(__name__)


class DatedSnapshots(NamedTuple):
    windows: list[Windows]  # oldest first
    times: list[float]
    has_dates: bool


def sort_snapshots(
    snapshots: Iterable[Windows], max_count: int, times: Sequence[Time] | None = None
) -> DatedSnapshots:
    """Take up to `max_count` shuffled windows of each snapshot, and date it.

    Without `times`, each has its windows' median date. If one has none, they count from 0.
    """
    samples, dates = [], {}
    for index, windows in enumerate(snapshots):
        samples.append(windows.shuffle_by_content(max_count))
        if not np.isnan(timestamps := windows.metadata.timestamp).all():
            dates[index] = float(np.nanmedian(timestamps))
    has_dates = len(set(dates.values())) == len(samples) > 1
    if times is not None:
        values, has_dates = parse_times(times, "--times")
        if len(set(values)) != len(values) or len(values) != len(samples):
            raise InputError(
                f"--times has {len(set(values))} different times for {len(samples)} snapshots",
                "Give each snapshot a time of its own",
            )
        dates = dict(enumerate(values))
    order = sorted(dates, key=dates.__getitem__)
    if order != list(dates):
        listed = ", ".join(str(index + 1) for index in order)
        if len(order) < len(samples):
            raise InputError(
                f"The dates put snapshots {listed} in that order, and the others have no dates",
                "Give the snapshots oldest first",
            )
        _log.warning("The snapshots were taken in the order of their dates: %s.", listed)
        samples = [samples[index] for index in order]
    is_dated = has_dates or times is not None
    return DatedSnapshots(
        samples,
        sorted(dates.values()) if is_dated else [*map(float, range(len(samples)))],
        has_dates,
    )


def find_scale_jump(snapshots: Sequence[Windows], config: ModelConfig) -> InputError | None:
    """Return an error if a channel's scale jumps from one snapshot to the next."""
    levels = [_compute_scales(windows, config) for windows in snapshots]
    for number, (old, new) in enumerate(pairwise(levels), 2):
        estimates = np.nan_to_num(new / old, nan=1)
        # Other units change every estimate, so the one nearest to 1 counts.
        ratios = np.ones(len(config.channels)).clip(estimates.min(0), estimates.max(0))
        channel = np.abs(np.log(ratios)).argmax()
        if not 1 / MAX_RATIO < (ratio := ratios[channel]) < MAX_RATIO:
            return InputError(
                f"Channel {config.channels[channel]!r} is {ratio:.2g} times as large in snapshot "
                f"{number} as in snapshot {number - 1}, which is too much for a drift",
                "Give every snapshot the same units, or state them, as in 'acc_x (m/s^2)'",
            )
    return None


def _compute_scales(windows: Windows, config: ModelConfig) -> np.ndarray:
    """Return estimates of each channel's scale, with the shape (estimates, channels).

    Beside the root mean square, a table has quantiles of each feature's magnitude, which ignore
    outliers. A quantile of zero, as of a sparse feature, becomes NaN.
    """
    rms = np.hypot(*windows.compute_moments()) + 1e-30
    if not config.is_table:
        return rms[None]
    quantiles = np.quantile(np.abs(windows.samples[..., 0]), [0.25, 0.5, 0.75], 0)
    return np.vstack([rms, np.where(quantiles > 0, quantiles, np.nan)])
