"""From the snapshots that were followed to a model for each time ahead."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np
import torch

from ...common.config.recipes import Recipe
from ...common.data.windows import Labelled, Windows
from ...common.device import Device, resolve_device, seed_generators
from ...common.model import Model
from .calendar import Calendar
from .following import UNCHANGED, Change, Follower, Snapshot
from .plot import select_examples
from .retraining import (
    add_fallback,
    concatenate_data,
    find_rare_classes,
    label_windows,
    retrain_model,
)

FEWEST = 50  # windows in a snapshot

_SLACK = 3  # generated images differ from real ones by more than sampling noise
_GENERATED = 3000  # windows, or fewer where they are large
_HISTORY_WINDOWS = 6000  # from all snapshots together
# The windows from earlier times that a step's model trains on, for each of its own.
_HEDGE, _CONFIRMED_HEDGE = 0.3, 0.15
_STEP_FACTOR = 2  # on the steps of retraining, since that data is more varied

_REASONS = {
    "drift": "The data drifts: in the last interval, it {words}",
    "steady": "There is no drift beyond noise",
    "class mix": "Only the mix of classes has changed, which is no drift",
    "no fit": "The data has changed, but no transformer fits the change",
    "missing classes": "The data drifts, but a model trained on it would forget {rare}",
    "erratic": "The older snapshots do not predict the newest, so the drift is not steady",
    "unconfirmed": "The data has changed, but so flexible an operator needs three snapshots to "
    "confirm a drift. Add a snapshot, or pass --transformer operator to skip the back-test",
}


@dataclass(frozen=True, eq=False)
class Forecast:
    models: list[Model]  # for the newest snapshot, and each time after it
    verdict: str  # with any but `drift`, no step is extrapolated
    reason: str
    transformer: str
    explained: float  # the transformer's share of the last change
    back_test: float | None  # the share of it that the change before predicted
    times: list[float | str]  # of `models`
    trusted_until: float | str  # as far past the newest snapshot as the verdict has held before it
    examples: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # windows to plot


@dataclass(frozen=True)
class Forecaster:
    recipe: Recipe  # scaled to the size of a snapshot
    transformer: str = "auto"
    seed: int = 0
    device: Device = "auto"

    def forecast(
        self,
        parent: Model,
        snapshots: Sequence[Windows],
        calendar: Calendar,
        source: Labelled | None = None,
    ) -> Forecast:
        """Before a single snapshot comes `source`, or else the output of the model's generator."""
        follower = Follower(parent, self.recipe, self.transformer, self.seed, self.device)
        with seed_generators(self.seed, resolve_device(self.device)):
            if len(snapshots) == 1 and source is None:
                bases = [self._follow_generator(follower, snapshots[0], calendar.times[0])]
            else:
                if source is not None:
                    follower.snapshots.append(Snapshot(source, calendar.times[0] - 1, parent))
                for windows, time in zip(snapshots, calendar.times, strict=True):
                    follower.add_snapshot(windows, time, allow_learning=time == calendar.times[-1])
                bases = follower.snapshots[-2:]
            return self._build_forecast(parent, follower, bases, calendar)

    def _follow_generator(self, follower: Follower, windows: Windows, time: float) -> Snapshot:
        """Generated windows show the drift and teach the labeller. Real ones teach the rest."""
        parent, is_images = follower.model, bool(follower.model.config.image_height)
        follower.snapshots.append(Snapshot(source := _generate_windows(parent), time - 1, parent))
        change = follower.measure_change(windows, time, True, _SLACK if is_images else 1)
        if change.verdict == "drift":
            moved = change.step.apply(source)
            if is_images:  # a Gaussian overshoots black and white
                samples = moved.windows.samples
                samples.clip(windows.samples.min(), windows.samples.max(), out=samples)
            labeller = retrain_model(parent, moved, self.recipe, self.device)
            real = label_windows(labeller, windows, self.device)
            if rare := find_rare_classes(parent, real.targets):
                change = change._replace(verdict="missing classes", rare_classes=rare)
            else:
                follower.model = retrain_model(labeller, real, self.recipe, self.device)
        if change.verdict not in ("drift", *UNCHANGED):
            follower.model = follower.adapt_model(windows)
        follower.changes.append(change)
        real = label_windows(follower.model, windows, self.device)
        follower.snapshots.append(Snapshot(real, time, follower.model))
        return follower.snapshots[-1]

    def _build_forecast(
        self, parent: Model, follower: Follower, bases: Sequence[Snapshot], calendar: Calendar
    ) -> Forecast:
        change, (*_, older, newest) = follower.changes[-1], follower.snapshots
        examples = {
            "Older snapshot": select_examples(older.data),
            "Newest snapshot": select_examples(newest.data),
        }
        if change.verdict == "drift":
            models = self._extrapolate_models(follower, bases, calendar.targets, examples)
        elif calendar.targets:
            models = [self._hedge_model(parent, follower)] * len(calendar.targets)
        else:
            models = []
        return Forecast(
            [follower.model, *models],
            change.verdict,
            _REASONS[change.verdict].format(
                words=change.step.words, rare=", ".join(change.rare_classes[:8])
            ),
            change.step.transformer,
            change.step.explained,
            change.back_test,
            [calendar.format_time(time) for time in (newest.time, *calendar.targets)],
            calendar.format_time(newest.time + _measure_evidence(follower.changes)),
            examples,
        )

    def _extrapolate_models(
        self,
        follower: Follower,
        bases: Sequence[Snapshot],
        targets: Sequence[float],
        examples: dict[str, np.ndarray],
    ) -> list[Model]:
        """Each model also trains on all earlier times, in case the drift stalls or turns back."""
        change, models = follower.changes[-1], [follower.model]
        hedge = _HEDGE if change.back_test is None else _CONFIRMED_HEDGE
        earlier = [snapshot.data for snapshot in follower.snapshots[-2:]]
        for number, target in enumerate(targets, 1):
            amounts = ((each.data, (target - each.time) / change.interval) for each in bases)
            data = concatenate_data([change.step.apply(*each) for each in amounts])
            count = round(hedge * len(data.targets) / len(earlier))
            parts = [_sample_rows(each, count) for each in earlier]
            training_data = concatenate_data([data, *parts])
            models.append(
                retrain_model(models[-1], training_data, self.recipe, self.device, _STEP_FACTOR)
            )
            earlier.append(_sample_rows(data, count))
            examples[f"Step {number}, predicted"] = select_examples(data)
        return models[1:]

    def _hedge_model(self, parent: Model, follower: Follower) -> Model:
        """The data may next resemble any snapshot, or the vendor's, whose model votes too."""
        present = follower.model
        is_steady = all(change.verdict in UNCHANGED for change in follower.changes)
        if is_steady and not present.config.alignment:
            return present
        count, parts = _HISTORY_WINDOWS // len(follower.snapshots), []
        for data, _, model in follower.snapshots:
            parts.append(data := data.take(np.arange(len(data.targets))[:count]))
            if model.config.alignment:  # the same windows, as the vendor's sensor would give them
                network = model.network()
                network.filter = None
                parts.append(replace(data, windows=network.preprocess_windows(data.windows)))
        history = concatenate_data(parts)
        # A table has no augmentation, so training on its history would only repeat its errors.
        if not (parent.config.is_table or find_rare_classes(parent, history.targets)):
            present = retrain_model(parent, history, self.recipe, self.device)
        return add_fallback(present, parent)


def _sample_rows(data: Labelled, count: int) -> Labelled:
    return data.take(torch.randperm(len(data.targets))[:count].numpy())


def _measure_evidence(changes: Sequence[Change]) -> float:
    """Return the time for which the last verdict has held, if it says anything of the future."""
    if changes[-1].verdict in UNCHANGED:
        steady = takewhile(lambda change: change.verdict in UNCHANGED, reversed(changes))
        return sum(change.interval for change in steady)
    drifting = list(takewhile(lambda change: change.verdict == "drift", reversed(changes)))
    # A passed back-test also confirms the change that it was predicted from.
    count = len(drifting) + bool(drifting and drifting[-1].back_test)
    return sum(change.interval for change in changes[len(changes) - count :])


def _generate_windows(model: Model) -> Labelled:
    network, classes = model.network(), len(model.config.classes)
    count = min(_GENERATED, 2**25 // int(np.prod(model.config.window_shape)))
    labels = torch.cat(
        [torch.arange(classes), network.class_prior.multinomial(max(count, 50), True)]
    )
    return Labelled(Windows(network.generate(labels).numpy()), model.config.classes, labels.numpy())
