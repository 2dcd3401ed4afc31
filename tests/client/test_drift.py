"""Extrapolation on synthetic wearers and synthetic images."""

import json
import os

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from sourcefree import client, simulations
from sourcefree.client.drift.calendar import parse_times
from sourcefree.client.drift.images import ImageOperatorFamily
from sourcefree.client.drift.operator import find_drift
from sourcefree.client.drift.plot import render_examples, select_examples
from sourcefree.client.node.job import Job
from sourcefree.client.node.worker import Worker
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.readers import read_labelled
from sourcefree.common.errors import InputError
from sourcefree.common.model import Model
from sourcefree.simulations.datasets.injected_drifts import IMAGE_DRIFTS, SERIES_DRIFTS
from sourcefree.simulations.datasets.synthetic import simulate_wearer
from sourcefree.vendor.service.home import Home
from sourcefree.vendor.service.publishing import publish
from sourcefree.vendor.training.source import fit_source

SAMPLES, LABELS = (np.split(each, 5) for each in simulate_wearer(3, 150))
turned = SERIES_DRIFTS["turn"]


@pytest.fixture(scope="module")
def trained(site):
    recipe = get_recipe("default", (3, 128)).with_overrides(
        {"filters": (16, 16, 16), "source.schedule.batch_size": 16}
    )
    model, home = (
        fit_source(read_labelled(SAMPLES[0], LABELS[0]), recipe, name="ageing"),
        Home.open(site.vendor),
    )
    publish(model, home)
    return model


def test_a_turning_sensor_is_met_before_its_data_exists(command, site, trained, tmp_path):
    files = [tmp_path / f"{step}.npz" for step in range(2)]
    for step, file in enumerate(files):
        np.savez(file, samples=turned(SAMPLES[1 + step], step))
    options = ["--home", site.client, "--model", "ageing", "--steps", 3, "--out", tmp_path / "out"]
    done = command("client", "extrapolate", *files, *options, "--json")
    assert done.returncode == 0, done.stderr
    assert any(f"turns {angle}°" in json.loads(done.stdout)["reason"] for angle in range(18, 23))
    ahead = Model.load(tmp_path / "out/step-3.safetensors")
    before, after = (client.evaluate(m, turned(SAMPLES[4], 4), LABELS[4]) for m in (trained, ahead))
    assert after.accuracy > max(90, before.accuracy + 5)
    for step in (0, 1):  # the drift may stall, or turn back
        assert client.evaluate(ahead, turned(SAMPLES[4], step), LABELS[4]).accuracy > 90
    assert (
        "parent's signature"
        in client.inspect(tmp_path / "out/step-3.safetensors", home=site.client)["checked"]
    )
    assert Image.open(tmp_path / "out/drift.png").height > 500


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (SAMPLES[1], SAMPLES[2], "steady"),
        (SAMPLES[1], SAMPLES[2][(LABELS[2] == "run") | (np.arange(180) % 6 == 0)], "class mix"),
        (
            SAMPLES[1],
            SAMPLES[2] * np.random.default_rng(0).choice([-3, 0.3], (180, 1, 1)),
            "no fit",
        ),
        (
            SAMPLES[1][LABELS[1] != "run"],
            turned(SAMPLES[2][LABELS[2] != "run"], 1),
            "missing classes",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_without_a_drift_to_trust_the_source_domain_is_not_forgotten(trained, old, new, verdict):
    done = client.extrapolate(trained, [old, new], steps=2)
    assert done.verdict == verdict, done.explained
    assert done.models[1] is done.models[2]
    is_unchanged = verdict in ("steady", "class mix")
    assert (done.models[1] is done.models[0], done.trusted_until) == (
        is_unchanged,
        1 + is_unchanged,
    )
    assert client.evaluate(done.models[1], SAMPLES[4], LABELS[4]).accuracy > 95


@pytest.mark.parametrize(("turns", "verdict"), [((0, 2, 3), "drift"), ((0, 2, 0), "erratic")])
def test_three_snapshots_are_back_tested_on_their_calendar(trained, turns, verdict):
    snapshots = [turned(samples, turn) for samples, turn in zip(SAMPLES[1:], turns, strict=False)]
    dates = {"times": ["2027-01-01", "2027-01-21", "2027-01-31"], "at": ["2027-02-25"]}
    done = client.extrapolate(trained, snapshots, **dates)
    assert (done.verdict, done.back_test > 0.8) == (verdict, verdict == "drift")
    assert done.times == ["2027-01-31", "2027-02-25"]
    assert done.trusted_until == ("2027-03-02" if verdict == "drift" else "2027-01-31")
    future = turned(SAMPLES[4], 5.5 if verdict == "drift" else 2)
    assert client.evaluate(done.models[1], future, LABELS[4]).accuracy > 90


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "one of --steps and --at"),
        ({"steps": 1, "times": [1]}, "1 different times for 2"),
        ({"steps": 1, "times": [1, "2027-01-01"]}, "both dates and numbers"),
        ({"at": ["2027-01-01"]}, "--at has dates"),
        ({"at": [0.5]}, "from after 1 to at most 21"),
        ({"at": ["soon"]}, "'soon'"),
    ],
)
def test_a_calendar_that_does_not_fit_is_refused(trained, options, cause):
    with pytest.raises(InputError, match=cause):
        client.extrapolate(trained, SAMPLES[1:3], **options)


def test_dates_without_hyphens_are_not_numbers():
    (first, second), are_dates = parse_times([20261231, "2027-01-01"], "--times")
    assert (second - first, are_dates) == (86400, True)
    assert parse_times([2026, "-1e-3"], "--times") == ([2026, -0.001], False)


def test_a_node_follows_a_drift_across_restarts_and_says_when_it_ends(site, trained, tmp_path):
    client.pull("ageing", home=site.client)
    data, out = tmp_path / "data", tmp_path / "out"
    data.mkdir()
    options = {"home": site.client, "data": data, "out": out, "model": "ageing", "reading": {}}
    options |= {"method": "auto", "settle": 0, "keep_mb": None, "once": True, "seed": 0}
    out.mkdir()
    for day, turn in enumerate([0, 2, 4, 6, 6]):
        np.savez(data / f"{day}.npz", samples=turned(SAMPLES[day], turn))
        os.utime(data / f"{day}.npz", (day, day))
        if day >= 2:
            Worker(Job.of(options | {"device": "cpu"})).process_files()
    verdicts = [json.loads((out / f"verdicts/{day}.npz.json").read_text()) for day in (2, 3, 4)]
    assert [each["forecast"] for each in verdicts] == ["within", "within", "left"]
    assert np.mean(pd.read_csv(out / "results/4.npz.csv").label == LABELS[4]) > 0.9


def test_one_snapshot_or_a_tiny_one_is_refused(trained, tmp_path):
    for snapshots, cause in (
        ([SAMPLES[1]], "two or more snapshots.*--with-generator"),
        ([SAMPLES[1], SAMPLES[2][:9]], "only 9"),
    ):
        with pytest.raises(InputError, match=cause):
            client.extrapolate(trained, snapshots, steps=1, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_absent_class_leaves_its_column_of_the_plot_empty():
    data = read_labelled(SAMPLES[0], LABELS[0])
    examples = select_examples(data.take(np.flatnonzero(data.targets != 1)))
    assert np.isnan(examples[1]).all()
    assert np.array_equal(examples[2], SAMPLES[0][data.targets == 2][0])
    names = ["$^$", *data.classes[1:]]  # not valid as mathtext
    assert render_examples({"Newest snapshot": examples}, names).startswith(b"\x89PNG")


def test_the_operator_learns_how_far_images_turn():
    random, grid = np.random.default_rng(0), np.arange(20) - 9.5
    centres = np.array([[0, 4], [-3, -1]])[np.arange(1000) % 2] + random.normal(
        0, [1.5, 0.5], (1000, 2)
    )
    across, down = (np.exp(-((grid - each[:, None]) ** 2) / 4) for each in centres.T)
    old, new = np.split(np.float32(across[:, None, None] * down[:, None, :, None]), 2)
    torch.manual_seed(0)
    tensors = map(torch.from_numpy, (old, np.arange(500) % 2, IMAGE_DRIFTS["rotation"](new, 1)))
    family = ImageOperatorFamily(*tensors)
    found = find_drift(family)
    truth = IMAGE_DRIFTS["rotation"](old, 1)
    error = family.apply(found.settings, torch.from_numpy(old)).numpy() - truth
    assert found.verdict == "drift"
    assert np.square(error).mean() < 0.1 * np.square(old - truth).mean()


def test_the_benchmark_lists_every_run_and_resumes(tmp_path):
    np.savez(tmp_path / "d", samples=np.concatenate(SAMPLES), labels=np.concatenate(LABELS))
    options = {"out": tmp_path, "seeds": 1, "changes": {"members": 1, "source.schedule.length": 60}}
    options |= {"protocol": "paper"}
    first, again = (
        simulations.bench_drift([tmp_path / "d.npz"], drifts=["gain"], **options) for _ in "ab"
    )
    assert first == again
    last = {run["method"]: run["accuracy"] for run in first.runs if run["step"] == 2}
    assert min(last["auto"], last["oracle"]) > last["unadapted"]
    with pytest.raises(InputError, match="no drift 'zoom'"):
        simulations.bench_drift([tmp_path / "d.npz"], drifts=["zoom"], **options)
