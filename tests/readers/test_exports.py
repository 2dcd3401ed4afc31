"""Tables as particular devices export them, and clean signals that resemble other roles."""

import numpy as np
import pytest

from sourcefree.common.data.readers import read_labelled, read_windows
from sourcefree.common.errors import InputError

STEPS = np.arange(600)
X, Y = np.random.default_rng(0).normal(size=(2, 600)).round(3)
TIMES = STEPS / 50
XY = [X, Y]


@pytest.fixture
def write_rows(tmp_path):
    def write(header, columns):
        rows = (",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
        (tmp_path / "a.csv").write_text(header + "".join(rows))
        return tmp_path / "a.csv"

    return write


def join_windows(windows):
    return np.concatenate(windows.samples, axis=1)


def format_times(template):
    return [template.format(step // 50, step % 50 * 20) for step in STEPS]


@pytest.mark.parametrize(
    ("header", "columns", "rate"),
    [
        ("X[s],a,b\n", [TIMES, *XY], 50),
        ("a (mV),b (mV)\n1259.25 Hz,1259.25 Hz\n", XY, 1259.25),
        ("// Update Rate: 100.0Hz\nSampleTimeFine,a,b\n", [7777 + 100 * STEPS, *XY], 100),
        ("OutputRate:,60Hz\na,b\n", XY, 60),
        ("--- date format M/d/yyyy at 30 Hz ---\nStart Time 10:00:00\n---\n", XY, 30),
        ("# Filtered at 40 Hz\na,b\n", XY, None),
        ("x-axis,1,2\nsecond,Volt,Volt\n", [TIMES, *XY], 50),
        ("Frame,Sub Frame,a,b\n", [STEPS // 2, STEPS % 2, *XY], None),
        ("time,a,b\n", [format_times("10:00:{:02}:{}"), *XY], 50),
        ("time,a,b\n", [format_times("10:00:{:02}:{:04}"), *XY], 50),
        ("time,a,b\n", [format_times("0 days 00:00:{:02}.{:03}"), *XY], 50),
        ("time,a,b,phase\n", [TIMES, *XY, np.where(STEPS % 50 < 30, "stance", "swing")], 50),
        ("q,a,b\n", [np.random.default_rng(0).permutation(30).repeat(20), *XY], None),
    ],
)
def test_an_export_gives_its_signals_and_rate(write_rows, build_blueprint, header, columns, rate):
    windows = read_windows(path := write_rows(header, columns), window=20)
    assert windows.rate == rate
    assert np.allclose(join_windows(windows), XY)
    assert np.array_equal(read_windows(path, build_blueprint(windows)).samples, windows.samples)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Hip,,Knee,\nX,Y,X,Y\nmm,mm,mm,mm\n", ("Hip X", "Hip Y", "Knee X", "Knee Y")),
        ("a,Other,Other,Other\n", ("a", "Other", "Other #2", "Other #3")),
    ],
)
def test_repeated_titles_become_distinct(write_rows, header, expected):
    assert read_windows(write_rows(header, [*XY, *XY]), window=50).channels == expected


@pytest.mark.parametrize(
    ("title", "values"),
    [
        ("temperature", 20 + STEPS / 100),
        ("heart_rate", np.repeat([70, 75, 82, 90], 150)),
        ("T_core", 37 + np.sin(STEPS / 300)),
        ("NO2", 20 + Y.cumsum() // 6),
        ("sensor_1", Y.cumsum() // 6),
        ("channel_1", STEPS // 10 % 2),
        ("impacts", np.where(STEPS % 200 == 7, 3 + X / 9, Y / 200)),
        ("saturated", np.where(STEPS // 50 % 4 == 3, 1023, np.rint(10 + 3 * Y))),
    ],
)
def test_a_slow_or_impulsive_signal_is_kept(write_rows, title, values):
    windows = read_windows(write_rows(f"time,x,{title}\n", [TIMES, X, values]), window=50)
    assert np.allclose(join_windows(windows), [X, values])


def test_the_only_column_under_a_stated_rate_is_a_signal(write_rows):
    values = 31 + STEPS // 40 / 50
    windows = read_windows(write_rows("1495437325.0\n4.0\n", [values]), window=50)
    assert np.allclose(join_windows(windows), [values])


def test_a_rising_column_that_is_not_the_clock_gets_a_note(write_rows):
    windows = read_windows(write_rows("q,x\n", [np.sqrt(STEPS + 200), X]), window=50)
    assert windows.rate is None
    windows = read_windows(write_rows("time,q,x\n", [TIMES, STEPS / 7, X]), window=50)
    assert "Column 'q' is no signal" in str(windows.notes)


def test_times_rounded_to_the_usual_step_give_the_mean_rate(write_rows):
    windows = read_windows(write_rows("time,x\n", [(STEPS / 800).round(3), X]), window=50)
    assert windows.rate == pytest.approx(800, rel=2e-3)


def test_numbered_sensors_get_their_own_channels(write_rows):
    windows = read_windows(write_rows("time,imu,x\n", [STEPS // 2 / 50, STEPS % 2, X]), window=50)
    assert np.allclose(join_windows(windows), [X[::2], X[1::2]])


@pytest.mark.parametrize("values", [STEPS // 100 % 2 * 1.5, np.where(STEPS < 400, 0, Y)])
def test_a_huge_value_in_a_mostly_constant_signal_is_missing(write_rows, values):
    path = write_rows("x,y\n", [X, np.where(STEPS == 477, 1e30, values)])
    assert np.abs(read_windows(path, window=50).samples).max() < 5


def test_idle_zeros_beside_a_still_signal_are_no_sentinels(write_rows):
    values = np.where(STEPS // 100 == 2, 0, [9.81 + X / 100, Y])
    assert np.allclose(join_windows(read_windows(write_rows("z,y\n", values), window=50)), values)


def test_a_wide_recording_is_not_read_as_windows(write_rows):
    values = X + np.random.default_rng(0).normal(size=(32, 600)).cumsum(0).round(2) / 10
    assert read_windows(write_rows("", values), window=100, rate=100).window_shape == (32, 100)
    header = f"time,{','.join(f'E{index}' for index in range(32))},label\n"
    with pytest.raises(InputError, match="--rows steps"):
        read_labelled(write_rows(header, [TIMES, *values, STEPS // 25 % 2]), window=32)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("time,x,event\nNaN\n2023-03-14 10:00:00.000,,connected\n", "looks like a signal"),
        (
            "// Start Time: Unknown\nNaN\n// Profile: human (46.1)\n// Version: 4.3.1",
            "no rows|signal",
        ),
    ],
)
def test_a_file_without_samples_is_not_called_damaged(write_rows, content, cause):
    with pytest.raises(InputError, match=cause):
        read_windows(write_rows(content, []), window=8)
