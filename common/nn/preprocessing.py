"""What a model does to a window before it standardises it: the vendor's filter, and alignment."""

import math

import torch
from torch import Tensor, nn

from ..config.model_config import ModelConfig

_ORDER = 4  # of a Butterworth filter that runs forward and backward
_NOTCH_HALF_WIDTH = 1.0  # Hz


def compute_fft_size(length: int) -> int:
    """A power of two with room for padding. ONNX Runtime is less exact at other sizes."""
    return 1 << (3 * length // 2 - 1).bit_length()


def apply_response(samples: Tensor, response: Tensor, source_bins: Tensor | None = None) -> Tensor:
    """Multiply the spectrum of the mirrored windows by `response`, which is (..., bins)."""
    length = samples.shape[2]
    size = compute_fft_size(length)
    padding = (size - length) // 2
    time = (torch.arange(size, device=samples.device) + 2 * length - padding) % (2 * length)
    spectrum = torch.view_as_real(torch.fft.rfft(samples[..., time.minimum(2 * length - 1 - time)]))
    if source_bins is not None:
        spectrum = spectrum[:, :, source_bins]
    filtered = torch.fft.irfft(torch.view_as_complex(spectrum * response[..., None]), size)
    return filtered[..., padding : padding + length]


class Filter(nn.Module):
    """A zero-phase band-pass and notch on each window alone. It has no tensors."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        assert config.sample_rate
        self.band, self.notch, self.rate = config.band, config.notch, config.sample_rate

    def forward(self, samples: Tensor) -> Tensor:
        bin_count = compute_fft_size(samples.shape[2]) // 2 + 1
        frequencies = torch.linspace(0, self.rate / 2, bin_count, device=samples.device)
        mean, response = samples.mean(2, keepdim=True), torch.ones_like(frequencies)
        centred = samples - mean
        if self.notch:
            centred = self._subtract_sinusoid(centred, self.notch)
            distances = (frequencies - self.notch) / _NOTCH_HALF_WIDTH
            response = response - _compute_low_pass(distances)
        low, high = self.band or (0, math.inf)
        response = response * _compute_low_pass(frequencies / high)
        if low:
            return apply_response(centred, response * (1 - _compute_low_pass(frequencies / low)))
        return apply_response(centred, response) + mean

    def _subtract_sinusoid(self, centred: Tensor, frequency: float) -> Tensor:
        """By least squares, since mirroring a tone would leave transients at the window's ends."""
        steps = torch.arange(centred.shape[2], device=centred.device) - (centred.shape[2] - 1) / 2
        phases = steps * (2 * math.pi * frequency / self.rate)
        basis = torch.stack([phases.sin(), phases.cos()])  # orthogonal, being odd and even
        basis = basis * (basis.square().sum(1, keepdim=True) + 1e-6).rsqrt()
        return centred - centred @ basis.T @ basis


def _compute_low_pass(ratios: Tensor) -> Tensor:
    return 1 / (1 + ratios.abs().clamp_max(1e3) ** (2 * _ORDER))


class Alignment(nn.Module):
    """Maps a client's sensor onto the vendor's. Each part starts as the identity."""

    matrix: Tensor  # orthogonal: a rotation, a reflection or a shift of the channels
    gain: Tensor
    response: Tensor  # (channels, bins); it leaves each window's mean as it is
    source_bins: Tensor  # a bin that the client's recorder lacks is copied from a lower one

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channel_count = len(config.channels)
        bin_count = compute_fft_size(config.window_length) // 2 + 1
        self.register_buffer("matrix", torch.eye(channel_count))
        self.register_buffer("gain", torch.ones(1))
        self.register_buffer("response", torch.ones(channel_count, bin_count))
        self.register_buffer("source_bins", torch.arange(bin_count))

    def forward(self, samples: Tensor) -> Tensor:
        return self.equalize(self.gain * self.matrix @ samples)

    def equalize(self, samples: Tensor) -> Tensor:
        mean = samples.mean(2, keepdim=True)
        return mean + apply_response(samples - mean, self.response, self.source_bins)
