"""What the encoder's first block sees of a scaled window. A front has no weights.

Each one keeps a window's strength apart from its form, since a shift often moves only one of them.
"""

import torch
from torch import Tensor, nn

from ..config.model_config import Architecture


class Shape(nn.Module):
    """Each channel's mean, its movement at unit strength, and the log of that strength."""

    def forward(self, samples: Tensor) -> Tensor:
        mean = samples.mean(2, keepdim=True)
        movement = samples - mean
        power = movement.square().mean((1, 2), keepdim=True) + 1e-4
        level = (power.log() / 4).expand(-1, -1, samples.shape[2])
        return torch.cat([mean.expand_as(samples), movement * power.rsqrt(), level], 1)


class Spectrum(nn.Module):
    """For half-overlapping frames: each channel's mean, centred log spectrum, and its level."""

    def __init__(self, frame: int) -> None:
        super().__init__()
        self.frame = frame

    def forward(self, samples: Tensor) -> Tensor:
        frames = samples.unfold(2, self.frame, self.frame // 2)
        mean = frames.mean(3, keepdim=True)
        taper = torch.hann_window(self.frame, device=samples.device)
        parts = torch.view_as_real(torch.fft.rfft((frames - mean) * taper)[..., 1:]).square()
        power = ((parts[..., 0] + parts[..., 1]) / self.frame + 1e-5).log() / 2
        level = power.mean((2, 3), keepdim=True)
        return torch.cat([mean, power - level, level.expand_as(mean)], 3).mT.flatten(1, 2)


class FeatureVector(nn.Module):
    """The features of a table's row. Beyond a standard deviation or so, they grow as logarithms."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.width = feature_count

    def forward(self, samples: Tensor) -> Tensor:
        return samples.flatten(1).asinh()


def create_feature_extractor(channels: int, sizes: Architecture) -> tuple[nn.Module, int]:
    """The declared front, and the number of channels that it gives."""
    if sizes.front == "shape":
        return Shape(), 2 * channels + 1
    if sizes.front == "spectrum":
        return Spectrum(sizes.frame), channels * (sizes.frame // 2 + 2)
    return nn.Identity(), channels
