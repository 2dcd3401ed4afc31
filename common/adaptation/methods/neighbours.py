"""Methods that pull a window's prediction toward those of its neighbours in feature space."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...data.loader import WindowLoader
from ...nn.member import Output
from ...training.objective import Batch
from .base import Method, compute_entropy


class Bank:
    """Every window's latest features and prediction. A search takes queries × windows of memory."""

    def __init__(self, output: Output) -> None:
        self.features = F.normalize(output.features)
        self.predictions = output.logits.softmax(1)

    def store(self, output: Output, rows: Tensor) -> None:
        self.features[rows] = F.normalize(output.features.detach())
        self.predictions[rows] = output.logits.detach().softmax(1)

    def nearest(self, rows: Tensor, count: int) -> Tensor:
        """The rows of the nearest other windows by cosine, along a new last axis."""
        similarity = (self.features[rows] @ self.features.T).scatter_(-1, rows[..., None], -2.0)
        return similarity.topk(min(count, len(self.features) - 1)).indices


class _Banked(Method):
    capturable = True
    bank: Bank | None = None

    def begin_epoch(self, loader: WindowLoader) -> None:
        self.bank = self.bank or Bank(self.survey(loader))

    def neighbours(self, output: Output, batch: Batch) -> tuple[Bank, Tensor]:
        assert self.bank
        self.bank.store(output, batch.rows)
        return self.bank, self.bank.nearest(batch.rows, self.settings.neighbours)


class Nrc(_Banked):
    """NRC (Yang et al., NeurIPS 2021).

    loss = −mean p · (Σ w neighbour + 0.1 Σ neighbour's neighbour + own stored p) − H(mean p),
    where w is 1 for a mutual neighbour and 0.1 otherwise.
    """

    def loss(self, output: Output, batch: Batch) -> Tensor:
        bank, near = self.neighbours(output, batch)
        far = bank.nearest(near, self.settings.neighbours)
        mutual = (far == batch.rows[:, None, None]).any(2, keepdim=True)
        pull = (bank.predictions[near] * (0.1 + 0.9 * mutual)).sum(1)
        pull += 0.1 * bank.predictions[far].sum((1, 2)) + bank.predictions[batch.rows]
        probabilities = output.logits.softmax(1)
        return -(probabilities * pull).sum(1).mean() - compute_entropy(probabilities.mean(0))


class Aad(_Banked):
    """AaD (Yang et al., NeurIPS 2022).

    loss = mean (−p · Σ neighbour + (1 + 10 · progress)^−beta · p · Σ rest of the batch)
    """

    def loss(self, output: Output, batch: Batch) -> Tensor:
        bank, near = self.neighbours(output, batch)
        probabilities = output.logits.softmax(1)
        push = (1 + 10 * batch.progress) ** -self.settings.beta
        force = push * (probabilities.sum(0) - probabilities) - bank.predictions[near].sum(1)
        return torch.sum(probabilities * force, 1).mean()
