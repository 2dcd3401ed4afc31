"""DoTra's networks, for windows of (channels, time) or (channels, height, width)."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

_LEAK = 0.05
_KINDS = {
    1: (nn.Conv1d, nn.ConvTranspose1d, nn.BatchNorm1d),
    2: (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d),
}


def _blocks(axes: int, widths: Sequence[int], way: str) -> list[nn.Module]:
    """Convolution, norm and leaky ReLU between each two widths: `down`, `up` or `level`."""
    plain, transposed, norm = _KINDS[axes]
    kind, sizes = transposed if way == "up" else plain, (3, 1, 1) if way == "level" else (4, 2, 1)
    return [
        layer
        for inputs, outputs in pairwise(widths)
        for layer in (kind(inputs, outputs, *sizes), norm(outputs), nn.LeakyReLU(_LEAK))
    ]


def _padded(samples: Tensor, multiple: int) -> Tensor:
    samples = F.pad(samples, [n for side in samples.shape[:1:-1] for n in (0, -side % multiple)])
    # Channels last is several times as fast. With one channel, only a copy marks it so.
    return samples.new_empty(samples.movedim(1, -1).shape).movedim(-1, 1).copy_(samples)


def _cropped(samples: Tensor, shape: Sequence[int]) -> Tensor:
    return samples[(slice(None), *map(slice, shape))]


class Encoder(nn.Module):
    """Halves a window until little is left, then maps that to `outputs` numbers."""

    def __init__(self, shape: Sequence[int], width: int, outputs: int) -> None:
        super().__init__()
        channels, *sides = shape
        depth = max(1, math.ceil(math.log2(max(sides) / (2 if len(sides) == 2 else 8))))
        self.multiple = 2**depth
        self.widths = [channels, *(width * 2 ** min(level, 3) for level in range(depth))]
        self.left = [self.widths[-1], *(math.ceil(side / self.multiple) for side in sides)]
        self.layers = nn.Sequential(
            *_blocks(len(sides), self.widths, "down"),
            nn.Flatten(),
            nn.Linear(math.prod(self.left), outputs),
        )

    def forward(self, samples: Tensor) -> Tensor:
        return self.layers(_padded(samples, self.multiple))


class Autoencoder(nn.Module):
    def __init__(self, shape: Sequence[int], width: int, code: int) -> None:
        super().__init__()
        self.shape, inward = shape, Encoder(shape, width, code)
        self.encode = nn.Sequential(inward, nn.BatchNorm1d(code, affine=False))
        self.spread = nn.Sequential(
            nn.Linear(code, size := math.prod(inward.left)),
            nn.BatchNorm1d(size),
            nn.ReLU(),
            nn.Unflatten(1, tuple(inward.left)),
        )
        self.outward = nn.Sequential(*_blocks(len(shape) - 1, inward.widths[::-1], "up")[:-2])

    def decode(self, codes: Tensor) -> Tensor:
        return _cropped(self.outward(_padded(self.spread(codes), 1)), self.shape)

    def forward(self, samples: Tensor) -> Tensor:
        return self.decode(self.encode(samples))


class Transformer(nn.Module):
    """Two convolutions down, two level and two up."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()
        axes, widths = len(shape) - 1, (shape[0], width, 2 * width)
        self.layers = nn.Sequential(
            *_blocks(axes, widths, "down"),
            *_blocks(axes, [2 * width] * 3, "level"),
            *_blocks(axes, widths[::-1], "up")[:-2],
        )

    def forward(self, samples: Tensor) -> Tensor:
        return _cropped(self.layers(_padded(samples, 4)), samples.shape[1:])


class Correction(Transformer):
    """Adds its output to its input, and starts as the identity."""

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__(shape, width)
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, samples: Tensor) -> Tensor:
        return samples + super().forward(samples)


def critic(shape: Sequence[int], width: int) -> nn.Module:
    """With no batch norm, which would hide any difference of gain between real and fake."""
    network = Encoder(shape, width, 1)
    norm = _KINDS[len(shape) - 1][2]
    network.layers = nn.Sequential(*(each for each in network.layers if not isinstance(each, norm)))
    return network


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(_LEAK), nn.Linear(hidden, outputs))


class CodeMap(nn.Module):
    """A matrix to start from, plus one hidden layer."""

    def __init__(self, start: Tensor, hidden: int) -> None:
        super().__init__()
        self.matrix = nn.Parameter(start.clone().contiguous())
        self.change = perceptron(len(start), hidden, len(start))

    def forward(self, codes: Tensor) -> Tensor:
        return codes @ self.matrix + self.change(codes)
