"""Methods whose encoder learns to hide the domain from a critic."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ....common.adaptation.methods.base import compute_entropy
from ....common.data.loader import WindowLoader
from ....common.nn.member import Member, Output
from ....common.training.objective import Batch
from .base import Baseline, perceptron, reversed_gradient


def critic_loss(critic: nn.Module, source: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy of a logit for "source"."""
    return (F.softplus(-critic(source)).mean() + F.softplus(critic(target)).mean()) / 2


class Dann(Baseline):
    """Ganin et al. (2016): the critic's loss, reversed by tanh(5 · progress) for the encoder."""

    def make_head(self) -> nn.Module:
        return perceptron(self.width, 64, 64, 1)

    def shown(self, output: Output) -> Tensor:
        return output.features

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        strength = torch.as_tensor(5 * progress).tanh()
        both = (reversed_gradient(self.shown(each), strength) for each in (source, target))
        return critic_loss(self.head, *both)


class Cdan(Dann):
    """Long et al. (2018): the critic sees prediction ⊗ features; + 0.14 · the target's entropy."""

    def make_head(self) -> nn.Module:
        return perceptron(self.width * self.classes, 64, 64, 1)

    def shown(self, output: Output) -> Tensor:
        return (output.logits.softmax(1).detach()[..., None] * output.features[:, None]).flatten(1)

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        doubt = compute_entropy(target.logits.softmax(1)).mean()
        return super().gap(source, target, progress) + 0.14 * doubt


class Codats(Dann):
    """Wilson et al. (2020): DANN with their wide critic. The classifier stays linear."""

    def make_head(self) -> nn.Module:
        return perceptron(self.width, 500, 500, 1)


class Adda(Dann):
    """Tzeng et al. (2017): a trained encoder's copy learns to pass the target off as the source."""

    def __init__(self, member: Member, labels: Tensor, target: WindowLoader) -> None:
        super().__init__(member, labels, target)
        self.frozen = copy.deepcopy(member).eval()

    def gap(self, source: Output, target: Output, progress: float | Tensor) -> Tensor:
        fooling = F.softplus(-self.head.requires_grad_(False)(target.features)).mean()
        head = self.head.requires_grad_(True)
        return fooling + critic_loss(head, source.features, target.features.detach())

    def __call__(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            source = self.frozen(batch.samples)
        return self.gap(source, self.member(self.other(batch)), batch.progress)
