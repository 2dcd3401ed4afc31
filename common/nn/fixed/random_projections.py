"""Random features for a feature table, in place of the random kernels of a series."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..feature_extractors import FeatureVector

_WIDTH = 512


class RandomProjections(nn.Module):
    """For each random hyperplane, the side on which a row lies, as a ramp from −1 to 1."""

    weight: Tensor
    bias: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.width, self.front = _WIDTH, FeatureVector(feature_count)
        self.register_buffer("weight", torch.zeros(_WIDTH, feature_count))
        self.register_buffer("bias", torch.zeros(_WIDTH))

    def forward(self, samples: Tensor) -> Tensor:
        return F.linear(self.front(samples), self.weight, self.bias).clamp(-1, 1)

    def fit(self, samples: Tensor) -> None:
        """Draw the hyperplanes. Each ramp is as wide as the spread of `samples` across it."""
        directions = torch.randn(self.weight.shape).to(samples.device)
        std, mean = torch.std_mean(self.front(samples) @ directions.T, 0, correction=0)
        std = std.clamp_min(1e-3)
        self.weight.copy_(directions / std[:, None])
        self.bias.copy_(torch.randn(_WIDTH).to(samples.device) - mean / std)
