import re

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sourcefree.common.data.readers import read_labelled, read_windows
from sourcefree.common.data.readers.tables import delimited
from sourcefree.common.errors import InputError

ROWS = 200
VALUES = np.random.default_rng(0).normal(size=(ROWS, 3)).round(4)
WINDOWS = VALUES.astype(np.float32).reshape(5, 40, 3).transpose(0, 2, 1)
STEPS = np.arange(ROWS)


def frame(**columns):
    base = {"time": STEPS / 50, **dict(zip("xyz", VALUES.T, strict=True))}
    base["label"] = np.where(STEPS < 90, "sit", "walk")
    return pd.DataFrame({k: v for k, v in (base | columns).items() if v is not None})


def text(**columns):
    return frame(**columns).to_csv(index=False)


CLEAN = text()
ISO = pd.Timestamp("2027-01-31 23:59:59") + pd.to_timedelta(20 * STEPS, "ms")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        (tmp_path / "d.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(tmp_path / "d.csv", **{"window": 40, **options})

    return run


AS_SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal commas": "\n".join(
        '"' + '","'.join(r.split(";")) + '"' for r in GERMAN.split()
    ),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title rows": "Wrist export\nRate,50\n\nDevice 7,,,,\n" + CLEAN,
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,,\n \n", 7) + ",,,,\n\n",
    "spaces": CLEAN.replace(",", ", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "a comma after the titles alone": CLEAN.replace("\n", ",\n", 1),
    "commas after the data alone": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "row of unknown units": CLEAN.replace("label\n", "label\nsec,counts,counts,counts,\n"),
    "upper case": CLEAN.replace("time,x,y,z,label", "TIME,X,Y,Z,Label"),
    "row of units": CLEAN.replace("label\n", "label\ns,g,g,g,\n"),
    "row numbers": frame().to_csv(),
    "ISO times": text(time=ISO),
    "ISO times with a zone": text(time=ISO.tz_localize("+02:00").map(pd.Timestamp.isoformat)),
    "times of day": text(time=(ISO - pd.Timedelta("1h")).strftime("%H:%M:%S.%f")),
    "epoch seconds": text(time=1.8e9 + STEPS / 50),
    "epoch milliseconds": text(time=18 * 10**11 + 20 * STEPS),
    "epoch nanoseconds": text(time=18 * 10**17 + 2 * 10**7 * STEPS),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": CLEAN.replace("x,y", "x (°/s),y (m/s²)").encode("cp1252"),
    "typographic minus": CLEAN.replace("-", "−"),
    "semicolon after each row": CLEAN.replace("\n", ";\n").replace(";", "", 1),
    "aligned by spaces": frame().to_string(index=False),
    "totals": CLEAN + "Total,1.5,2.5,3.5,\nMean,0.1,0.2,0.3,\n",
    "totals with no word": text(time=None).replace("x,y,z", "# Fs = 50 Hz\nx,y,z")
    + ",".join(map(str, VALUES.sum(0).round(4)))
    + ",walk\n",
    "summary below": CLEAN + "\nlabel,rows\nsit,90\nwalk,110\n",
    "summary above": "minute,a,b,c,d\n1,0.5,0.5,0.5,0.5\n2,0.1,0.1,0.1,0.1\n\n" + CLEAN,
    "repeated titles": CLEAN.replace("\n2.0,", "\ntime,x,y,z,label\n2.0,"),
    "remark": CLEAN.replace("\n2.0,", "\n# battery low, 5%\n2.0,"),
    "cut off": CLEAN + "4.0,1",
    "late marker": CLEAN.replace("walk\n", "walk,0\n"),
    "day first": text(time=ISO.strftime("%d/%m/%Y %H:%M:%S.%f")),
    "month name": text(time=ISO.strftime("%b %d, %Y %I:%M:%S.%f %p")),
    "zone name": text(time=ISO.strftime("%Y-%m-%d %H:%M:%S.%f+0100 [Europe/Oslo]")),
    "midnight": text(time=ISO.strftime("%H:%M:%S.%f")),
    "minutes and seconds": text(time=ISO.strftime("%M:%S.%f")),
    "day numbers": text(time=46_418.4 + STEPS / 50 / 86_400),
    "packets": text(time=18 * 10**11 + 200 * (STEPS // 10)),
    "whole seconds": text(time=STEPS // 50),
    "clock under another title": text(time=18 * 10**17 + 2 * 10**7 * STEPS).replace("time", "q"),
    "counters": text(seq=STEPS + 9000, packet=STEPS % 64, other=(STEPS + 200) % 256),
    "second clock": text(time=STEPS / 50, sensor_time=10**12 + 20 * STEPS),
    "spelled unit": text(time=20 * STEPS).replace("time", "elapsedMilliseconds"),
    "stated milliseconds": text(time=20 * STEPS).replace("time", "time_ms"),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    data = read(AS_SAVED[form])
    assert np.array_equal(data.windows.samples, WINDOWS)
    assert data.labels.tolist() == ["sit", "sit", "walk", "walk", "walk"]
    assert data.windows.rate == 50
    assert (data.windows.metadata.start[1], data.windows.metadata.end[1]) == pytest.approx(
        [0.8, 1.6]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text(time=20 * STEPS), "seconds or a smaller unit"),
        (text(time=ISO.strftime("%d Okt %Y %H:%M:%S.%f")), "'31 Okt.*which is no time"),
        (text(time=1.8e12 + 0 * STEPS), "repeats its times"),
        (text(time=-STEPS / 50), "backward"),
        (text(time=None, x=STEPS, y=None, z=None), "looks like a signal"),
        ("x;y;label\n" + "1,234;987;a\n" * 50, "decimals or thousands"),
        ("x\ty\tlabel\n" + "0.5 g\t9.5\ta\n" * 50, "Line 2 .* column 'x'"),
        ("0,12\n0,345\n" * 50, "one decimal number, or two columns"),
        (CLEAN + text().replace("x,y", "y,x"), "two tables: line 202"),
        (CLEAN[:3000].rpartition("\n")[0] + "\n" + CLEAN.replace("x,", "a,"), "two tables"),
        (CLEAN.replace("walk", '"walk', 1), "Line 92 .* quote"),
        (CLEAN.replace("x,y", "x,x"), "more than once"),
        (CLEAN.replace("x,y,z", "x,y"), "looks like titles"),
        (text(time=VALUES[:, 0] + STEPS / 9), "backward"),
        (text(time=12 * 10**14 + 2 * 10**7 * STEPS), "seconds or a smaller unit"),
        ("", "no rows"),
        (text(x=np.where(STEPS < 5, 1, np.nan)), "missing values"),
        (text(label=None), "no labels"),
        (CLEAN[:400].rpartition("\n")[0], "no whole window of 40"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_broken_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_large_file_is_read_in_pieces_that_end_with_a_line(read, monkeypatch):
    for name, size in {"_CHUNK_BYTES": 1999, "_PIECE_BYTES": 300, "_TAIL_BYTES": 100}.items():
        monkeypatch.setattr(delimited, name, size)
    for form in ("title rows", "CR", "UTF-16", "totals", "semicolon after each row"):
        assert np.array_equal(read(AS_SAVED[form]).windows.samples, WINDOWS)
    windows = read(CLEAN.replace(f",{VALUES[140, 1]},", ",ERR,")).windows
    assert windows.report.counts["filled"] == 1 and "line 142" in windows.notes[0]


def test_options_settle_what_the_file_leaves_open(read):
    content = text(time=20 * STEPS).replace("time", "when").replace("label", "doing")
    options = {"time_column": "When", "label_column": "doing", "channels": ["z", "x"]}
    data = read(content, window="0.8s", stride="400ms", rate=50, **options)
    assert np.array_equal(data.windows.samples[::2], WINDOWS[:, [2, 0]])
    assert (data.windows.input_spec.time, data.windows.input_spec.stride) == ("when", 20)


@given(
    st.lists(st.tuples(st.integers(1, 60), st.booleans()), min_size=1, max_size=6),
    st.integers(2, 20),
    st.integers(1, 25),
)
def test_a_window_never_spans_a_gap_or_two_subjects(stretches, window, stride):
    parts, clock, subject = [], 0, 0
    for number, (length, new_subject) in enumerate([(200, True), *stretches]):
        subject, clock = subject + new_subject, clock + (0 if new_subject else 2)
        steps = clock + np.arange(length)
        parts.append(pd.DataFrame({"t": steps / 8, "user": subject, "a": number, "b": steps}))
        clock += length
    windows = read_windows(pd.concat(parts), window=window, stride=stride, channels=["a", "b"])
    assert len(windows) == sum(len(range(0, len(p) - window + 1, stride)) for p in parts)
    assert not np.ptp(windows.samples[:, 0], axis=1).any()
    assert windows.metadata.start * 8 == pytest.approx(windows.samples[:, 1, 0])


def test_subjects_whose_rows_take_turns_are_told_apart():
    both = pd.concat([frame(subject="a"), frame(subject="b", x=9.0)]).sort_values("time")
    windows = read_windows(both, window=40)
    assert np.array_equal(windows.samples[windows.metadata.subject == "a"], WINDOWS)


@pytest.mark.parametrize("times", [STEPS / 50, None])
def test_short_holes_are_filled_and_long_ones_drop_their_windows(read, times):
    table = frame(time=times)
    table.loc[[10, 11], "x"] = np.nan
    table.loc[75:79, ["x", "y", "z"]] = np.nan
    windows = read(table.to_csv(index=False)).windows
    assert (windows.report.counts["filled"], windows.report.counts["dropped"]) == (2, 1)
    assert windows.samples[0, 0, 9:13] == pytest.approx(np.linspace(*VALUES[[9, 12], 0], 4), 1e-5)
    assert np.array_equal(windows.samples[1:], WINDOWS[2:])


@pytest.mark.parametrize("clock", ["jitter", "lost rows", "rounded"])
def test_an_uneven_clock_still_gives_the_signal(clock):
    random, times = np.random.default_rng(0), np.arange(2560) / 128
    if clock == "jitter":
        times[1:] += random.uniform(-0.6, 0.6, 2559) / 128
        times.sort()
    elif clock == "lost rows":
        times = np.delete(times, np.arange(7, 2500, 25))
    table = pd.DataFrame({"time": times.round(3), "a": np.sin(6 * times)})
    windows = read_windows(table, window=128, rate=128)
    assert len(windows) >= 19
    for samples, start in zip(windows.samples, windows.metadata.start, strict=True):
        assert samples[0] == pytest.approx(np.sin(6 * (start + np.arange(128) / 128)), abs=0.02)


def test_resampling_removes_what_the_new_rate_cannot_hold():
    times = np.arange(2000) / 200
    table = pd.DataFrame({"time": times, "a": 9.8 + np.sin(10 * times) + np.sin(300 * times)})
    middle = read_windows(table, window=100, rate=50).samples[2, 0]
    assert middle == pytest.approx(9.8 + np.sin(10 * (4 + np.arange(100) / 50)), abs=0.01)


def test_a_label_needs_over_half_of_its_window(read):
    data = read(text(label=np.repeat([1.0, 2, np.nan, 3], [21, 39, 59, 81])))
    assert data.labels.tolist() == [1, 3, 3]
    assert any(re.match("Left out 2 windows", note) for note in data.windows.notes)


@pytest.mark.parametrize("label", ["None", "a;b", "a"])
def test_labels_never_bend_the_signal(read, label):
    table = frame(time=None, y=None, z=None, label=np.where(STEPS < 40, label, ""))
    for style in ({}, {"sep": ";", "decimal": ","}):
        data = read(table.to_csv(index=False, **style))
        assert np.array_equal(data.windows.samples, WINDOWS[:1, :1])
        assert data.classes == (label,)


def test_blank_lines_in_one_column_are_a_hole(tmp_path):
    (tmp_path / "d.csv").write_text("a\n" + "1.5\n" * 60 + "\n" * 20 + "2.5\n" * 40)
    assert read_windows(tmp_path / "d.csv", window=40).report.counts["dropped"] == 1


def test_each_subject_has_its_own_rate():
    both = pd.concat([frame(subject="a"), frame(subject="b", time=STEPS / 200)])
    windows = read_windows(both, window=10, rate=50)
    assert windows.metadata.subject.tolist() == ["a"] * 20 + ["b"] * 5


def test_arrow_gets_no_python_callback_or_buffer(read, monkeypatch):
    """An Arrow thread that releases a Python object can deadlock at interpreter shutdown."""
    calls, read_csv = [], pyarrow.csv.read_csv

    def record_call(stream, reading, parsing, converting):
        calls.append((isinstance(stream, pyarrow.PythonFile), parsing.invalid_row_handler))
        return read_csv(stream, reading, parsing, converting)

    monkeypatch.setattr(pyarrow.csv, "read_csv", record_call)
    content = AS_SAVED["title rows"].replace("walk\n", "walk\n,,\n \t\n", 3)
    assert np.array_equal(read(content).windows.samples, WINDOWS)
    assert set(calls) == {(False, None)}
