"""Fitting the detector of `calibrate --all-of` to recordings of one class."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from ...common.data.loader import WindowLoader
from ...common.data.windows import Windows
from ...common.errors import InputError
from ...common.nn.fixed.summary import create_summary
from ...common.nn.network import Network
from ...common.nn.ood import NO_SIGNAL, Baseline
from ...common.nn.residual_head import compute_squared_distances

_MIN_WINDOWS = 8
_MAX_ANCHORS = 1024
_MARGIN = 2.5  # on the 95th percentile of the distances, for variation that is yet to be seen
_MIN_STD = 0.05  # of a summary feature


def fit_baseline(network: Network, windows: Windows, class_index: int) -> Baseline:
    """An earlier baseline is extended, so that each operating state can be added."""
    step = max(_count_overlaps(windows), math.ceil(len(windows) / _MAX_ANCHORS))
    summaries = _summarize_windows(network, windows.take(np.arange(0, len(windows), step)))
    if len(summaries) < _MIN_WINDOWS:
        raise InputError(
            f"A baseline needs {_MIN_WINDOWS} windows that have a signal and do not overlap, and "
            f"the data has {len(summaries)}",
            "Record for longer, and in every normal operating state",
        )
    if (baseline := copy.deepcopy(network.baseline)) is None:
        baseline = Baseline(network.config, 0)
        # From consecutive differences, so that several operating states do not widen the scale.
        scale = (1.05 * summaries.diff(dim=0).abs().median(0).values).clamp_min(_MIN_STD)
        baseline.scale = (scale.square() + scale.median().square()).div(2).sqrt()
        baseline.centre, baseline.probabilities[class_index] = summaries.mean(0), 1
    points = (summaries - baseline.centre) / baseline.scale
    # Windows that are close in time are more alike than later ones will be.
    indices = torch.arange(len(points))
    is_close = (indices[:, None] - indices).abs() <= max(2, len(points) // 32)
    nearest = compute_squared_distances(points, points).masked_fill(is_close, torch.inf).amin(1)
    baseline.threshold.clamp_(min=_MARGIN * float(nearest.quantile(0.95)))
    _add_anchors(baseline, points)
    return baseline


def apply_labels(network: Network, windows: Windows, targets: np.ndarray) -> None:
    """Add the windows of the baseline's class to it. Refuse another class's inside it."""
    baseline = network.baseline
    assert baseline is not None
    is_own = targets == int(baseline.probabilities.argmax())
    own, others = (
        (_summarize_windows(network, windows.take(mask)) - baseline.centre) / baseline.scale
        for mask in (is_own, ~is_own)
    )
    is_inside = compute_squared_distances(others, baseline.anchors).amin(1) < baseline.threshold
    if len(others) and is_inside.float().mean() > 0.5:
        raise InputError(
            f"{int(is_inside.sum())} windows that are labelled as another class are within the "
            "model's baseline",
            "Check the labels, or set the baseline again without such recordings",
        )
    _add_anchors(baseline, own)


def _count_overlaps(windows: Windows) -> int:
    """Return how many consecutive windows share a sample, by their times."""
    metadata = windows.metadata
    strides = (differences := np.diff(metadata.start))[differences > 0]
    if not len(strides):
        return 1
    return max(round(np.nanmedian(metadata.end - metadata.start) / np.median(strides)), 1)


def _summarize_windows(network: Network, windows: Windows) -> Tensor:
    """Return the summaries of the distinct windows that have a signal, in their order."""
    summary = create_summary(network.config.window_shape)
    if not len(windows):
        return torch.zeros(0, summary.width)
    first_rows = {
        window.tobytes(): row for row, window in reversed(list(enumerate(windows.samples)))
    }
    loader = WindowLoader(windows.take(np.sort([*first_rows.values()])), torch.device("cpu"))
    status, summaries = loader.map(
        lambda x: (
            network.compute_output(x, calibrated=False).status,
            summary(network.standardize(x)),
        )
    )
    if not summaries.isfinite().all():
        raise InputError("The data overflows the model", "Check its units for extreme values")
    return summaries[status != NO_SIGNAL]


def _add_anchors(baseline: Baseline, points: Tensor) -> None:
    anchors = torch.cat([baseline.anchors, points])
    kept = torch.linspace(0, len(anchors) - 1, min(len(anchors), _MAX_ANCHORS)).round().long()
    baseline.anchors = anchors[kept]
