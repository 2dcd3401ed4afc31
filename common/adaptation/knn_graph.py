"""Which of a client's windows are alike, and the labels that this suggests."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ..config.model_config import is_table_shape


def compute_signature(samples: Tensor) -> tuple[Tensor, Tensor]:
    """What each window is like to no model in particular: channel means, and log band powers."""
    if samples.dim() == 4:  # an image has its coarse pixels in place of bands
        return samples.mean((2, 3)), F.adaptive_avg_pool2d(samples, 12).flatten(1)
    if is_table_shape(samples.shape[1:]):  # a row has no bands
        return samples.flatten(1).asinh(), samples[:, :0, 0]
    length = samples.shape[2]
    mean = samples.mean(2, keepdim=True)
    taper = torch.hann_window(length, device=samples.device)
    power = torch.fft.rfft((samples - mean) * taper)[..., 1:].abs().square() / length
    # Few bands widen with frequency, as movement is slow. Many are even, as resonances are not.
    bands = min(max(length // 64, 8), 64)
    position = torch.arange(power.shape[2], device=samples.device) / power.shape[2]
    band = (position ** (0.5 + (bands - 8) / 112) * bands).long()
    inside = (band[:, None] == torch.arange(bands, device=samples.device)).float()
    return mean.flatten(1), (power @ (inside / inside.sum(0).clamp_min(1)) + 1e-6).log().flatten(1)


def combine_signature(means: Tensor, bands: Tensor, features: Tensor) -> Tensor:
    """Return points in which the signature and the features have equal parts."""
    # Means that barely vary on the source's scale are noise, and are not blown up.
    signature = _normalize_points(means, 0.3), _normalize_points(bands)
    return torch.cat([*signature, _normalize_points(features) * math.sqrt(2)], 1)


class KnnGraph:
    """Each window's nearest neighbours. It is dense, so it is for a sample of the windows."""

    def __init__(self, points: Tensor, classes: int) -> None:
        distances = torch.cdist(points, points).fill_diagonal_(math.inf)
        count = max(2, round(1.1 * math.sqrt(len(points) / classes)))
        nearest = distances.topk(count, largest=False).indices
        self.edges = torch.zeros_like(distances).scatter_(1, nearest, 1.0)

    def propagate_labels(
        self, scores: Tensor, mix: Tensor, reach: float, pull: float, bond: float
    ) -> Tensor:
        """Labels from log-probabilities, smoothed along the edges and drawn toward the class `mix`.

        `reach` is the chance that a walk goes on. `pull` runs from 0, for none, to 1, which forces
        the mix. `bond` draws a window toward its neighbours' answers.
        """
        walk = F.normalize(self.edges + self.edges.T, p=1)
        identity = torch.eye(len(walk), device=walk.device)
        spread = (1 - reach) * torch.linalg.inv(identity - reach * walk)
        scores = spread @ scores
        answer = _balance_classes(scores, mix, pull)
        for _ in range(6):
            answer = _balance_classes(scores + bond * spread @ answer, mix, pull)
        return answer.argmax(1)

    def compute_cohesion(self, labels: Tensor, classes: int) -> Tensor:
        """For each class, how far its windows' neighbours are its own: 0 by chance, 1 at most."""
        member = F.one_hot(labels, classes).float()
        links, share = member.T @ self.edges @ member, member.mean(0)
        return (links.diag() / links.sum(1).clamp_min(1) - share) / (1 - share).clamp_min(1e-6)


def _normalize_points(points: Tensor, least: float = 1e-6) -> Tensor:
    points = points - points.mean(0)
    return points / points.square().sum(1).mean().sqrt().clamp_min(least)


def _balance_classes(scores: Tensor, mix: Tensor, pull: float) -> Tensor:
    """Probabilities with a bias for each class, by unbalanced Sinkhorn iterations."""
    bias = torch.zeros_like(mix)
    for _ in range(20):
        bias = pull * (bias - ((scores + bias).softmax(1).mean(0) / mix + 1e-9).log())
    return (scores + bias).softmax(1)
