"""A class-conditional generator: for each class, a mixture of low-rank Gaussians.

An image's code is its pixels, and a table row's is its features. A series' code is its channels'
means and log band powers, and its phases are drawn afresh. The weights are statistics of groups of
source windows.
"""

import math

import torch
from torch import Tensor, nn

from ..config.model_config import ModelConfig, is_table_shape

_BANDS = 128


class Generator(nn.Module):
    shares: Tensor  # (classes, components)
    means: Tensor  # (classes, components, code)
    factors: Tensor  # (classes, components, rank, code)
    coupling: Tensor  # (classes, channels, channels): mixes a series' noise

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        assert config.generator
        components, rank = config.generator
        self.shape, classes = config.window_shape, config.source_class_count
        self.is_series, channels = _is_series(self.shape), self.shape[0]
        size = compute_code_size(self.shape)
        self.register_buffer("shares", torch.zeros(classes, components))
        self.register_buffer("means", torch.zeros(classes, components, size))
        self.register_buffer("factors", torch.zeros(classes, components, rank, size))
        if self.is_series:
            self.register_buffer("coupling", torch.zeros(classes, channels, channels))

    def encode(self, samples: Tensor) -> Tensor:
        """The codes of scaled windows."""
        if not self.is_series:
            return samples.flatten(1)
        power = _compute_band_power(torch.fft.rfft(samples, norm="forward")[..., 1:])
        # Weighted so that a mean counts about as much as a whole spectrum.
        levels = (power + 1e-10).log() / (4 * power.shape[2] ** 0.5)
        return torch.cat([samples.mean(2, keepdim=True), levels], 2).flatten(1)

    def decode(self, codes: Tensor, label: int) -> Tensor:
        if not self.is_series:
            return codes.view(-1, *self.shape)
        codes = codes.view(len(codes), self.shape[0], -1)
        noise = self.coupling[label] @ torch.randn(len(codes), *self.shape)
        spectrum = torch.fft.rfft(noise)[..., 1:]
        target_power = (codes[..., 1:] * 4 * (codes.shape[2] - 1) ** 0.5).exp()
        gain = (target_power / _compute_band_power(spectrum).clamp_min(1e-20)).sqrt()
        spectrum = torch.cat(
            [codes[..., :1], spectrum * gain[..., _compute_band_indices(spectrum.shape[2])]], 2
        )
        return torch.fft.irfft(spectrum, self.shape[1], norm="forward")

    def forward(self, labels: Tensor) -> Tensor:
        """A scaled window for each class number, on the CPU."""
        samples = torch.zeros(len(labels), *self.shape)
        parts = self.shares[labels].multinomial(1)[:, 0]
        for label, part in torch.stack([labels, parts], 1).unique(dim=0).tolist():
            rows, factors = (labels == label) & (parts == part), self.factors[label, part]
            codes = self.means[label, part] + torch.randn(int(rows.sum()), len(factors)) @ factors
            samples[rows] = self.decode(codes, label)
        return samples


def compute_code_size(shape: tuple[int, ...]) -> int:
    return shape[0] * (1 + min(shape[1] // 2, _BANDS)) if _is_series(shape) else math.prod(shape)


def _is_series(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and not is_table_shape(shape)


def _compute_band_indices(frequencies: int) -> Tensor:
    return torch.arange(frequencies) * min(frequencies, _BANDS) // frequencies


def _compute_band_power(spectrum: Tensor) -> Tensor:
    bands = _compute_band_indices(spectrum.shape[2])
    counts = bands.bincount()
    total = torch.zeros(*spectrum.shape[:2], len(counts))
    return total.index_add(2, bands, spectrum.abs().square()) / counts
