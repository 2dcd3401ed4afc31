"""Recipes: every size and setting of both stages, worked out from the shape of the data."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter

from ..errors import InputError
from .model_config import Architecture, is_table_shape
from .schedule import Schedule
from .schema import Name, RecipeName, translate_validation_errors

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Ratio = Annotated[float, Field(gt=0, lt=1)]
DotraSize = Literal["compact", "paper"]

BLOCKS = 8  # of equal length, into which masking divides a window


@dataclass(frozen=True)
class Augmentation:
    """How the vendor varies each window. Amounts are standard deviations unless marked."""

    crop: Annotated[float, Field(ge=0.5, le=1)] = 0.75  # the share of the window that is shown
    stretch: Amount = 0.0  # the largest change in log speed
    gain: Amount = 0.2  # of log amplitude
    colour: Amount = 0.0  # of a random filter's log gain
    tilt: Amount = 7.0  # degrees about each axis of a vector
    tumble: Share = 0.35  # the share of moving windows that turn by 60° instead


@dataclass(frozen=True)
class SourceSettings:
    architecture: Architecture
    schedule: Schedule
    imputer: Schedule | Amount  # its own schedule after the encoder, or its rate beside it
    augmentation: Augmentation | None = None
    balanced: bool = False  # whether each class is drawn equally often
    label_smoothing: Share = 0.1
    mask_ratio: Ratio = 1 / BLOCKS
    perturbation: Amount = 0.0  # of classes with few recordings, against membership inference


@dataclass(frozen=True)
class Weights:
    """The weight of each of SHOT's terms."""

    entropy: Amount
    diversity: Amount
    pseudo_labels: Amount


@dataclass(frozen=True)
class TargetSettings:
    schedule: Schedule
    shot: Weights  # alone
    mapu: Weights  # beside an auxiliary task
    alpha: Amount = 0.5  # the auxiliary task's weight
    mask_ratio: Ratio = 1 / BLOCKS
    neighbours: Annotated[int, Field(ge=1)] = 5  # for NRC and AaD
    beta: Amount = 5.0  # how fast AaD stops pushing windows apart
    rescale: bool = False  # whether the client standardises by its own statistics
    dotra_size: DotraSize = "compact"  # widths, epochs and restarts of the learned transformers


@dataclass(frozen=True)
class PolicyStep:
    """An adaptation stage, and the threshold of each validator that its candidate must pass."""

    stage: Name
    thresholds: dict[Name, Amount] = field(default_factory=dict)


# For a model that consists of networks alone.
NETWORK_POLICY = (
    PolicyStep("firm_relabelling", {"cohesion": 0.75, "confidence": 1.4}),
    PolicyStep("gentle_relabelling", {"presence": 0.07, "confidence": 1.4, "cohesion": 0.6}),
    PolicyStep("guided_mapu"),
)
ENSEMBLE_POLICY = (
    PolicyStep("bandwidth"),
    PolicyStep("gain", {"misfit": 2.5, "final_misfit": 4.0}),
    PolicyStep("orientation", {"likelihood": 0.12, "final_misfit": 5.0, "rotation": 0.4}),
    PolicyStep("equalization", {"misfit": 3.0, "variety": 3.0}),
    PolicyStep("firm_relabelling", {"cohesion": 0.75, "confidence": 1.4}),
    PolicyStep("guided_mapu"),
    PolicyStep("partial_relabelling", {"dominance": 0.85, "mean_cohesion": 0.6}),
    PolicyStep("residual_head"),
    PolicyStep("novelty_threshold"),
)
TABLE_POLICY = (  # the alignment stages need a time axis
    PolicyStep("firm_relabelling", {"cohesion": 0.75, "confidence": 1.4}),
    PolicyStep("guided_mapu"),
    PolicyStep("agreed_relabelling", {"dominance": 0.85, "mean_cohesion": 0.6}),
    PolicyStep("residual_head"),
    PolicyStep("novelty_threshold"),
)


@dataclass(frozen=True)
class Recipe:
    """It ships in the model, so nothing in it may depend on the number of source windows."""

    name: RecipeName
    source: SourceSettings
    target: TargetSettings
    policy: Annotated[tuple[PolicyStep, ...], Field(max_length=32)] = NETWORK_POLICY  # of `auto`

    def with_overrides(self, changes: Mapping[str, object]) -> Recipe:
        """Set each setting whose path ends in a key, such as `alpha` or `target.schedule.rate`."""
        if not changes:
            return self
        tree = _TREE.dump_python(self)
        tree["source"]["architecture"] |= dict(self.source.architecture)  # with excluded fields
        for key, value in changes.items():
            found = [
                (at, name) for path, at, name in _iterate_leaves(tree) if path.endswith(f".{key}")
            ]
            if not found:
                known = sorted({name for _, _, name in _iterate_leaves(tree)})
                raise InputError(f"This recipe has no setting {key!r}", f"Use {', '.join(known)}")
            for branch, name in found:
                branch |= {name: value} | ({"max_growth": 1} if name == "length" else {})
        with translate_validation_errors():
            return _TREE.validate_python(tree)

    def without_fixed_members(self) -> Recipe:
        """Return the recipe of three networks, which is also the default of format 1."""
        if not self.source.architecture.fixed_members:
            return self
        recipe = self.with_overrides({"fixed_members": False, "members": 3})
        return replace(recipe, policy=NETWORK_POLICY)

    def with_epochs(self, epochs: int | None) -> Self:
        """Return a recipe with `epochs` in source training and in adaptation."""
        return self._map_schedules(lambda schedule: schedule.with_epochs(epochs))

    def scale_to(self, window_count: int) -> Self:
        return self._map_schedules(lambda schedule: schedule.scale_to(window_count))

    def _map_schedules(self, function: Callable[[Schedule], Schedule]) -> Self:
        source = replace(self.source, schedule=function(self.source.schedule))
        target = replace(self.target, schedule=function(self.target.schedule))
        return replace(self, source=source, target=target)


_TREE = TypeAdapter(Recipe)


def _iterate_leaves(
    tree: dict[str, Any], path: str = ""
) -> Iterator[tuple[str, dict[str, Any], str]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _iterate_leaves(value, f"{path}.{name}")
        elif path:
            yield f"{path}.{name}", tree, name


def _build_paper_recipe(
    sizes: Architecture,
    epochs: int,
    rates: tuple[float, float],
    mapu: Weights,
    alpha: float,
    shot: Weights,
    full_batches: bool = False,
) -> Recipe:
    source = Schedule(epochs, "epochs", rates[0], full_batches=full_batches)
    target = replace(source, rate=rates[1], decay="halving")
    return Recipe(
        "paper",
        SourceSettings(sizes, source, imputer=target.rate),
        TargetSettings(target, shot, mapu, alpha, rescale=True),
    )


# The settings in the code of Ragab et al. (KDD 2023) for HAR, sleep and bearings, by window length.
_PAPER = {
    128: _build_paper_recipe(
        Architecture(filters=(64, 128, 128), kernel=5, stride=1, dropout=0.5),
        epochs=100,
        rates=(1e-3, 1e-4),
        mapu=Weights(0.06, 0.28, 0.003),
        alpha=0.5,
        shot=Weights(0.67, 0.90, 0.33),
    ),
    3000: _build_paper_recipe(
        Architecture(filters=(16, 32, 8), kernel=25, stride=6, dropout=0.2, pooled_steps=65),
        epochs=40,
        rates=(3e-3, 1e-5),
        mapu=Weights(0.42, 0.55, 0.003),
        alpha=0.64,
        shot=Weights(0.42, 0.55, 0.008),
        full_batches=True,
    ),
    5120: _build_paper_recipe(
        Architecture(filters=(64, 128, 128), kernel=32, stride=6, dropout=0.5),
        epochs=40,
        rates=(1e-3, 1e-5),
        mapu=Weights(0.85, 0.30, 0.003),
        alpha=0.17,
        shot=Weights(0.85, 0.30, 0.0),
    ),
}

_LONG = 1000  # steps from which a window is read as a spectrum
_SEEN = 256  # about the most steps that the first block passes on


def _build_default_recipe(shape: Sequence[int]) -> Recipe:
    length, filters = shape[-1], (32, 48, 48)
    first: dict[str, Any]
    if is_table_shape(shape):
        first = {"backbone": "mlp", "kernel": 1, "stride": 1}
        filters, augmentation = (128, 64, 48), None
    elif len(shape) == 3:
        stride = math.ceil(max(shape[1:]) / 40)
        pixels = math.prod(math.ceil(side / stride / 8) for side in shape[1:])
        first = {"kernel": 2 * stride + 1, "stride": stride, "pooled_steps": pixels}
        filters, augmentation = (16, 32, 64), None
    elif length < _LONG:
        stride = math.ceil(length / _SEEN)
        first = {"front": "shape", "kernel": 4 * stride + 1, "stride": stride}
        augmentation = Augmentation(stretch=0.25)
    else:
        frame = min(2 ** round(math.log2(length / 20)), 256)
        stride = math.ceil(2 * length / frame / _SEEN)
        first = {"front": "spectrum", "frame": frame, "kernel": stride, "stride": stride}
        augmentation = Augmentation(colour=0.18)  # no stretch: resonances do not move with speed
    source = SourceSettings(
        Architecture(filters=filters, dropout=0.1, fixed_members=True, **first),
        Schedule(250, "steps", 5e-3, "one-cycle", max_growth=8.0),
        imputer=Schedule(40, "steps", 2e-2, "one-cycle"),
        augmentation=augmentation,
        balanced=True,
        perturbation=float(len(shape) == 2),
    )
    weights = Weights(1.0, 1.0, 0.3)
    schedule = Schedule(50, "steps", 1e-3, "one-cycle", max_growth=3.0)
    policy = TABLE_POLICY if is_table_shape(shape) else ENSEMBLE_POLICY
    recipe = Recipe("default", source, TargetSettings(schedule, weights, weights), policy)
    return recipe.without_fixed_members() if len(shape) == 3 else recipe


def adjust_for_graph(recipe: Recipe) -> Recipe:
    """A vendor's network takes whole windows only, and may be deeper than the built-in ones."""
    if recipe.name != "default":
        raise InputError("--network takes only the default recipe", "Leave out --recipe")
    source = recipe.source
    source = replace(
        source,
        architecture=source.architecture.model_copy(update={"backbone": "graph", "members": 1}),
        schedule=replace(source.schedule, length=500, rate=3e-3, max_growth=4.0),
        augmentation=source.augmentation and replace(source.augmentation, crop=1.0, stretch=0.0),
    )
    return replace(recipe, source=source)


def get_private_settings(recipe: Recipe, window_count: int, epsilon: float) -> SourceSettings:
    """One small member and large batches, which keep each step's noise small beside its signal."""
    if recipe.name != "default":
        raise InputError("Only the default recipe can be private", "Leave out --recipe")
    if not 0.1 <= epsilon <= 100:
        raise InputError(f"An ε of {epsilon} is out of range", "Use 0.1 to 100; 1 to 8 is usual")
    changes = {"members": 1, "norm": "group", "dropout": 0.0, "filters": (16, 24, 24)}
    architecture = recipe.source.architecture.model_copy(update=changes)
    step_count = round(min(max(window_count * epsilon**0.5 / 20, 60), 3000))
    schedule = Schedule(step_count, "steps", 3e-2, "one-cycle", batch_size=256)
    # No augmentation or dropout: with seeded draws, one window would shift those of all others.
    return SourceSettings(architecture, schedule, recipe.source.imputer)


def get_recipe(name: str, shape: Sequence[int]) -> Recipe:
    """Return the recipe of that name for windows of `shape`."""
    if name == "default":
        return _build_default_recipe(shape)
    if name == "paper" and is_table_shape(shape):
        raise InputError(
            "--recipe paper is for series and images, and this is a feature table",
            "Leave out --recipe",
        )
    if name == "paper" and len(shape) == 2:
        return _PAPER[min(_PAPER, key=lambda published: abs(published - shape[1]))]
    if name == "paper":  # the classifier of Schneider (IJCNN 2022), on our optimiser
        sizes = Architecture(filters=(64, 64, 128, 256, 512), kernel=3, stride=1, dropout=0.0)
        usual, schedule = (
            _build_default_recipe(shape),
            Schedule(36, "epochs", 2e-3, "one-cycle", 64),
        )
        source = replace(usual.source, architecture=sizes, schedule=schedule, balanced=False)
        return Recipe("paper", source, usual.target)
    raise InputError(f"There is no recipe {name!r}", "Use default or paper")
