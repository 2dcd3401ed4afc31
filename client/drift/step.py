"""One step of drift between two snapshots, and the choice of a transformer for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...common.config.model_config import ModelConfig
from ...common.config.recipes import DotraSize
from ...common.data.windows import Labelled, Windows
from ...common.errors import InputError
from .images import ImageOperatorFamily
from .learned.training import train_correction, train_cyclegan, train_paper_dotra
from .operator import DriftTransform, OperatorFamily, Settings, evaluate_operator, find_drift
from .series import SeriesOperatorFamily
from .tables import TableOperatorFamily

_LEARNED: dict[
    str, tuple[str, Callable[[Windows, Windows, DotraSize, torch.device], DriftTransform]]
] = {
    "dotra": ("DoTra", train_correction),
    "dotra-paper": ("DoTra", train_paper_dotra),
    "cyclegan": ("a CycleGAN", train_cyclegan),
}
_FROM_SCRATCH = "dotra-paper", "cyclegan"
TRANSFORMERS = ("auto", "operator", *_LEARNED)

_TRAINING = 0.75  # of each snapshot; the rest judges a learned transformer
# Several steps of these parts are one step with larger settings, which interpolates only once.
_ADDITIVE_PARTS = {"affine", "turn", "gain", "filter", "speed"}
_USEFUL = 0.3  # of the change, which the operator must explain for DoTra to start from it
_NETWORK_WEIGHTS = 0.25, 0.5, 1.0
_FEWEST = 200  # windows, below which `auto` trains no networks


@dataclass(frozen=True)
class Step:
    verdict: str
    family: OperatorFamily
    settings: Settings  # of the operator
    transformer: str
    words: str
    explained: float
    network: DriftTransform | None = None  # that runs after the operator
    network_weight: float = 1.0

    def scale(self, amount: float) -> DriftTransform:
        """Return the transform of `amount` steps, which may be a fraction."""
        is_additive = self.settings.keys() <= _ADDITIVE_PARTS and not self.network
        count = 1 if is_additive else max(1, math.ceil(amount - 0.25))
        settings = {part: value * amount / count for part, value in self.settings.items()}

        def transform(samples: Tensor) -> Tensor:
            for _ in range(count):
                if settings:
                    samples = torch.cat(
                        [self.family.apply(settings, s) for s in samples.split(512)]
                    )
                if self.network:
                    samples = samples.lerp(
                        self.network(samples), self.network_weight * amount / count
                    )
            return samples

        return transform

    def apply(self, data: Labelled, amount: float = 1) -> Labelled:
        moved = self.scale(amount)(torch.from_numpy(data.windows.samples))
        return replace(data, windows=Windows(moved.numpy()))


def check_transformer(name: str, config: ModelConfig | None = None) -> None:
    if name not in TRANSFORMERS:
        raise InputError(f"There is no transformer {name!r}", f"Use {', '.join(TRANSFORMERS)}")
    if config and config.is_table and name in _LEARNED:
        raise InputError(
            f"The transformer {name!r} convolves over time or pixels, and a feature table has "
            "neither",
            "Use auto or operator",
        )


def learn_step(
    config: ModelConfig,
    old: Labelled,
    new: Windows,
    transformer: str,
    size: DotraSize,
    device: torch.device,
    slack: float = 1,
) -> Step:
    """Both snapshots must be shuffled. The labels only tell a new class mix from drift."""
    family = _family(config, old, new)
    found = find_drift(family, search=transformer not in _FROM_SCRATCH, slack=slack)
    words = ", and ".join(family.describe(found.settings))
    step = Step(found.verdict, family, found.settings, "operator", words, found.explained)
    few = transformer == "auto" and min(len(old.targets), len(new)) < _FEWEST
    is_settled = found.verdict in ("steady", "class mix") or (
        found.verdict == "drift" and transformer == "auto"
    )
    if is_settled or transformer == "operator" or few or config.is_table:
        return step
    name = "dotra" if transformer == "auto" else transformer
    title, train = _LEARNED[name]
    (old_rows, old_held), (new_rows, new_held) = (
        np.split(np.arange(count), [round(_TRAINING * count)])
        for count in (len(old.targets), len(new))
    )
    start = step if found.explained > _USEFUL else replace(step, settings={})
    network = train(start.apply(old.take(old_rows)).windows, new.take(new_rows), size, device)
    held = _family(config, old.take(old_held), new.take(new_held))
    # A network's errors add up with each step, so it corrects the operator only as far as it helps.
    weights = _NETWORK_WEIGHTS if start.settings else [1.0]
    trials = [replace(start, network=network, network_weight=weight) for weight in weights]
    scores = [evaluate_operator(held, trial.scale(1)) for trial in trials]
    (share, fits), best = max(zip(scores, trials, strict=True), key=lambda pair: pair[0][0])
    if transformer == "auto" and not (fits and share > evaluate_operator(held, step.scale(1))[0]):
        return step
    learned = f"changes as {title} has learned" + ", which is a poor fit" * (not fits)
    words = ", and ".join(filter(None, [words * bool(start.settings), learned]))
    return replace(best, verdict="drift", transformer=name, words=words, explained=share)


def _family(config: ModelConfig, old: Labelled, new: Windows) -> OperatorFamily:
    before, codes, after = map(torch.from_numpy, (old.windows.samples, old.targets, new.samples))
    if config.image_height:
        return ImageOperatorFamily(before, codes, after)
    if config.is_table:
        return TableOperatorFamily(before, codes, after)
    return SeriesOperatorFamily(before, codes, after, config)
