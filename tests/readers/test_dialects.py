"""Recordings that are written in random dialects read back as the same windows."""

import bz2
import csv
import gzip
import io
import lzma
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sourcefree.common.data.readers import read_labelled
from sourcefree.common.data.readers.units import compute_conversion_factor

ROW_COUNT, WINDOW = 160, 20
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
DATE_FORMATS = [
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y/%m/%d %H:%M:%S.%f",
    "%d.%m.%Y %H:%M:%S,%f",
    "%m/%d/%Y %I:%M:%S.%f %p",
    "%d-%b-%Y %H:%M:%S.%f",
    "%H:%M:%S.%f",
]
NUMERIC_CLOCKS = {
    "time": lambda seconds: f"{seconds:.4f}",
    "Time (ms)": lambda seconds: f"{1000 * seconds:.1f}",
    "t_micros": lambda seconds: f"{1e6 * seconds:.0f}",
    "logged": lambda seconds: str(18 * 10**17 + round(1e9 * seconds)),
    "Timestamp": lambda seconds: f"{46_000.25 + seconds / 86_400:.11f}",
}


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_a_recording_reads_back_from_any_dialect(tmp_path_factory, data):
    def choose(*options):
        return data.draw(st.sampled_from(options))

    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    rate, delimiter = choose(20, 50, 200), choose(",", ";", "\t", "|")
    decimal = choose(".", ",")
    values = (random.normal(size=(ROW_COUNT, choose(1, 3, 5))) * choose(1, 40)).round(4)
    names = [f"Größe {index}" for index in range(values.shape[1])]
    labels = np.repeat(["rest", choose("walk", "gehen, zügig")], ROW_COUNT // 2)
    seconds, minus = np.arange(ROW_COUNT) / rate, choose("-", "−")
    if choose(True, False):
        title = choose(*NUMERIC_CLOCKS)
        times = [NUMERIC_CLOCKS[title](each).replace(".", decimal) for each in seconds]
    else:
        start, form = datetime(2026, 3, choose(4, 25), 23, 59, 59, 500_000), choose(*DATE_FORMATS)
        title = choose("time", "recorded at")
        times = [(start + timedelta(seconds=each)).strftime(form) for each in seconds]
    columns = [[title, *times], ["label", *labels]]
    for name, column in zip(names, values.T, strict=True):
        cells = (f"{value:.4f}".replace(".", decimal).replace("-", minus) for value in column)
        columns.insert(-1, [f"{name} (m/s²)", *cells])
    if choose(False, True):
        columns.insert(choose(0, 1), ["pkt", *(str((7 + i) % 32) for i in range(ROW_COUNT))])
    rows = [list(row) for row in zip(*columns, strict=True)]
    rows = choose([], [["Device 7"], ["Firmware", "2"], []]) + rows
    rows += choose([], [[]], [["Total", *["1"] * (len(columns) - 1)]], [["End of file"]])
    text = io.StringIO()
    quoting, newline = choose(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), choose("\n", "\r\n", "\r")
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=newline).writerows(rows)
    encoding = choose("utf-8", "utf-8-sig", "utf-16", *["cp1252"] * (minus == "-"))
    suffix = choose(*COMPRESSORS)
    path = tmp_path_factory.getbasetemp() / f"dialect.csv{suffix}"
    path.write_bytes(COMPRESSORS[suffix](text.getvalue().encode(encoding)))

    result = read_labelled(path, window=WINDOW)
    expected = values.astype(np.float32).reshape(-1, WINDOW, len(names)).transpose(0, 2, 1)
    assert np.array_equal(result.windows.samples, expected)
    assert result.labels.tolist() == labels[::WINDOW].tolist()
    assert result.windows.rate == pytest.approx(rate, 1e-4)
    assert result.windows.channels == tuple(names)
    assert set(result.windows.input_spec.units) == {"m/s²"}


@pytest.mark.parametrize(
    ("unit", "target_unit", "factor"),
    [
        ("g", "m/(s^2)", 9.80665),
        ("G", "m/s2", 9.80665),
        ("G", "µT", 100),
        ("mG", "uT", 0.1),
        ("deg/sec", "rad/s", np.pi / 180),
        ("rpm", "dps", 6),
        ("MV", "UV", 1000),
        ("microvolts", "mv", 1e-3),
        ("M/S²", "m s^-2", 1),
        ("hpa", "mmHg", 0.750062),
        ("mA", "A", 1e-3),
        ("km/h", "m/s", 1 / 3.6),
        ("g", "µT", None),
        ("Hz", "rad/s", None),
        ("s**3**3**3**3", "s", None),
    ],
)
def test_units_convert(unit, target_unit, factor):
    assert compute_conversion_factor(unit, target_unit) == (factor and pytest.approx(factor, 1e-5))
