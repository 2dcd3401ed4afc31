"""The scaling of each channel."""

import torch
from torch import Tensor, nn

from ..data.windows import Windows


class Standardization(nn.Module):
    """Standardises each channel by stored statistics, so that no window depends on another."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(channels))

    def fit(self, windows: Windows) -> None:
        mean, std = windows.compute_moments()
        self.mean.copy_(torch.from_numpy(mean))
        self.std.copy_(torch.from_numpy(std + (std == 0)))

    def forward(self, samples: Tensor) -> Tensor:
        shape = -1, *[1] * (samples.dim() - 2)
        return (samples - self.mean.view(shape)) / self.std.view(shape)

    def invert(self, scaled: Tensor) -> Tensor:
        return (scaled.movedim(1, -1) * self.std + self.mean).movedim(-1, 1).contiguous()
