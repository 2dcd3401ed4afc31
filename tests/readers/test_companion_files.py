"""Hypnograms as scoring programs export them, and what MATLAB files hold beside their signals."""

import datetime

import edfio
import numpy as np
import pytest
import scipy.io

from sourcefree.common.data.readers import read_labelled, read_windows

NOISE = np.random.default_rng(0).normal(size=1200)


def read_night(directory, annotations=None):
    signals, start = [edfio.EdfSignal(NOISE, 10, label="C3")], datetime.time(23, 59)
    edfio.Edf(signals, starttime=start, annotations=annotations).write(directory / "n1.edf")
    data = read_labelled(directory / "n1.edf", window="30s")
    return dict(zip(data.windows.metadata.start.tolist(), data.labels.tolist(), strict=True))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "n1.txt",
            "Sleep Stage\tTime [hh:mm:ss]\tDuration[s]\nW\t23.59.30\t30\nS2\t00.00.00\t30\n",
            {30: "W", 60: "S2"},
        ),
        (
            "n1_sleepscoring.txt",
            "Date, Recording onset, Duration, Annotation\n"
            "01.01.01, 30, 30, N1\n02.01.01, 60, 30, N2\n",
            {30: "N1", 60: "N2"},
        ),
        ("n1_hypnogram.csv", "epoch,stage\n1,W\n2,N1\n4,R\n", {0: "W", 30: "N1", 90: "R"}),
        ("HypnogramAASM_n1.txt", "5\n3\n2\n2\n", {0: 5, 30: 3, 60: 2, 90: 2}),
        ("n1.txt", "0\n1\n2\n5\n", {0: 0, 30: 1, 60: 2, 90: 5}),
        ("n1.txt", "Light\nDeep\nSWS\nREM\n", {0: "Light", 30: "Deep", 60: "SWS", 90: "REM"}),
    ],
)
def test_a_text_hypnogram_labels_its_epochs(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert read_night(tmp_path) == expected


def test_digits_among_stages_without_durations_are_stages(tmp_path):
    annotations = [edfio.EdfAnnotation(30 * i, None, text) for i, text in enumerate("W12R")]
    assert read_night(tmp_path, annotations) == {0: "W", 30: "1", 60: "2", 90: "R"}


def test_an_empty_cell_is_no_recording(tmp_path):
    runs = np.array([NOISE[:600], np.zeros((0, 0)), NOISE[600:]], object)
    scipy.io.savemat(tmp_path / "a.mat", {"runs": runs, "fs": 100})
    assert np.allclose(read_windows(tmp_path / "a.mat", window=50).samples.ravel(), NOISE)


def test_a_sample_rate_overrules_a_shaft_rate(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"bearing": {"rate": 25, "gs": NOISE, "sr": 48828}})
    assert read_windows(tmp_path / "a.mat", window=50).rate == 48828
