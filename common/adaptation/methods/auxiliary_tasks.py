"""Auxiliary tasks, which join any method: loss = method + alpha · task."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.loader import WindowLoader
from ...nn.member import average_pool
from ...training.masking import mask_blocks
from ...training.objective import Batch, Objective
from .base import Method


class Task(Objective):
    requires_time_axis = False

    def __init__(self, method: Method) -> None:
        self.method = method
        self.member = method.member
        self.capturable = method.capturable

    def begin_epoch(self, loader: WindowLoader) -> None:
        self.method.begin_epoch(loader)

    def parameters(self) -> Iterable[Tensor]:
        return self.method.parameters()

    def alter(self, samples: Tensor) -> Tensor:
        raise NotImplementedError

    def error(self, whole: Tensor, altered: Tensor) -> Tensor:
        """From the feature sequences of the batch and of what `alter` last made of it."""
        raise NotImplementedError

    def __call__(self, batch: Batch) -> Tensor:
        whole, altered = self.member.encoder.encode_views(batch.samples, self.alter(batch.samples))
        loss = self.method.loss(self.member.classify(whole), batch)
        return loss + self.method.settings.alpha * self.error(whole, altered)


class Imputation(Task):
    """MAPU's task (Ragab et al., KDD 2023): |imputer(encoder(masked)) − encoder(whole)|²."""

    def alter(self, samples: Tensor) -> Tensor:
        return mask_blocks(samples, self.method.settings.mask_ratio)

    def error(self, whole: Tensor, altered: Tensor) -> Tensor:
        return self.member.imputer.compute_error(altered, whole)


class PretextClassification(Task):
    """Tell which of four variants of a window was shown, from its features and the original's.

    The linear head that guesses learns on the client, and is then thrown away.
    """

    _STEPS = 4
    requires_time_axis = True

    def __init__(self, method: Method) -> None:
        super().__init__(method)
        inputs = 2 * self._STEPS * self.member.imputer.width
        self.head = nn.Linear(inputs, 4, device=next(self.member.parameters()).device)

    def parameters(self) -> Iterable[Tensor]:
        return [*super().parameters(), *self.head.parameters()]

    def variants(self, samples: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def alter(self, samples: Tensor) -> Tensor:
        self.shown = torch.randint(4, (len(samples),), device=samples.device)
        windows = torch.arange(len(samples), device=samples.device)
        return torch.stack(self.variants(samples))[self.shown, windows]

    def error(self, whole: Tensor, altered: Tensor) -> Tensor:
        both = average_pool(torch.cat([whole, altered], 2), self._STEPS)
        return F.cross_entropy(self.head(both), self.shown)


class Rotation(PretextClassification):
    """After Liang et al. (TPAMI 2021). A signal has no quarter turn, so mirror images stand in."""

    def variants(self, samples: Tensor) -> list[Tensor]:
        return [samples, -samples, samples.flip(2), -samples.flip(2)]


class Jigsaw(PretextClassification):
    """After Bucci et al. (TPAMI 2021): the window's quarters, in one of four orders."""

    def variants(self, samples: Tensor) -> list[Tensor]:
        quarters = samples.tensor_split(4, 2)
        orders = (0, 1, 2, 3), (1, 0, 3, 2), (2, 3, 0, 1), (3, 2, 1, 0)
        return [torch.cat([quarters[each] for each in order], 2) for order in orders]
