"""The predictions for some windows, and their CSV file."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ...common.config.schema import Label
from ...common.data.windows import Windows
from ...common.device import Device
from ...common.model import Model
from ...common.nn.ood import STATUSES
from .tables import escape_formulas, format_clock_times, format_csv, format_locations


@dataclass(frozen=True, eq=False)
class Predictions:
    classes: tuple[Label, ...]
    probabilities: np.ndarray = field(repr=False)  # (windows, classes)
    novelty: np.ndarray = field(repr=False)  # over 1 is unfamiliar
    status_codes: np.ndarray = field(repr=False)
    windows: Windows

    @classmethod
    def compute(cls, model: Model, windows: Windows, device: Device) -> Self:
        if not len(windows):
            probabilities = np.empty((0, len(model.config.classes)), np.float32)
            return cls(model.config.classes, probabilities, np.empty(0), np.empty(0, int), windows)
        return cls(model.config.classes, *model.compute_outputs(windows, device), windows)

    @property
    def status(self) -> np.ndarray:
        """`ok`, `unfamiliar` or `no signal`. `labels` has the best guess in each case."""
        return np.array(STATUSES)[self.status_codes]

    @property
    def status_shares(self) -> dict[str, float]:
        counts = np.bincount(self.status_codes, minlength=len(STATUSES))
        return dict(zip(STATUSES, (counts / counts.sum()).tolist(), strict=True))

    @property
    def labels(self) -> np.ndarray:
        return np.array(self.classes)[self.probabilities.argmax(1)]

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(1)

    @property
    def shares(self) -> dict[Label, float]:
        """The share of the windows that each class gets."""
        counts = np.bincount(self.probabilities.argmax(1), minlength=len(self.classes))
        return dict(zip(self.classes, (counts / counts.sum()).tolist(), strict=True))


def format_predictions(
    predictions: Predictions,
    probabilities: bool = False,
    has_titles: bool = True,
    /,
    **constants: str,
) -> bytes:
    """Return a CSV file with a row for each window, and a column for each of `constants`."""

    def format_numbers(values: np.ndarray) -> list[str]:
        return [f"{value:.4f}" for value in values.tolist()]

    metadata = predictions.windows.metadata
    columns: dict[str, list[Any]] = {
        "label": escape_formulas(predictions.labels),
        "confidence": format_numbers(predictions.confidence),
        **format_locations(metadata),
    }
    if probabilities:
        for name, values in zip(predictions.classes, predictions.probabilities.T, strict=True):
            columns[f"p_{name}"] = format_numbers(values)
    columns |= {name: [value] * len(metadata.file) for name, value in constants.items()}
    columns |= {
        "status": predictions.status.tolist(),
        "novelty": format_numbers(predictions.novelty),
    }
    return format_csv(columns | format_clock_times(metadata), has_titles=has_titles)
