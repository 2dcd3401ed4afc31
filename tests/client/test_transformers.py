"""The learned transformers, at a size that fits a test, and the route from one snapshot."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sourcefree import client
from sourcefree.client.drift import step
from sourcefree.client.drift.learned import layers, training
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.loader import WindowLoader
from sourcefree.common.data.readers import read_labelled
from sourcefree.common.data.windows import Labelled, Windows
from sourcefree.common.errors import InputError
from sourcefree.simulations.datasets.injected_drifts import SERIES_DRIFTS
from sourcefree.simulations.datasets.synthetic import simulate_wearer
from sourcefree.vendor.training.source import fit_source

CPU = torch.device("cpu")


def spots(count, seed, bright=1.0):
    random, grid = np.random.default_rng(seed), np.arange(8)
    centres = np.array([[2, 2], [5, 5]])[np.arange(count) % 2] + random.normal(0, 0.4, (count, 2))
    across, down = (np.exp(-((grid - each[:, None]) ** 2) / 2) for each in centres.T)
    return np.float32(bright * across[:, None, None] * down[:, None, :, None])


@pytest.mark.parametrize("shape", [(3, 50), (1, 1000), (3, 9, 21), (1, 32, 32)])
def test_the_networks_take_any_shape(shape):
    samples = torch.randn(2, *shape)
    for network in (layers.Autoencoder(shape, 2, 4), layers.Transformer(shape, 2)):
        assert network(samples).shape == samples.shape


@pytest.mark.parametrize("train", [training.train_paper_dotra, training.train_cyclegan])
def test_a_transformer_learns_from_snapshots_that_share_no_image(train, monkeypatch):
    sizes = training.compute_sizes(Windows(spots(2, 0)), "compact")
    stages = ("autoencoder", "codes", "transformer", "cyclegan")
    brief = {stage: replace(getattr(sizes, stage), length=200) for stage in stages}
    monkeypatch.setattr(
        training, "compute_sizes", lambda *_: replace(sizes, width=8, restarts=2, **brief)
    )
    torch.manual_seed(0)
    old, truth = spots(300, 0), spots(300, 0, bright=2)
    carry = train(Windows(old), Windows(spots(300, 1, bright=2)), "compact", CPU)
    error = carry(torch.from_numpy(old)).numpy() - truth
    assert np.square(error.mean(0)).mean() < 0.5 * np.square((old - truth).mean(0)).mean()
    if train is training.train_paper_dotra:  # a plain CycleGAN is free to swap the classes
        assert np.square(error).mean() < 0.6 * np.square(old - truth).mean()


def test_a_restart_that_mixes_up_windows_ranks_lower():
    old = spots(60, 0)
    first, turned, mixed = (
        WindowLoader(Windows(np.ascontiguousarray(each)), CPU)
        for each in (old, np.rot90(old, axes=(2, 3)), np.random.default_rng(0).permutation(old))
    )
    assert (
        training.compute_distance_correlation(first, turned)
        > 0.99
        > 0.5
        > training.compute_distance_correlation(first, mixed)
    )


def scrambled(samples):
    """A change that no operator has a part for."""
    return samples * torch.where(samples[:, :1, :1] > 0, 3, 0.3)


@pytest.mark.parametrize(
    ("change", "learned", "chosen", "verdict"),
    [
        (lambda samples: 2 * samples, None, "operator", "drift"),
        (scrambled, scrambled, "dotra", "drift"),
        (scrambled, lambda samples: samples, "operator", "no fit"),
    ],
)
def test_auto_trains_dotra_only_at_need_and_keeps_it_only_if_it_fits(
    model, waves, monkeypatch, change, learned, chosen, verdict
):
    def train(old, new, size, device):
        assert learned, "the operator fits"
        assert len(old) == len(new) == 300, "a quarter is held out"
        return learned

    monkeypatch.setitem(step._LEARNED, "dotra", ("DoTra", train))
    (old, labels), new = waves(400), change(torch.from_numpy(waves(400, seed=1)[0])).numpy()
    found = step.learn_step(
        model.config,
        Labelled.from_labels(Windows(old), labels),
        Windows(new),
        "auto",
        "compact",
        CPU,
    )
    assert (found.transformer, found.verdict) == (chosen, verdict)


def test_one_snapshot_is_enough_with_a_generator(tmp_path):
    samples, labels = (np.split(each, 3) for each in simulate_wearer(3, 150))
    recipe, turned = (
        get_recipe("default", (3, 128)).with_overrides({"members": 1}),
        SERIES_DRIFTS["turn"],
    )
    source = read_labelled(samples[0], labels[0])
    model = fit_source(source, recipe, name="a", with_generator=True)
    done = client.extrapolate(model, [turned(samples[1], 1)], steps=3, out=tmp_path)
    assert any(f"turns {angle}°" in done.reason for angle in range(17, 24))
    before, after = (
        client.evaluate(each, turned(samples[2], 4), labels[2]) for each in (model, done.models[3])
    )
    assert after.accuracy > max(90, before.accuracy + 5)
    assert client.extrapolate(model, [samples[1]], steps=1).verdict == "steady"
    with pytest.raises(InputError, match="too close"):
        fit_source(source.take(np.arange(60)), recipe, name="a", with_generator=True)


def test_the_papers_image_classifier_has_five_blocks():
    data, recipe = read_labelled(spots(64, 0), np.arange(64) % 2), get_recipe("paper", (1, 8, 8))
    model = fit_source(data, recipe.with_epochs(25), name="a")
    assert sum(isinstance(each, torch.nn.Conv2d) for each in model.network().modules()) == 5
    assert client.evaluate(model, spots(40, 1), np.arange(40) % 2).accuracy > 90
