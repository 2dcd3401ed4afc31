"""What a source-free method is."""

import torch
from torch import Tensor

from ...config.recipes import TargetSettings
from ...data.loader import WindowLoader
from ...nn.member import Member, Output
from ...training.objective import Batch, Objective


class Method(Objective):
    """A loss on a member's output for unlabelled windows. A new method defines `loss` alone."""

    def __init__(self, member: Member, settings: TargetSettings) -> None:
        self.member = member
        self.settings = settings

    def loss(self, output: Output, batch: Batch) -> Tensor:
        raise NotImplementedError

    def __call__(self, batch: Batch) -> Tensor:
        return self.loss(self.member(batch.samples), batch)

    def survey(self, loader: WindowLoader) -> Output:
        """The output for every window, without dropout and without touching the norm layers."""
        self.member.encoder.eval()
        output = Output(*loader.map(self.member))
        self.member.encoder.train()
        return output


def compute_entropy(probabilities: Tensor) -> Tensor:
    """In nats, along the last axis."""
    return -torch.sum(probabilities * probabilities.clamp_min(1e-12).log(), -1)
