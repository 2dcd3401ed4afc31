"""Carries a model through a client's snapshots in order, so that the newest is labelled well."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from ...common.adaptation.adapter import Adapter
from ...common.adaptation.knn_graph import KnnGraph, combine_signature, compute_signature
from ...common.config.recipes import Recipe
from ...common.data.windows import Labelled, Windows
from ...common.device import Device, resolve_device
from ...common.model import Model
from .operator import evaluate_operator
from .retraining import find_rare_classes, label_windows, retrain_model
from .step import Step, learn_step

_PASS = 0.5  # of the newest change, which a back-test must predict
_WINDOWS_PER_PARAMETER = 15
_CHECKED_WINDOWS = 1000
_MIN_AGREEMENT = 0.93
_COHESION_MARGIN = 0.02
UNCHANGED = "steady", "class mix"


class Change(NamedTuple):
    """From one snapshot to the next."""

    step: Step
    verdict: str
    interval: float
    back_test: float | None  # the share of it that the change before predicted
    needs_back_test: bool
    rare_classes: list[str]

    @property
    def is_confirmed(self) -> bool:
        return self.step.verdict == "drift" and (self.back_test or 0) >= _PASS


class Snapshot(NamedTuple):
    data: Labelled  # by `model`
    time: float
    model: Model


@dataclass
class Follower:
    model: Model  # that serves the newest snapshot
    recipe: Recipe  # scaled to the size of a snapshot
    transformer: str = "auto"
    seed: int = 0
    device: Device = "auto"
    snapshots: list[Snapshot] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    def add_snapshot(self, windows: Windows, time: float, *, allow_learning: bool = False) -> None:
        """`windows` are shuffled. With `allow_learning`, `auto` may spend minutes on DoTra."""
        if not self.snapshots:
            self.model = self.adapt_model(windows)
        else:
            change = self.measure_change(windows, time, allow_learning)
            if change.verdict not in UNCHANGED:
                self.model, change = self._follow_change(windows, change)
            self.changes.append(change)
        self.snapshots.append(
            Snapshot(label_windows(self.model, windows, self.device), time, self.model)
        )

    def measure_change(
        self, windows: Windows, time: float, allow_learning: bool = False, slack: float = 1
    ) -> Change:
        old, interval = self.snapshots[-1].data, time - self.snapshots[-1].time
        transformer = (
            "operator" if self.transformer == "auto" and not allow_learning else self.transformer
        )
        size, device = self.recipe.target.dotra_size, resolve_device(self.device)
        step = learn_step(self.model.config, old, windows, transformer, size, device, slack)
        verdict, back_test = step.verdict, None
        if self.changes and verdict not in UNCHANGED:
            earlier, back_test = self.changes[-1], 0.0
            if earlier.step.verdict == "drift":
                predict = earlier.step.scale(interval / earlier.interval)
                back_test = evaluate_operator(step.family, predict)[0]
        needs_back_test = self._needs_back_test(step, min(len(old.targets), len(windows)))
        rare = find_rare_classes(self.model, old.targets)
        if verdict == "drift" and rare:
            verdict = "missing classes"
        elif verdict == "drift" and back_test is not None and back_test < _PASS:
            verdict = "erratic"
        elif verdict == "drift" and back_test is None and needs_back_test:
            verdict = "unconfirmed"
        return Change(step, verdict, interval, back_test, needs_back_test, rare)

    def _needs_back_test(self, step: Step, window_count: int) -> bool:
        """An operator with many parameters for its windows fits almost any single change."""
        if self.transformer != "auto" or self.model.config.image_height:
            return False
        parameter_count = sum(part.numel() for part in step.settings.values())
        is_free = self.model.config.is_table or "mix" in step.settings
        return is_free or parameter_count > window_count / _WINDOWS_PER_PARAMETER

    def _follow_change(self, windows: Windows, change: Change) -> tuple[Model, Change]:
        """A transformer may match the snapshots by swapping classes, so the adapter checks it."""
        is_usable = change.verdict == "drift" or (
            change.verdict == "erratic" and not change.needs_back_test
        )
        if not is_usable:
            return self.adapt_model(windows), change
        moved = change.step.apply(self.snapshots[-1].data)
        retrained = retrain_model(self.model, moved, self.recipe, self.device)
        if self.transformer != "auto":
            return retrained, change
        adapted = self.adapt_model(windows)
        if _is_supported(retrained, adapted, windows, self.device):
            return retrained, change
        return adapted, change._replace(
            verdict="no fit", step=replace(change.step, verdict="no fit")
        )

    def adapt_model(self, windows: Windows) -> Model:
        adapter = Adapter(self.model, self.recipe, seed=self.seed, device=self.device)
        return adapter.add_windows(windows).adapt().model


def _is_supported(model: Model, rival: Model, windows: Windows, device: Device) -> bool:
    """Whether `model` labels `windows` as `rival` does, or clearly more as they cluster."""
    windows = windows.take(np.arange(len(windows))[:_CHECKED_WINDOWS])
    labels = [
        torch.from_numpy(label_windows(each, windows, device).targets) for each in (model, rival)
    ]
    if labels[0].eq(labels[1]).float().mean() >= _MIN_AGREEMENT:
        return True
    standardized = model.get_shared_network().standardize(torch.from_numpy(windows.samples))
    points = combine_signature(*compute_signature(standardized), torch.zeros(len(windows), 1))
    class_count = len(model.config.classes)
    graph = KnnGraph(points, class_count)
    own, other = (graph.compute_cohesion(each, class_count).mean() for each in labels)
    return bool(own > other + _COHESION_MARGIN)
