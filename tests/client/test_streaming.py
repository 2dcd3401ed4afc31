"""A stream gives the predictions of a file, however it is cut into chunks."""

import io
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sourcefree import client
from sourcefree.client.inference.predictions import format_predictions
from sourcefree.common.errors import InputError
from sourcefree.common.model import Model

ROW_COUNT = 1500


@pytest.fixture(scope="module")
def timed_model(model):
    network = model.network()
    network.update_config(sample_rate=50.0, channels=("x", "y", "z"), band=(0.5, 20.0))
    return Model.from_network(network, "timed", model.recipe)


def build_table(waves, case):
    values = waves(24)[0].transpose(0, 2, 1).reshape(-1, 3)[:ROW_COUNT].round(3)
    rate, random = {"faster": 128, "slower": 30}.get(case, 50), np.random.default_rng(0)
    table = pd.DataFrame(values, columns=[*"xyz"]).assign(time=np.arange(ROW_COUNT) / rate)
    if case in ("faster", "slower", "holes"):
        table.loc[[100, 101, *range(400, 460)], "y"] = np.nan
        table.loc[900:, "time"] += 7
        table["time"] = table.time.round(4)
    elif case == "lost rows":
        table = table.drop([30, 500, 777])
    elif case == "jitter":
        table["time"] = np.sort(table.time + random.uniform(-0.012, 0.012, ROW_COUNT)).round(4)
    elif case == "packets":
        table = table.assign(time=1.8e12 + 200 * (table.index // 10)).drop(range(700, 710))
    elif case in ("dates", "midnight"):
        times = pd.Timestamp("2027-03-31 23:59:50") + pd.to_timedelta(20 * table.index, "ms")
        table["time"] = times.strftime("%d.%m.%Y " * (case == "dates") + "%H:%M:%S.%f")
    elif case == "subjects":
        table = table.assign(
            subject=np.where(table.index < 700, "a", "b"), trial=table.index // 300
        )
    elif case == "no times":
        table = table.drop(columns="time")
        table.iloc[[200, 201, *range(600, 620)]] = np.nan
    elif case == "sentinel":
        table.loc[333, "x"] = 9.9e37
    return table


def split_randomly(length, count=60):
    cuts = np.sort(np.random.default_rng(1).integers(length, size=count))
    return [slice(start, end) for start, end in zip([0, *cuts], [*cuts, length], strict=True)]


def assert_same_predictions(parts, expected):
    parts = [part for part in parts if len(part.windows)]
    probabilities = np.concatenate([part.probabilities for part in parts])
    assert probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    for name in ("start", "timestamp"):
        actual = np.concatenate([getattr(part.windows.metadata, name) for part in parts])
        assert actual == pytest.approx(
            getattr(expected.windows.metadata, name), abs=2e-3, nan_ok=True
        )


@pytest.mark.parametrize(
    "case",
    [
        "plain",
        "faster",
        "slower",
        "holes",
        "lost rows",
        "jitter",
        "packets",
        "dates",
        "midnight",
        "subjects",
        "no times",
        "sentinel",
    ],
)
def test_text_in_random_chunks_gives_the_files_predictions(timed_model, waves, tmp_path, case):
    text = b"Logger 7\n" + build_table(waves, case).to_csv(index=False, sep=";").encode()
    (tmp_path / "a.csv").write_bytes(text)
    expected = client.predict(timed_model, tmp_path / "a.csv", stride=24)
    chunks = (text[each] for each in split_randomly(len(text)))
    parts = list(client.PredictionStream(timed_model, stride=24).read_text(chunks))
    assert_same_predictions(parts, expected)
    subjects = [subject for part in parts for subject in part.windows.metadata.subject]
    assert subjects == expected.windows.metadata.subject.tolist()


@pytest.mark.parametrize("has_times", [True, False])
def test_samples_in_random_chunks_give_the_files_predictions(timed_model, waves, has_times):
    table = build_table(waves, "slower")[["z", "time", "x", "y"] if has_times else [*"zxy"]]
    options = {} if has_times else {"rate": 30}
    stream = client.PredictionStream(timed_model, **options)
    parts = [
        stream.push(table[rows], table.time[rows] if has_times else None)
        for rows in split_randomly(ROW_COUNT)
    ]
    expected = client.predict(timed_model, table, **options)
    assert_same_predictions([*parts, stream.close()], expected)
    with pytest.raises(InputError, match="other channels"):
        stream.push(np.ones((5, 2)))


def test_the_command_prints_a_line_as_each_window_ends(timed_model, waves, tmp_path):
    timed_model.save(tmp_path / "model.safetensors")
    table = build_table(waves, "plain")
    lines = table.to_csv(index=False).encode().splitlines(keepends=True)
    command = [Path(sys.executable).with_name("sourcefree"), "client", "predict", "-", "--model"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, tmp_path / "model.safetensors"], **pipes) as process:
        process.stdin.write(b"".join(lines[:65]))
        process.stdin.flush()
        first = process.stdout.readline() + process.stdout.readline()
        process.stdin.write(b"".join(lines[65:]))
        process.stdin.close()
        printed = first + process.stdout.read()
    expected = format_predictions(client.predict(timed_model, table))
    assert process.returncode == 0
    actual, expected = (pd.read_csv(io.BytesIO(each)) for each in (printed, expected))
    pd.testing.assert_frame_equal(actual, expected, atol=1e-3)


def test_memory_stays_flat(timed_model):
    rows = np.random.default_rng(0).normal(size=(20_000, 3))
    stream, sizes = client.PredictionStream(timed_model, stride=5000), []
    tracemalloc.start()
    for index in range(50):
        stream.push(rows, (index * len(rows) + np.arange(len(rows))) / 100)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[9] < rows.nbytes / 2


def test_partial_fit_forgets_no_class_and_holds_a_bounded_sample(model, waves, monkeypatch):
    monkeypatch.setattr("sourcefree.client.adaptation.estimator.AUTO_CAPACITY", 120)
    samples, labels = waves(500, seed=2, gain=0.5)
    estimator = client.AdaptedClassifier(model)
    for rows in np.split(np.argsort(labels, stable=True), 50):
        estimator.partial_fit(samples[rows])
    assert estimator.summary_["windows"] == 120
    assert estimator.score(samples, labels) >= np.mean(
        client.predict(model, samples).labels == labels
    )
    shuffled = client.AdaptedClassifier(model).fit(samples[250:]).partial_fit(samples[:250])
    assert shuffled.model_.manifest.digest == estimator.model_.manifest.digest


def test_a_fitted_estimator_pickles_without_the_windows(model, waves):
    samples = waves(9)[0]
    estimator = client.AdaptedClassifier(model, method="none").fit(samples)
    assert samples[0].tobytes() not in pickle.dumps(estimator)
    assert samples[0].tobytes() in pickle.dumps(estimator.partial_fit(samples))
