"""Methods that shrink a distance between the two domains' features."""

import torch
from torch import Tensor, nn

from ....common.adaptation.methods.base import compute_entropy
from ....common.nn.member import Output
from .base import Baseline, reversed_gradient


def mmd(source: Tensor, target: Tensor) -> Tensor:
    """Squared MMD under five Gaussian kernels, of ¼ to 4 times the mean squared distance."""
    both, count = torch.cat([source, target]), len(source)
    squares = (both[:, None] - both).square().sum(2)
    width = (squares.detach().sum() / (len(both) ** 2 - len(both))).clamp_min(1e-12)
    kernel = torch.stack([(-squares / (width * 2**power)).exp() for power in range(-2, 3)]).sum(0)
    within = kernel[:count, :count].mean() + kernel[count:, count:].mean()
    return within - 2 * kernel[:count, count:].mean()


def coral(source: Tensor, target: Tensor) -> Tensor:
    """|cov(source) − cov(target)|² / 4d²"""
    one, other = (each - each.mean(0) for each in (source, target))
    return ((one.T @ one - other.T @ other) / max(len(one) - 1, 1)).square().mean() / 4


def third_moments(source: Tensor, target: Tensor) -> Tensor:
    """The mean squared difference of the central third moments, without building their tensors."""
    one, other = (each - each.mean(0) for each in (source, target))
    own, across, theirs = (
        (a @ b.T).pow(3).mean() for a, b in ((one, one), (one, other), (other, other))
    )
    return (own - 2 * across + theirs) / source.shape[1] ** 3


class Ddc(Baseline):
    """Tzeng et al. (2014): MMD."""

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        return mmd(source.features, target.features)


class DeepCoral(Baseline):
    """Sun and Saenko (2016): 2.5 · CORAL."""

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        return 2.5 * coral(source.features, target.features)


class Homm(Baseline):
    """Chen et al. (2020): 70 · the difference of third moments."""

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        return 70 * third_moments(source.features, target.features)


class Mmda(Baseline):
    """Rahman et al. (2020): 0.6 · MMD + 0.07 · CORAL + 0.2 · the target's entropy."""

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        features, doubt = (
            (source.features, target.features),
            compute_entropy(target.logits.softmax(1)),
        )
        return 0.6 * mmd(*features) + 0.07 * coral(*features) + 0.2 * doubt.mean()


class _Spectral(nn.Module):
    """A learned kernel's embedding: a cosine branch beside a ReLU one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.waves, self.steps = (
            nn.ModuleList(
                nn.Sequential(nn.Linear(*pair), nn.BatchNorm1d(pair[1]))
                for pair in ((width, size), (size, size // 2))
            )
            for size in (128, 64)
        )

    def forward(self, features: Tensor) -> Tensor:
        waves = steps = features
        for one, other in zip(self.waves, self.steps, strict=True):
            waves, steps = one(waves).cos(), other(steps).relu()
        return torch.cat([waves, steps], 1)


class AdvSkm(Baseline):
    """Liu and Xue (2021): 0.5 · MMD in an embedding that learns to make it large."""

    def make_head(self) -> nn.Module:
        return _Spectral(self.width)

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        both = torch.cat([source.features, target.features])
        # Reversed twice for the encoder, and once for the embedding.
        return 0.5 * mmd(*reversed_gradient(self.head(reversed_gradient(both))).chunk(2))
