"""Training on a client's pseudo-labelled windows, real or carried through a drift."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...common.config.recipes import Recipe
from ...common.data.windows import Labelled, Windows
from ...common.device import Device, resolve_device
from ...common.model import Model
from ...common.training.fixed_members import fit_fixed_members
from ...common.training.supervised import train_network

_RARE = 0.15  # of a class's share at the vendor


def label_windows(model: Model, windows: Windows, device: Device) -> Labelled:
    targets = model.compute_probabilities(windows, device).argmax(1)
    return Labelled(windows, model.config.classes, targets)


def concatenate_data(parts: Sequence[Labelled]) -> Labelled:
    samples = np.concatenate([part.windows.samples for part in parts])
    return Labelled(Windows(samples), parts[0].classes, np.concatenate([p.targets for p in parts]))


def find_rare_classes(model: Model, labels: np.ndarray) -> list[str]:
    """Return the classes of which there is too little to train on."""
    classes = model.config.classes
    counts = np.bincount(labels, minlength=len(classes))
    needed = np.maximum(5, _RARE * model.get_shared_network().class_prior.numpy() * len(labels))
    return [f"class {classes[index]}" for index in np.flatnonzero(counts < needed).tolist()]


def retrain_model(
    model: Model, data: Labelled, recipe: Recipe, device: Device, step_factor: float = 1
) -> Model:
    """Train as the vendor did, from the weights that `model` has."""
    device, settings = resolve_device(device), recipe.source
    network = model.network(device)
    if settings.schedule.unit == "steps":
        length = round(max(settings.schedule.length // 2, 200) * step_factor)
        settings = replace(settings, schedule=replace(settings.schedule, length=length))
    network.set_alignment(None)  # the windows of later times may need another
    network.set_fallback(None)
    data = replace(data, windows=network.preprocess_windows(data.windows))
    network.standardization.fit(data.windows)
    train_network(network, data, settings, device, model.config.vectors)
    fit_fixed_members(network, data, device)
    return model.with_network(network, "extrapolation")


def add_fallback(model: Model, fallback: Model) -> Model:
    """Return a model in which both vote, each the more as a window is familiar to it."""
    if model is fallback:
        return model
    network, other = model.network(), fallback.network()
    other.set_fallback(None)
    network.set_fallback(other)
    return model.with_network(network, "extrapolation")
