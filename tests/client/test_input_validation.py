"""Data at another scale, and snapshots that are out of order."""

import numpy as np
import pandas as pd
import pytest

from sourcefree import client
from sourcefree.client.drift import retraining
from sourcefree.client.drift.snapshots import sort_snapshots
from sourcefree.client.inference.input_validation import check_scales, find_mismatched_files
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.readers import read_labelled, read_windows
from sourcefree.common.data.windows import Windows
from sourcefree.common.errors import InputError
from sourcefree.common.model import Model
from sourcefree.simulations.datasets.synthetic import simulate_wearer
from sourcefree.vendor.training.source import fit_source


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ((30, 0.2), (33, 0.2), "'channel-2' is 15 standard deviations"),
        ((2048, 1), (2048, 20), "'channel-2' is 20 standard deviations"),
        ((0, 1), (0, 9.81), "'channel-2' is 9.8 times"),
        ((30, 0.2), (30.3, 0.2), None),
    ],
)
def test_a_channel_outside_its_source_range_is_named(model, waves, source, target, expected):
    tensors = {name: each.copy() for name, each in model.tensors.items()}
    tensors["standardization.mean"][2], tensors["standardization.std"][2] = source
    shifted_model, (samples, labels) = Model(model.manifest, tensors), waves()
    samples[:, 2] = target[0] + target[1] * samples[:, 2] / samples[:, 2].std()
    for notes in (
        client.predict(shifted_model, samples).windows.notes,
        client.evaluate(shifted_model, samples, labels).reading["notes"],
        client.adapt(shifted_model, samples, method="none").summary()["notes"],
    ):
        assert [expected in note for note in notes] == ([True] if expected else [])


def test_a_still_sensor_is_no_mismatch_unless_gravity_is_missing():
    samples, labels = simulate_wearer(0, 4)
    movement = samples - samples.mean(2, keepdims=True)
    data = read_labelled(np.concatenate([samples, movement], 1), labels)
    recipe = get_recipe("default", (6, 128)).with_epochs(1)
    model = fit_source(data, recipe, name="a", vectors="0,1,2;3,4,5")
    still, in_other_units = (
        Windows(data.windows.samples * np.float32(factors).repeat(3)[:, None])
        for factors in ([1, 0.01], [1 / 9.81, 1])
    )
    assert "0.01 times" in check_scales(still, model).notes[0]
    assert not find_mismatched_files(still, model)
    assert find_mismatched_files(in_other_units, model)


def test_a_file_at_another_scale_is_named_and_left_out_of_adaptation(model, waves, tmp_path):
    np.savez(tmp_path / "good.npz", samples=waves(96)[0])
    np.savez(tmp_path / "scaled.npz", samples=9.81 * waves(6)[0])
    alone, together = (
        client.adapt(model, data, method="shot", epochs=1)
        for data in (tmp_path / "good.npz", tmp_path)
    )
    assert together.model.manifest.digest == alone.model.manifest.digest
    assert "scaled.npz" in together.summary()["notes"][0]
    assert len(together.after.labels) == 102


def read_dated(month):
    times = pd.date_range(f"2026-{month:02}-01", periods=32, freq="20ms")
    return read_windows(pd.DataFrame({"time": times, "x": month + np.arange(32) % 2}), window=8)


def test_dates_set_the_order_of_snapshots():
    snapshots = sort_snapshots([read_dated(4), read_dated(3), read_dated(5)], 100).windows
    assert [each.samples.min() for each in snapshots] == [3, 4, 5]
    with pytest.raises(InputError, match="dates put snapshots 3, 1 in that order"):
        sort_snapshots([read_dated(4), Windows(snapshots[0].samples), read_dated(3)], 100)


@pytest.mark.parametrize("factor", [9.81, 1 / 9.81])
def test_a_change_of_units_is_not_extrapolated(model, waves, factor, monkeypatch):
    monkeypatch.setattr(retraining, "train_network", lambda *_: None)
    samples = waves(120)[0]
    samples[::12] = 0  # a zero-filled dropout
    with pytest.raises(InputError, match="in snapshot 2 as in snapshot 1"):
        client.extrapolate(model, [samples, factor * samples], steps=0)
