"""What a method that sees both domains is."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....common.data.loader import WindowLoader
from ....common.nn.member import Member, Output
from ....common.training.objective import Batch, Objective


class Baseline(Objective):
    """Cross-entropy on a source batch, + `gap` between it and as many target windows.

    Weights are those of AdaTime (Ragab et al., 2023) for HAR, relative to the cross-entropy.
    """

    def __init__(self, member: Member, labels: Tensor, target: WindowLoader) -> None:
        self.member, self.labels, self.target = member, labels, target
        assert isinstance(member.classifier, torch.nn.Linear)
        self.width, self.classes = member.classifier.in_features, member.classifier.out_features
        self.head = self.make_head().to(labels.device)
        self.capturable = target.store == target.device

    def make_head(self) -> nn.Module:
        """A network that trains beside the member, and is then thrown away."""
        return nn.Identity()

    def parameters(self) -> Iterable[Tensor]:
        return self.head.parameters()

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        raise NotImplementedError

    def other(self, batch: Batch) -> Tensor:
        rows = torch.randint(len(self.target), batch.rows.shape, device=self.target.store)
        return self.target.take(rows)[0]

    def __call__(self, batch: Batch) -> Tensor:
        views = self.member.encoder.encode_views(batch.samples, self.other(batch))
        source, target = map(self.member.classify, views)
        loss = F.cross_entropy(source.logits, self.labels[batch.rows])
        return loss + self.gap(source, target, batch.progress)


def perceptron(*widths: int) -> nn.Module:
    layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def reversed_gradient(values: Tensor, strength: float | Tensor = 1.0) -> Tensor:
    """The same values, whose gradient comes back times −`strength`."""
    return values.detach() * (1 + strength) - values * strength
