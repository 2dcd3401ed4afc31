"""How well a client's windows fit the vendor's class densities, in any class mix."""

import copy
from typing import Self

import torch
from torch import Tensor

from ..nn.fixed.members import FixedMembers
from ..nn.fixed.summary import WindowSummary
from ..nn.network import Network
from ..nn.preprocessing import Alignment
from .policy import Target

MOUNTED_ALIKE = "no other mounting of the sensor fits the data clearly better"
TOO_FEW = "there are too few windows to tell a shift from chance"

_MIN_WINDOWS = 8
_SAMPLE_VALUES = 2**17  # in the windows on which an alignment is searched for
_BATCH_VALUES = 2**19


class SensorFit:
    """Scores variants of a sample of the target windows. No class shares are assumed."""

    def __init__(self, network: Network, members: FixedMembers, target: Target) -> None:
        assert isinstance(members.summary, WindowSummary)
        self.network, self.summary, self.densities = network, members.summary, members.densities
        self.class_penalties = torch.where(target.allowed_classes, 0, torch.inf)
        self.class_penalties += torch.where(self.densities.is_fitted, 0, torch.inf)
        count = min(max(_SAMPLE_VALUES // target.windows.samples[0].size, 128), 256)
        self.rows = torch.arange(min(count, len(target.windows)), device=target.loader.store)
        samples = target.loader.take(self.rows)[0]  # the windows are in a random order
        self.samples = network.filter(samples) if network.filter else samples

    @classmethod
    def create(cls, network: Network, target: Target) -> Self | None:
        """Return None if the model has no densities for the classes that the data may hold."""
        members = network.fixed_members
        if members is None or not (members.densities.is_fitted & target.allowed_classes).any():
            return None
        return cls(network, members, target)

    def summarize(self, samples: Tensor) -> Tensor:
        return self.summary(self.network.standardization(samples))

    def summarize_aligned(self) -> Tensor:
        alignment = self.network.alignment
        return self.summarize(alignment(self.samples) if alignment else self.samples)

    def compute_distances(self, summaries: Tensor) -> Tensor:
        return self.densities.compute_distances(summaries) + self.class_penalties

    def compute_likelihoods(self, summaries: Tensor) -> Tensor:
        """Log-likelihoods, scaled so that a gain of 0.1 is a squared distance 10% shorter."""
        densities = self.densities.compute_log_densities(self.compute_distances(summaries))
        return densities.logsumexp(1) / self.densities.exponent

    def compute_misfit(self) -> float:
        distances = self.compute_distances(self.summarize_aligned())
        return float(self.densities.compute_misfits(distances).median())

    def is_one_group(self, threshold: float) -> bool:
        """Whether the windows spread under `threshold` times as far as one source class does.

        It is False if the user has declared a single class, which leaves nothing in doubt.
        """
        whitening = self.densities.whitening[self.class_penalties == 0]
        summaries = self.summarize_aligned()
        distances = (whitening @ (summaries - summaries.mean(0)).T).square().sum(1)
        spread = distances.median(1).values.min() / self.densities.typical_distance
        return len(whitening) > 1 and bool(spread < threshold)

    def score_matrices(self, matrices: Tensor, window_count: int | None = None) -> Tensor:
        """Return the mean likelihood with each map in place of the alignment's gain and matrix."""
        samples = self.samples[:window_count]
        if self.network.alignment:  # nearly the same before the map as after it
            samples = self.network.alignment.equalize(samples)
        scores = [
            self.compute_likelihoods(self.summarize((batch[:, None] @ samples).flatten(0, 1)))
            for batch in matrices.to(samples.device).split(1 + _BATCH_VALUES // samples.numel())
        ]
        return torch.cat(scores).view(len(matrices), -1).mean(1).cpu()

    def copy_alignment(self) -> Alignment:
        alignment = copy.deepcopy(self.network.alignment) or Alignment(self.network.config)
        return alignment.to(self.samples.device)

    def build_network(self, alignment: Alignment) -> Network:
        network = copy.deepcopy(self.network)
        network.set_alignment(alignment)
        return network


def prepare_search(network: Network, target: Target) -> SensorFit | str:
    """Return the fit to search on, or the reason why no alignment can be found."""
    if network.config.is_table:
        return "a feature table has no time axis to align"
    if len(target.windows) < _MIN_WINDOWS:
        return TOO_FEW
    return SensorFit.create(network, target) or "the model has no class densities to align to"
