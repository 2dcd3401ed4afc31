"""What a simulated client does, through the functions that a real one calls."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...client.drift.calendar import Calendar
from ...client.drift.forecast import FEWEST, Forecaster
from ...client.inference.api import evaluate
from ...common.adaptation.adapter import Adapter
from ...common.data.windows import Labelled, Windows
from ...common.errors import InputError
from ...common.model import Model
from ...common.serialization.model_file import Tensors
from ..datasets.injected_drifts import apply_drift
from .partitioning import sample_client_data
from .pooling import run_guarded_round
from .settings import Client, Fleet

Scores = dict[str, float | list[float]]

SCORES = frozenset({"unadapted", "adapted", "late", "seconds"})  # all that a client may report

_STEPS = 10  # in a federated round


def is_shared(name: str, tensor: np.ndarray) -> bool:
    """The encoder's convolutions. Its norm layers stay with each client."""
    return ".encoder." in name and tensor.ndim > 1


@dataclass(frozen=True)
class ClientTasks:
    fleet: Fleet
    client: Client
    parent: Model

    def run_isolated(self) -> Scores:
        windows, test = self._get_data_at(self.fleet.rounds)
        adapted = self._adapt_model(windows)
        before = self._score(self.parent, test)
        after = before if adapted is self.parent else self._score(adapted, test)
        return {"unadapted": before, "adapted": after}

    def run_federated_round(self, number: int, held: Tensors) -> tuple[Scores, Tensors]:
        """A federated round, from the vendor's model with `held` in place. It gives the encoder.

        The round after the last is the personal one, whose result is not averaged.
        """
        fleet = self.fleet
        windows, test = self._get_data_at(min(number, fleet.rounds))
        recipe = self.parent.recipe.scale_to(1)
        schedule = replace(recipe.target.schedule, length=_STEPS, unit="steps", decay="none")
        recipe = replace(recipe, target=replace(recipe.target, schedule=schedule))
        start = self.parent
        if fleet.method != "auto":
            start = Model(start.manifest, {**start.tensors, **held})
        seed = (fleet.seed + number) % 2**32
        adapter = Adapter(start, recipe, method=fleet.method, seed=seed, device=fleet.device)
        adapter.add_windows(windows)
        if fleet.method == "auto" and adapter.window_count:
            networks = run_guarded_round(adapter.create_runner(), held)
            model, contribution = (start.with_network(each, "auto") for each in networks)
        else:
            model = contribution = adapter.adapt().model
        scores: Scores = {"unadapted": self._score(self.parent, test)}
        scores["adapted"] = self._score(model, test)
        return scores, {name: t for name, t in contribution.tensors.items() if ".encoder." in name}

    def run_drift(self) -> Scores:
        """Scores for each round after two first snapshots, which share no window."""
        fleet, windows = self.fleet, self._data[0]
        if len(windows) < 2 * FEWEST:
            raise InputError("There are too few windows for two snapshots", "Give more")
        halves = [windows.take(np.arange(len(windows))[start::2]) for start in (0, 1)]
        snapshots = [
            apply_drift(halves[step % 2], fleet.drift, step) for step in range(fleet.rounds + 1)
        ]
        recipe = self.parent.recipe.with_epochs(fleet.epochs or None).scale_to(len(snapshots[0]))
        forecaster = Forecaster(recipe, "auto", fleet.seed, fleet.device)
        _, *prepared = forecaster.forecast(
            self.parent, snapshots[:2], Calendar.from_steps([0, 1], fleet.rounds)
        ).models
        tests = [self._get_data_at(step + 2)[1] for step in range(fleet.rounds)]
        models = {
            "unadapted": [self.parent] * fleet.rounds,
            "adapted": prepared,
            "late": map(self._adapt_model, snapshots[1:]),
        }
        return {
            name: [self._score(*pair) for pair in zip(each, tests, strict=True)]
            for name, each in models.items()
        }

    @cached_property
    def _data(self) -> tuple[Windows, Labelled]:
        return sample_client_data(self.client, self.fleet, self.parent.config)

    def _get_data_at(self, step: int) -> tuple[Windows, Labelled]:
        (windows, test), drift = self._data, self.fleet.drift
        moved = replace(test, windows=apply_drift(test.windows, drift, step))
        return apply_drift(windows, drift, step), moved

    def _adapt_model(self, windows: Windows) -> Model:
        fleet = self.fleet
        options = {"seed": fleet.seed, "device": fleet.device, "epochs": fleet.epochs or None}
        return (
            Adapter(self.parent, method=fleet.method, **options).add_windows(windows).adapt().model
        )

    def _score(self, model: Model, test: Labelled) -> float:
        return evaluate(model, test.windows.samples, test.labels, device=self.fleet.device).macro_f1
