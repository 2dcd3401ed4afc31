"""The three fixed members, and the weights with which all members of a model vote."""

from collections.abc import Sequence, Sized

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...config.model_config import ModelConfig, is_table_shape
from .classifiers import LinearDiscriminant, StudentMixture
from .random_kernels import RandomKernels
from .random_projections import RandomProjections
from .summary import create_summary

MEMBER_NAMES = "network", "random kernels", "linear summary", "class densities"
_MAX_CHANNELS = 128
_MAX_DENSITY_VALUES = 2**24
_FLOOR = 0.02  # added to each probability, so that no member can veto a class


def supports_fixed_members(window_shape: Sequence[int], classes: Sized) -> bool:
    """Whether the windows are not images, and their class densities stay under 64 MB."""
    is_too_wide = window_shape[0] > _MAX_CHANNELS and not is_table_shape(window_shape)
    if len(window_shape) > 2 or is_too_wide:
        return False
    return len(classes) * create_summary(window_shape).width ** 2 <= _MAX_DENSITY_VALUES


class FixedMembers(nn.Module):
    """Takes standardised windows."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        class_count = config.source_class_count
        self.kernels = (
            RandomProjections(len(config.channels))
            if config.is_table
            else RandomKernels(*config.window_shape)
        )
        self.summary = create_summary(config.window_shape)
        self.kernel_classifier = LinearDiscriminant(self.kernels.width, class_count, ridge=0.6)
        self.summary_classifier = LinearDiscriminant(self.summary.width, class_count, ridge=0.3)
        self.densities = StudentMixture(self.summary.width, class_count)

    def forward(self, samples: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Return two blocks of features, logits as (members, batch, classes), and misfits."""
        kernels, summary = self.kernels(samples), self.summary(samples)
        distances = self.densities.compute_distances(summary)
        logits = [
            self.kernel_classifier(kernels),
            self.summary_classifier(summary),
            self.densities(distances),
        ]
        features = [kernels / self.kernel_classifier.std, summary / self.summary_classifier.std]
        return features, torch.stack(logits), self.densities.compute_misfits(distances)


class Voting(nn.Module):
    """A weighted geometric mean of the members' probabilities. The networks count as one member."""

    weights: Tensor  # (members, classes), in the order of MEMBER_NAMES
    bias: Tensor  # added to each member's logits
    temperature: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(len(MEMBER_NAMES), class_count))
        self.register_buffer("bias", torch.zeros(class_count))
        self.register_buffer("temperature", torch.ones(1))
        self.select_network()

    def forward(self, network_logits: Tensor, fixed_logits: Tensor) -> Tensor:
        """Return log-probabilities, before the temperature."""
        networks = (network_logits + self.bias).softmax(2).mean(0, keepdim=True)
        probabilities = torch.cat([networks, (fixed_logits + self.bias).softmax(2)])
        weights = F.normalize(self.weights, p=1, dim=0)[:, None]
        return (weights * (probabilities + _FLOOR).log()).sum(0).log_softmax(1)

    def select_network(self) -> None:
        """Give the networks the whole vote."""
        self.weights.zero_()[0] = 1
        self.bias.zero_()
        self.temperature.fill_(1)
