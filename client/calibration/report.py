"""The page of `suggest`, which shows each window to be labelled."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from ...common.html import Page
from ...common.model import Model
from ..inference.predictions import Predictions
from ..inference.tables import format_clock_times

_MAX_CHANNELS = 8
_MAX_PLOTS = 200


def write_suggestions(path: Path, model: Model, predictions: Predictions, rows: np.ndarray) -> None:
    page, windows = Page(f"Windows to label for {model.manifest.name}"), predictions.windows
    page.text(
        "Type each window's class in the label column of the table, and leave those that you "
        "cannot tell empty. All plots have the same vertical range.",
        f"The model's classes are: {', '.join(map(str, model.config.classes))}.",
    )
    metadata, samples = windows.metadata, windows.samples[:_MAX_PLOTS, :_MAX_CHANNELS]
    times = format_clock_times(metadata).get("time", [""] * len(rows))
    unit = "s" if windows.rate else "steps"

    def draw_window(figure: Figure, index: int) -> None:
        axes = figure.subplots()
        if samples.ndim == 4:
            axes.imshow(samples[index].mean(0), cmap="gray")
            return
        steps = np.nan_to_num(metadata.start[index]) + np.arange(samples.shape[2]) / (
            windows.rate or 1
        )
        for values, name in zip(samples[index], model.config.channels, strict=False):
            axes.plot(steps, values, linewidth=0.8, label="".join(filter(str.isprintable, name)))
        axes.set(xlabel=unit, ylim=(samples.min() - 1e-9, samples.max() + 1e-9))
        figure.legend(loc="outside right center", frameon=False)

    def draw_row(figure: Figure, index: int) -> None:
        axes = figure.subplots()
        scaled = model.get_shared_network().standardize(torch.tensor(windows.samples[:_MAX_PLOTS]))
        values, names = scaled[..., 0].numpy(), model.config.channels
        axes.bar(range(len(names)), values[index])
        limits = min(values.min(), 0) - 0.1, max(values.max(), 0) + 0.1
        axes.set(xlabel="feature", ylabel="z-score at the vendor", ylim=limits)
        if len(names) <= _MAX_CHANNELS:
            axes.set_xticks(range(len(names)), ["".join(filter(str.isprintable, n)) for n in names])

    draw = draw_row if model.config.is_table else draw_window
    for index in range(len(samples)):
        start, end = metadata.start[index], metadata.end[index]
        span = f"window {rows[index]}" if np.isnan(start) else f"{start:.10g} to {end:.10g} {unit}"
        location = [metadata.file[index], metadata.subject[index], span, times[index]]
        page.heading(f"Row {index + 2}: {', '.join(map(str, filter(None, location)))}")
        page.text(
            f"The model's guess is {predictions.labels[index]}, with a confidence of "
            f"{predictions.confidence[index]:.0%}. Status: {predictions.status[index]}."
        )
        page.plot("The window's signal", partial(draw, index=index), 1.9)
    page.write(path)
