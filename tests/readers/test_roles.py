"""The role of each column, and signals that have clocks of their own."""

import numpy as np
import pandas as pd
import pytest

from sourcefree import client
from sourcefree.common.data.readers import read_labelled, read_windows
from sourcefree.common.errors import InputError

STEPS = np.arange(600)
NOISE = np.random.default_rng(0).normal(size=(3, 600)).round(3)


@pytest.fixture
def write_table(tmp_path):
    def write(name="a.csv", header=True, **columns):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False, header=header)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("title", "values", "role"),
    [
        ("uptime", 10**9 + 20 * STEPS // 7 * 7, "clock"),
        ("q", 10**13 + 10**7 * STEPS, "counter"),
        ("distance", np.abs(NOISE[1]).cumsum(), "counter"),
        ("n", STEPS // 4 % 16, "counter"),
        ("q", 12 - STEPS / 50, "counter"),
        ("angle", STEPS % 100 * 3.6, "signal"),
        ("trial", 1.1 + STEPS // 100 % 2 / 10, "identifier"),
        ("trial", STEPS // 100, "identifier"),
        ("q", np.repeat([17, 4, 9, 30], 150), "identifier"),
        ("recording", np.repeat(["b", "a", "c"], 200), "identifier"),
        ("q", STEPS // 50 % 3, "code"),
        ("Marker", (STEPS % 9 == 0).astype(int), "code"),
        ("pulse", np.repeat([70, 71, 72, 71, 70, 69], 100), "signal"),
        ("DE_time", NOISE[1], "signal"),
        ("raw", np.rint(500 * NOISE[1]), "signal"),
        ("coarse", np.rint(NOISE[1]), "signal"),
        ("slow", np.sin(STEPS / 300), "signal"),
    ],
)
def test_values_tell_the_role(write_table, title, values, role):
    path = write_table(x=NOISE[0], **{title: values})
    facts = client.inspect(path, window=20, **({"rate": 50} if role == "clock" else {}))
    assert facts["columns"] == {"x": "signal", title: role}
    assert facts["channels"] == 1 + (role == "signal")
    if values.dtype.kind != "U":
        assert read_windows(path, window=20, channels=[title]).channels == (title,)


def test_no_window_spans_two_trials(write_table):
    windows = read_windows(write_table(run=STEPS // 75, x=NOISE[0]), window=50)
    assert np.array_equal(windows.samples[:, 0], NOISE[0].astype("f").reshape(8, 75)[:, :50])


def test_a_column_with_one_value_in_each_file_is_no_channel(write_table, tmp_path):
    for index in range(3):
        write_table(f"{index}.csv", x=NOISE[index], q=index + 0.5)
    assert read_windows(tmp_path, window=50).channels == ("x",)
    assert read_windows(tmp_path, window=50, channels="x,q").channels == ("x", "q")


def test_positions_count_an_untitled_clock(write_table, build_blueprint):
    path = write_table(header=False, t=STEPS / 50, x=NOISE[0], y=NOISE[1])
    windows = read_windows(path, window=50)
    assert (windows.rate, windows.window_shape) == (50, (2, 50))
    assert np.array_equal(read_windows(path, window=50, channels=[1, 2]).samples, windows.samples)
    for each in (path, write_table("b.csv", header=False, x=NOISE[0], y=NOISE[1])):
        assert np.array_equal(read_windows(each, build_blueprint(windows)).samples, windows.samples)


def test_numeric_labels_under_an_unknown_title_keep_directories_from_becoming_classes(tmp_path):
    for name in ("ann", "bob"):
        (tmp_path / name).mkdir()
        pd.DataFrame({"x": NOISE[0], "y": STEPS // 200}).to_csv(tmp_path / name / "a.csv")
    with pytest.raises(InputError, match="column 'y'"):
        read_labelled(tmp_path, window=50)


@pytest.mark.parametrize(("value", "is_missing"), [(-9999, True), (9.9e37, True), (25, False)])
def test_a_sentinel_is_missing_and_a_shock_is_not(write_table, value, is_missing):
    windows = read_windows(write_table(x=np.where(STEPS % 200 == 7, value, NOISE[0])), window=50)
    assert windows.report.counts.get("filled", 0) == 3 * is_missing
    assert (np.abs(windows.samples).max() < 5) == is_missing


def test_windows_of_zeros_stay_zero_through_resampling(write_table):
    path = write_table(time=STEPS / 30, x=np.where(STEPS // 120 == 2, 0, 1 + NOISE[0]))
    windows = read_windows(path, window="2s", rate=50)
    assert np.flatnonzero(~windows.samples.any((1, 2))).tolist() == [4, 5]
    assert "2 windows hold only zeros" in str(windows.notes)


def test_a_lost_packet_is_a_gap_and_a_late_one_is_not(write_table):
    arrivals = 200 * np.arange(60) + np.random.default_rng(0).integers(-50, 50, 60)
    kept = STEPS // 10 != 31
    path = write_table(time_ms=arrivals.repeat(10)[kept], x=NOISE[0][kept])
    samples = read_windows(path, window=100).samples.ravel()
    assert np.array_equal(samples, NOISE[0][np.r_[:300, 320:520]].astype("f"))


def test_dates_whose_order_matters_need_the_option(write_table):
    times = [f"0{1 + step // 300}/02/2026 08:00:{step % 300 / 10:04.1f}" for step in STEPS]
    path = write_table(time=times, x=NOISE[0])
    with pytest.raises(InputError, match="--date-order"):
        read_windows(path, window=300)
    assert read_windows(path, window=300, date_order="day-first").metadata.start[1] == 86_400


def build_layouts():
    fast, slow = np.arange(1000) / 100, np.arange(250) / 25 + 0.004
    a = pd.DataFrame({"time": fast, "a": np.sin(3 * fast)})
    b = pd.DataFrame({"time": slow, "b": 5 + np.cos(2 * slow)})
    pairs = (a, "a"), (b, "b")
    long = pd.concat([t.rename(columns={n: "value"}).assign(sensor=n) for t, n in pairs])
    woven, sparse = long.sort_values("time"), np.where(np.arange(1000) % 4, np.nan, 1)
    return {
        "alternating rows": woven,
        "alternating rows under another title": woven.rename(columns={"sensor": "q"}),
        "numbered sensors": woven.assign(sensor=(woven.sensor == "b") + 1),
        "blocks of rows": long,
        "empty cells": pd.concat([a, b]).sort_values("time"),
        "sparse cells": a.assign(b=sparse * (5 + np.cos(2 * fast))),
        "a clock for each": pd.concat([a, b], axis=1),
        "clocks first": pd.DataFrame({"t_a": a.time, "t_b": b.time, "a": a.a, "b": b.b}),
    }


@pytest.mark.parametrize("layout", build_layouts())
def test_signals_come_onto_one_clock(tmp_path, build_blueprint, layout):
    build_layouts()[layout].to_csv(tmp_path / "a.csv", index=False)
    windows = read_windows(tmp_path / "a.csv", window="2s")
    times = np.arange(1000) / 100
    expected = np.stack([np.sin(3 * times), 5 + np.cos(2 * times)])
    assert windows.rate == 100
    assert np.hstack(list(windows.samples)) == pytest.approx(expected, abs=0.06)
    again = read_windows(tmp_path / "a.csv", build_blueprint(windows))
    assert np.array_equal(again.samples, windows.samples)


def test_a_row_may_be_a_window(write_table, build_blueprint):
    samples = NOISE.reshape(-1, 2, 12).astype("f")
    columns = {
        f"{name}_{step}": samples[:, i, step] for step in range(12) for i, name in enumerate("xy")
    }
    path = write_table(label=np.arange(75) % 3, **columns)
    with pytest.raises(InputError, match="--rows windows"):
        read_labelled(path, window=12)
    data = read_labelled(path, rows="windows")
    assert np.array_equal(data.windows.samples, samples) and data.windows.channels == ("x", "y")
    assert np.array_equal(read_windows(path, build_blueprint(data.windows)).samples, samples)


def test_as_many_untitled_columns_as_steps_are_ambiguous(write_table):
    columns = {str(index): values for index, values in enumerate(NOISE.reshape(12, -1))}
    path = write_table(header=False, **columns)
    with pytest.raises(InputError, match="look like windows"):
        read_windows(path, window=12)
    assert read_windows(path, window=12, rows="steps").samples.shape == (12, 12, 12)
    assert read_windows(path, window=12, rows="windows").samples.shape == (150, 1, 12)


def test_a_row_may_be_a_vector_of_features(write_table, build_blueprint):
    features = {"a": np.sort(NOISE[0]), "b": STEPS // 100, "c": NOISE[1]}
    data = read_labelled(write_table(id=STEPS, **features, label=STEPS % 2), window=1)
    expected = np.array(list(features.values()), "f").T
    assert np.array_equal(data.windows.samples[:, :, 0], expected)
    for source in (
        read_windows(expected, window=1),
        read_windows(expected, build_blueprint(data.windows)),
    ):
        assert np.array_equal(source.samples, data.windows.samples)
