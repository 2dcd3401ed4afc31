"""Drift in a feature table: a gain and an offset for each feature."""

import math

import torch
from torch import Tensor

from .energy_distance import EnergyDistanceFamily
from .operator import Settings

_ROWS = 600  # from each snapshot


class TableOperatorFamily(EnergyDistanceFamily):
    """Misfit is the energy distance between rows, in units of the old snapshot's spread."""

    def __init__(self, old: Tensor, labels: Tensor, new: Tensor) -> None:
        self.samples = old[:_ROWS]
        std, self.centre = torch.std_mean(self.samples, 0)
        self.unit = torch.where(std > 0, std, new.std(0)).clamp_min(1e-12)
        super().__init__(labels[:_ROWS], self._compress(new[:_ROWS]))

    def start_from(self, samples: Tensor) -> None:
        self.samples = samples

    def starts(self) -> dict[str, list[Tensor]]:
        sizes = {"gain": 1, "offset": len(self.unit), "gains": len(self.unit)}
        return {part: [torch.full((size, 1), 1e-3)] for part, size in sizes.items()}

    def compute_points(self, settings: Settings) -> Tensor:
        return self._compress(self.apply(settings, self.samples))

    def apply(self, settings: Settings, samples: Tensor) -> Tensor:
        zero = torch.zeros(1)
        gain = (settings.get("gain", zero) + settings.get("gains", zero)).exp()
        return gain * samples + settings.get("offset", zero) * self.unit

    def describe(self, settings: Settings) -> list[str]:
        words = {"offset": "shifts its offsets", "gains": "changes its features' gains"}
        if "gain" in settings:
            words["gain"] = f"changes its gain by {math.expm1(settings['gain']):+.0%}"
        return [words[part] for part in settings]

    def _compress(self, samples: Tensor) -> Tensor:
        """Scale the features, and keep outliers from dominating the distances."""
        return ((samples - self.centre) / self.unit).flatten(1).asinh() / len(self.unit) ** 0.5
