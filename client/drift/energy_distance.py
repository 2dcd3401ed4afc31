"""The misfit of series and feature tables: the energy distance between two sets of points."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .operator import OperatorFamily, Settings


class EnergyDistanceFamily(OperatorFamily):
    """A subclass maps each window to a point, and must be able to before it calls `__init__`."""

    levels = (0,)

    def __init__(self, old_labels: Tensor, new_points: Tensor) -> None:
        self.member = F.one_hot(old_labels.unique(return_inverse=True)[1]).float()
        self.shares = self.member.mean(0)
        self.new, old = new_points, self.compute_points({})
        self.among_new = _compute_distances(self.new, self.new).mean()
        among_old = _compute_distances(old, old).mean()
        self.noise = float(among_old / len(old) + self.among_new / len(self.new))

    def compute_points(self, settings: Settings) -> Tensor:
        """Return a point for each window of the old snapshot, after the operator."""
        raise NotImplementedError

    def misfit(self, settings: Settings, shares: Tensor, level: int = 0) -> Tensor:
        moved = self.compute_points(settings)
        weights = self.member @ (shares / self.member.sum(0))
        across = 2 * weights @ _compute_distances(moved, self.new).mean(1)
        return across - weights @ _compute_distances(moved, moved) @ weights - self.among_new


def _compute_distances(one: Tensor, other: Tensor) -> Tensor:
    squares = torch.addmm(
        one.square().sum(1, keepdim=True) + other.square().sum(1), one, other.T, alpha=-2
    )
    return (squares.relu() + 1e-3).sqrt()
