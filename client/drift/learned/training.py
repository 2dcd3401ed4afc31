"""Fitting a learned transformer to two unlabelled snapshots."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ....common.config.recipes import DotraSize
from ....common.config.schedule import Schedule
from ....common.data.loader import WindowLoader
from ....common.data.windows import Windows
from ....common.nn.standardization import Standardization
from ....common.training.loop import Learner, fit
from ....common.training.optimiser import create_adam
from ..operator import DriftTransform
from .layers import Autoencoder, CodeMap, Correction, Transformer, critic, perceptron
from .matching import match_nearest_points
from .objectives import CycleGan, NetworkObjective, Regression, Unpaired

_CODE = 32
_PAIRED = 2000
_JUDGED = 500  # windows by which restarts are compared


@dataclass(frozen=True)
class Sizes:
    width: int  # of the first convolution
    hidden: tuple[int, int]  # of the maps and critics between codes
    restarts: int
    autoencoder: Schedule
    codes: Schedule
    transformer: Schedule
    cyclegan: Schedule


def _steps(count: int, rate: float, batch: int, momentum: float = 0.9) -> Schedule:
    return Schedule(count, "steps", rate, "one-cycle", batch, 0.0, momentum=momentum)


def _epochs(count: int, rate: float, momentum: float = 0.9) -> Schedule:
    return Schedule(count, "epochs", rate, "none", 64, 1e-5, momentum=momentum)


def compute_sizes(windows: Windows, size: DotraSize) -> Sizes:
    """`paper` is the authors' setting. `compact` takes a few minutes on a CPU for any data."""
    if size == "paper":
        gan = _epochs(96, 1e-4, 0.5)
        return Sizes(64, (1024, 4096), 12, _epochs(72, 1e-3), gan, _epochs(36, 1e-3), gan)
    _, *sides = windows.window_shape
    load = max(1.0, math.prod(sides) / (1024 if len(sides) == 2 else 256))
    batch = max(4, round(32 / load))
    scale = min(1.0, 32 / load / batch)
    counts = [max(100, round(count * scale)) for count in (2000, 2500, 1000)]
    return Sizes(
        16,
        (256, 256),
        4,
        _steps(counts[0], 4e-3, batch),
        _steps(2000, 1e-3, 128, 0.5),
        _steps(counts[1], 6e-3, batch),
        _steps(counts[2], 1e-3, max(4, batch // 2), 0.5),
    )


def train_paper_dotra(
    old: Windows, new: Windows, size: DotraSize, device: torch.device
) -> DriftTransform:
    """An autoencoder for each snapshot, a CycleGAN between their codes, and so pairs to learn."""
    sizes = compute_sizes(old, size)
    standardization, before, after = _feeds(old, new, device)
    _, pairs = _generate_pairs(before, after, old.window_shape, sizes)
    network = Transformer(old.window_shape, sizes.width).to(device)
    _train([Regression(network, pairs)], before, sizes.transformer)
    return _create_transform(network, standardization, old, new, device)


def train_correction(
    old: Windows, new: Windows, size: DotraSize, device: torch.device
) -> DriftTransform:
    """As the paper's, but the network learns only what the pairs change, and starts at no change.

    Subtracting the first autoencoder's output cancels the blur that both decoders add.
    """
    sizes = compute_sizes(old, size)
    if size == "compact":
        shorter = {
            name: replace(schedule, length=max(100, schedule.length // 3))
            for name, schedule in vars(sizes).items()
            if isinstance(schedule, Schedule)
        }
        sizes = replace(sizes, restarts=2, **shorter)
    standardization, before, after = _feeds(old, new, device)
    autoencoder, pairs = _generate_pairs(before, after, old.window_shape, sizes)
    (errors,) = before.map(lambda samples: [samples - autoencoder(samples)])
    targets = Windows((errors + _first(pairs, len(pairs))).cpu().numpy())
    network = Correction(old.window_shape, sizes.width).to(device)
    _train([Regression(network, WindowLoader(targets, device))], before, sizes.transformer)
    return _create_transform(network, standardization, old, new, device)


def _generate_pairs(
    before: WindowLoader, after: WindowLoader, shape: Sequence[int], sizes: Sizes
) -> tuple[Autoencoder, WindowLoader]:
    """Return the old snapshot's autoencoder, and a counterpart for each of its windows."""
    device = before.device
    first = Autoencoder(shape, sizes.width, _CODE).to(device)
    _train([Regression(first, before)], before, sizes.autoencoder)
    # A shared start keeps like classes near each other in both codes, so fewer get swapped.
    second = copy.deepcopy(first)
    _train([Regression(second, after)], after, sizes.autoencoder)
    codes, goals = _mapped(before, first.encode), _mapped(after, second.encode)

    def create_gan(restart: int) -> CycleGan:
        start = _rough_map(before, after, codes, goals) if restart % 2 else torch.eye(_CODE)
        maps = [CodeMap(each, sizes.hidden[0]) for each in (start, start.T)]
        return CycleGan(maps, lambda: perceptron(_CODE, sizes.hidden[1], 1)).to(device)

    def generate_pairs(gan: CycleGan) -> WindowLoader:
        return _mapped(codes, lambda each: second.decode(gan(each)))

    gans = [create_gan(restart) for restart in range(sizes.restarts)]
    _train([Unpaired(gan, goals) for gan in gans], codes, sizes.codes)
    return first, max(
        map(generate_pairs, gans), key=lambda each: compute_distance_correlation(before, each)
    )


def train_cyclegan(
    old: Windows, new: Windows, size: DotraSize, device: torch.device
) -> DriftTransform:
    """The same transformer, trained as a CycleGAN on the samples themselves."""
    sizes, shape = compute_sizes(old, size), old.window_shape
    standardization, before, after = _feeds(old, new, device)
    gan = CycleGan(
        [Transformer(shape, sizes.width) for _ in range(2)], lambda: critic(shape, sizes.width)
    )
    _train([Unpaired(gan.to(device), after)], before, sizes.cyclegan)
    return _create_transform(gan, standardization, old, new, device)


def compute_distance_correlation(windows: WindowLoader, pairs: WindowLoader) -> float:
    """How well the pairs keep the distances between windows. Swapped classes would not."""
    both = [torch.pdist(_first(each, _JUDGED).flatten(1)) for each in (windows, pairs)]
    return float(torch.stack(both).corrcoef()[0, 1])


def _rough_map(
    before: WindowLoader, after: WindowLoader, codes: WindowLoader, goals: WindowLoader
) -> Tensor:
    """The rotation of the codes that suits a rough pairing, as a start for a large drift."""
    old, new, one, other = (_first(each, _PAIRED) for each in (before, after, codes, goals))
    left, _, right = torch.linalg.svd(one.T @ other[match_nearest_points(old, new)])
    return left @ right


def _first(loader: WindowLoader, count: int) -> Tensor:
    return loader.take(torch.arange(min(len(loader), count), device=loader.store))[0]


def _feeds(
    old: Windows, new: Windows, device: torch.device
) -> tuple[Standardization, WindowLoader, WindowLoader]:
    standardization = Standardization(old.window_shape[0]).to(device)
    standardization.fit(old)
    return (
        standardization,
        WindowLoader(old, device, standardization),
        WindowLoader(new, device, standardization),
    )


def _train(
    objectives: Sequence[NetworkObjective], loader: WindowLoader, schedule: Schedule
) -> None:
    learners = [
        Learner(each, create_adam(schedule, (each.network.train().parameters(), schedule.rate)))
        for each in objectives
    ]
    fit(learners, loader, schedule, title="Learning the drift")
    for each in objectives:
        each.network.eval()


def _mapped(loader: WindowLoader, function: Callable[[Tensor], Tensor]) -> WindowLoader:
    return WindowLoader(
        Windows(loader.map(lambda each: [function(each)])[0].cpu().numpy()), loader.device
    )


def _create_transform(
    network: nn.Module,
    standardization: Standardization,
    old: Windows,
    new: Windows,
    device: torch.device,
) -> DriftTransform:
    def transform(samples: Tensor) -> Tensor:
        loader = WindowLoader(Windows(samples.numpy()), device, standardization)
        moved = loader.map(lambda each: [standardization.invert(network(each))])[0].cpu()
        if moved.dim() == 3:
            return moved
        # Pixels keep to their range, as the paper's tanh makes them.
        return moved.clamp(*(float(f([f(old.samples), f(new.samples)])) for f in (np.min, np.max)))

    return transform
