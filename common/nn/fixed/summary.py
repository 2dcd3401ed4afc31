"""A short vector of physical statistics for each window. It has no weights."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ...config.model_config import is_table_shape
from ..feature_extractors import FeatureVector

_MAX_FRAME = 512  # steps in one spectrum
_MAX_CORRELATED = 20  # channels, past which correlations are left out
_MAX_BAND_FEATURES = 256
_FLOOR = 1e-5  # of a power, in standardised units


class WindowSummary(nn.Module):
    """Log band powers, then each channel's mean, skewness and kurtosis, then the correlations."""

    def __init__(self, channel_count: int, length: int) -> None:
        super().__init__()
        self.channel_count, self.frame = channel_count, min(length, _MAX_FRAME)
        self.fft_size = 1 << (self.frame - 1).bit_length()
        bin_count = self.fft_size // 2
        max_count = max(min(length // 16, _MAX_BAND_FEATURES // channel_count, 96), 4)
        # Bands widen with frequency. The constant bin belongs to none.
        positions = np.sqrt(np.arange(bin_count) / bin_count) * max_count
        self.band_of_bin = np.unique(positions.astype(int), return_inverse=True)[1]
        membership = np.eye(self.band_of_bin[-1] + 1, dtype="f4")[self.band_of_bin]
        self.band_count = membership.shape[1]
        pairs = np.triu_indices(channel_count if channel_count <= _MAX_CORRELATED else 1, 1)
        self.width = channel_count * (self.band_count + 3) + len(pairs[0])
        constants = {
            "taper": np.sqrt(np.hanning(self.frame + 2)[1:-1] / self.frame, dtype="f4"),
            "bands": np.pad(membership / membership.sum(0), ((1, 0), (0, 0))).repeat(2, 0),
            "pairs": pairs[0] * channel_count + pairs[1],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    taper: Tensor
    bands: Tensor  # (real and imaginary part of each bin, bands)
    pairs: Tensor  # indices into a flattened correlation matrix

    def forward(self, samples: Tensor) -> Tensor:
        mean = samples.mean(2, keepdim=True)
        centred = samples - mean
        frames = centred.unfold(2, self.frame, self.frame // 2) * self.taper
        spectrum = torch.view_as_real(torch.fft.rfft(frames, self.fft_size)).flatten(3)
        powers = (spectrum.square().mean(2) @ self.bands + _FLOOR / 100).log()
        scaled = centred * (centred.square().mean(2, keepdim=True) + _FLOOR).rsqrt()
        squares = scaled.square()
        skewness, kurtosis = (squares * scaled).mean(2), squares.square().mean(2)
        parts = [powers.flatten(1), mean[..., 0], skewness.asinh(), (kurtosis + 1e-2).log()]
        if len(self.pairs):
            parts.append((scaled @ scaled.mT).flatten(1)[:, self.pairs] / samples.shape[2])
        return torch.cat(parts, 1)

    def get_band_powers(self, summaries: Tensor) -> Tensor:
        """Return a view of the log powers, as (..., channels, bands)."""
        shape = self.channel_count, self.band_count
        return summaries[..., : shape[0] * shape[1]].unflatten(-1, shape)

    def find_bands(self, frequencies: Tensor) -> Tensor:
        """Return the band of each frequency, which is a share of the Nyquist frequency."""
        bins = (frequencies * len(self.band_of_bin)).round().long().clamp_min(1) - 1
        return torch.from_numpy(self.band_of_bin).to(bins.device)[bins]


def create_summary(window_shape: Sequence[int]) -> WindowSummary | FeatureVector:
    """The row of a feature table is its own summary."""
    if is_table_shape(window_shape):
        return FeatureVector(window_shape[0])
    return WindowSummary(*window_shape)
