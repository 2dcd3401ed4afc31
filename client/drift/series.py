"""Drift in time series: a turn, a channel mix, gains, offsets, a filter and a change of speed."""

import math

import torch
from torch import Tensor

from ...common.config.model_config import ModelConfig
from ...common.training.augmentation import compute_rotation_matrices
from .energy_distance import EnergyDistanceFamily
from .operator import Settings

_WINDOWS = 300  # from each snapshot
_KNOTS = 6
_MIXED = 16  # the most channels whose every pair is compared


class SeriesOperatorFamily(EnergyDistanceFamily):
    """Misfit is the energy distance between windows' means, band powers and correlations."""

    def __init__(self, old: Tensor, labels: Tensor, new: Tensor, config: ModelConfig) -> None:
        old, labels, new = old[:_WINDOWS], labels[:_WINDOWS], new[:_WINDOWS]
        self.config = config
        self.vectors = torch.tensor(config.vectors, dtype=torch.long)
        self.unit = old.transpose(0, 1).flatten(1).std(1).clamp_min(1e-12)
        self.start_from(old)
        super().__init__(labels, self._features({}, *self._parts(new)))

    def start_from(self, samples: Tensor) -> None:
        self.samples, self.old = samples, self._parts(samples)

    def starts(self) -> dict[str, list[Tensor]]:
        channels = len(self.unit)
        sizes = {"gain": 1, "offset": channels, "filter": _KNOTS, "speed": 1}
        sizes |= {"gains": channels} if channels > 1 else {}
        sizes |= {"turn": 3} if len(self.vectors) else {}
        sizes |= {"mix": channels**2} if 1 < channels <= _MIXED else {}
        return {part: [torch.full((size,), 1e-3)] for part, size in sizes.items()}

    def compute_points(self, settings: Settings) -> Tensor:
        return self._features(settings, *self.old)

    def apply(self, settings: Settings, samples: Tensor) -> Tensor:
        length = samples.shape[2]
        if "filter" in settings or "speed" in settings:
            # Mirrored, so that a window's ends meet smoothly and a faster one has more to show.
            spectrum = torch.fft.rfft(torch.cat([samples, samples.flip(2)], 2))
            fine = round(2 * length / math.exp(float(settings.get("speed", 0))))
            spectrum = spectrum * _response(settings, length + 1)
            looped = torch.fft.irfft(spectrum, fine) * (fine / (2 * length))
            samples = looped[..., torch.arange(length) % fine]
        return self._matrix(settings) @ samples + self._offset(settings)[:, None]

    def describe(self, settings: Settings) -> list[str]:
        words = {"mix": "mixes its channels", "offset": "shifts its offsets"}
        words["gains"] = "changes its channels' gains"
        if "turn" in settings:
            words["turn"] = f"turns {math.degrees(settings['turn'].norm()):.0f}°"
        for part in {"gain", "speed"} & set(settings):
            words[part] = f"changes its {part} by {math.expm1(settings[part]):+.0%}"
        if "filter" in settings:
            decibels = 20 * _response(settings, 3)[1].log10()
            rate = self.config.sample_rate
            where = f"{rate / 4:g} Hz" if rate else "a quarter of the sample rate"
            words["filter"] = f"is filtered by {decibels:+.1f} dB at {where}"
        return [words[part] for part in settings]

    def _matrix(self, settings: Settings) -> Tensor:
        matrix = torch.eye(len(self.unit))
        if "turn" in settings:
            rows, columns = self.vectors[:, :, None], self.vectors[:, None]
            matrix = matrix.index_put(
                (rows, columns), compute_rotation_matrices(settings["turn"][None])
            )
        if "mix" in settings:
            matrix = matrix + settings["mix"].view_as(matrix) * self.unit[:, None] / self.unit / 2
        gain = sum(
            (settings[part] for part in ("gain", "gains") if part in settings), torch.zeros(1)
        )
        return gain.exp()[:, None] * matrix

    def _offset(self, settings: Settings) -> Tensor:
        return settings.get("offset", 0) * self.unit

    def _parts(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Each window's mean, and its spectrum as (windows, channels, frequencies × 2)."""
        mean, length = samples.mean(2), samples.shape[2]
        spectrum = torch.fft.rfft((samples - mean[..., None]) * torch.hann_window(length))
        return mean, torch.view_as_real(spectrum / length**0.5).flatten(2)

    def _features(self, settings: Settings, mean: Tensor, spectrum: Tensor) -> Tensor:
        matrix, count = self._matrix(settings), spectrum.shape[2] // 2
        mean = (mean @ matrix.T + self._offset(settings)) / self.unit
        response = _response(settings, count).repeat_interleave(2)
        spectrum = (matrix / self.unit[:, None]) @ spectrum * response
        bands = min(max(count // 32, 6), 32)
        position = (
            torch.linspace(1e-6, 1, count) * settings.get("speed", torch.zeros(1)).exp()
        ).sqrt()
        inside = (1 - (position[:, None] * (bands + 1) - torch.arange(1, bands + 1)).abs()).relu()
        inside = (inside / inside.sum(0).clamp_min(1e-3)).repeat_interleave(2, 0)
        power = (spectrum.square() @ inside + 1e-5).log().flatten(1)
        features = [2 * mean / len(matrix) ** 0.5, power / power.shape[1] ** 0.5 / 2]
        if 1 < len(matrix) <= _MIXED:
            products = spectrum @ spectrum.mT
            size = (products.diagonal(0, 1, 2) + 1e-2 * count).rsqrt()
            features.append(
                (products * size[:, None] * size[..., None]).flatten(1) * 2 / len(matrix)
            )
        return torch.cat(features, 1)


def _response(settings: Settings, count: int) -> Tensor:
    """The filter's gain from 0 to half the sample rate. It leaves a constant as it is."""
    if "filter" not in settings:
        return torch.ones(count)
    position = torch.linspace(0, 1, count).sqrt()[:, None] * _KNOTS - torch.arange(_KNOTS)
    return (2 * position.clamp(0, 1) @ settings["filter"]).exp()
