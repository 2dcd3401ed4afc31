"""Whether a window is unfamiliar, or holds no signal. A novelty over 1 is unfamiliar."""

import math

import torch
from torch import Tensor, nn

from ..config.model_config import ModelConfig, is_table_shape
from .fixed.summary import create_summary
from .residual_head import compute_squared_distances

STATUSES = "ok", "unfamiliar", "no signal"
OK, UNFAMILIAR, NO_SIGNAL = range(len(STATUSES))

_MAX_MISFIT = 8.0  # as a multiple of the source's median squared distance
_DOUBT_EXPONENT = 0.3
_LABEL_SMOOTHING = 0.1  # of every recipe
_FLAT = 1e-6  # the largest range of a dead channel, as a share of the source's standard deviation


class OodDetector(nn.Module):
    """Scores the distance to the nearest class density, and a little the members' doubt."""

    threshold: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("threshold", torch.full((1,), _MAX_MISFIT))

    def forward(self, misfits: Tensor, scores: Tensor) -> Tensor:
        return misfits * (-_DOUBT_EXPONENT * scores.amax(1)).exp() / self.threshold


def compute_logit_novelty(logits: Tensor) -> Tensor:
    """A coarse score from the networks' logits, for a model that has no class densities.

    Label smoothing puts a known class's logit a fixed margin above the others. An unfamiliar
    window leaves the networks nearer chance than certainty, or overshoots that margin threefold.
    """
    class_count = logits.shape[2]
    margin = math.log(1 + class_count * (1 - _LABEL_SMOOTHING) / _LABEL_SMOOTHING)
    height = (logits.amax(2) - logits.mean(2)).mean(0)
    doubt = 1 - logits.softmax(2).mean(0).amax(1)
    return torch.maximum(height / (3 * margin), 2 * doubt / (1 - 1 / class_count))


def is_constant(samples: Tensor) -> Tensor:
    """Whether each window is constant over time, or each row of a table over its features."""
    if not is_table_shape(samples.shape[1:]):
        values = samples.flatten(2)
        return (values.amax(2) == values.amin(2)).all(1)
    values = samples.flatten(1)
    return (values == (values[:, :1] if values.shape[1] > 1 else 0)).all(1)


def compute_status(samples: Tensor, std: Tensor, novelty: Tensor, has_distances: bool) -> Tensor:
    """Return indices into STATUSES. A window has no signal if every channel is constant.

    A coarse sensor on a person who lies still can be constant too. So where the novelty is a
    distance, a constant window that is familiar and not zero has a signal.

    The row of a feature table has no signal if it is unfamiliar and all its features have one
    value, such as 0 or −999. A familiar row of zeros is usual for counts and indicators.
    """
    if is_table_shape(samples.shape[1:]):
        is_dead = is_constant(samples) & (novelty > 1)
        return torch.where(is_dead, NO_SIGNAL, (novelty > 1).long())
    values = samples.flatten(2)
    is_dead = ((values.amax(2) - values.amin(2)) / std).amax(1) <= _FLAT
    if has_distances:
        is_dead = is_dead & ((novelty > 1) | (values.abs().amax((1, 2)) == 0))
    return torch.where(is_dead, NO_SIGNAL, (novelty > 1).long())


class Baseline(nn.Module):
    """The client's own windows of one class. Whatever is far from all of them is unfamiliar."""

    anchors: Tensor  # scaled summaries
    centre: Tensor
    scale: Tensor
    threshold: Tensor  # of the squared distance to the nearest anchor
    probabilities: Tensor  # one-hot, for that class

    def __init__(self, config: ModelConfig, anchor_count: int) -> None:
        super().__init__()
        self.summary = create_summary(config.window_shape)
        self.register_buffer("anchors", torch.zeros(anchor_count, self.summary.width))
        self.register_buffer("centre", torch.zeros(self.summary.width))
        self.register_buffer("scale", torch.ones(self.summary.width))
        self.register_buffer("threshold", torch.ones(1))
        self.register_buffer("probabilities", torch.zeros(len(config.classes)))

    def forward(self, standardized: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Return the corrected probabilities, and the novelty."""
        points = (self.summary(standardized) - self.centre) / self.scale
        novelty = compute_squared_distances(points, self.anchors).amin(1) / self.threshold
        share = 0.98 * ((1.1 - novelty) * 10).clamp(0, 1)[:, None]
        return probabilities + share * (self.probabilities - probabilities), novelty
