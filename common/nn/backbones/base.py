"""The contract of a backbone."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from torch import Tensor, nn

from ...config.model_config import Architecture


class Backbone(nn.Module):
    """Maps standardised windows to a feature sequence, (steps, batch, `architecture.filters[-1]`).

    The mean over the steps is the feature vector. Data with no time axis gives one step.
    """

    window_rank: ClassVar[int] = 2  # (channels, time); 3 for (channels, height, width)
    plain = False  # if set, it calls ordinary `torch.nn` layers alone, as tracing needs

    def __init__(self, channel_count: int, architecture: Architecture) -> None:
        super().__init__()

    def encode_views(self, *views: Tensor) -> Sequence[Tensor]:
        """Encode several versions of one batch, such as the whole and the masked windows."""
        return [self(view) for view in views]


def create_norm(
    width: int, architecture: Architecture, batch_norm: Callable[[int], nn.Module] = nn.BatchNorm2d
) -> nn.Module:
    """Group norm keeps windows independent, as differential privacy needs."""
    if architecture.norm == "group":
        return nn.GroupNorm(math.gcd(width, 4), width)
    return batch_norm(width)
