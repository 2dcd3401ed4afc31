"""Data sets as publishers lay them out: fields in names, listings, sessions and hypnograms."""

import datetime

import edfio
import hdf5storage
import numpy as np
import pandas as pd
import pytest
import scipy.io
import soundfile

from sourcefree.common.data.readers import list_files, read_labelled, read_windows
from sourcefree.common.errors import InputError
from sourcefree.vendor.training.validation import split

SIGNAL = np.random.default_rng(0).normal(size=(200, 2)).round(3).astype(np.float32)
STAGES = ["W", "W", "N1", "N3", "R", "R"]


def write_recording(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns or {"x": SIGNAL[:, 0]}).to_csv(path, index=False)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("s{}_{}_50Hz_1.csv", "s{subject}_{label}_{rate}Hz_*.csv"),
        ("p{}/{}/50.dat", "p{subject}/{label}/{rate}.dat"),
        ("{}-{} (50).csv", "{subject}-{label} ({rate})"),
    ],
)
def test_a_pattern_finds_subject_label_and_rate(tmp_path, name, pattern):
    for subject, label in (("1", "run"), ("1", "sit"), ("2", "run")):
        write_recording(tmp_path / name.format(subject, label))
    write_recording(tmp_path / "other.csv")
    data = read_labelled(tmp_path, window="4s", pattern=pattern)
    assert data.labels.tolist() == ["run", "sit", "run"]
    assert data.windows.metadata.subject.tolist() == ["1", "1", "2"]
    assert data.windows.rate == 50 and "other.csv" in data.windows.notes[0]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{label}_*.csv", "'stairs' or 'stairs_up'"),
        ("{klass}.csv", "unknown field"),
        ("x{label}.csv", "matches no file"),
    ],
)
def test_a_pattern_that_does_not_fit_is_refused(tmp_path, pattern, cause):
    for name in ("walk_take1", "stairs_up_take1"):
        write_recording(tmp_path / f"{name}.csv")
    with pytest.raises(InputError, match=cause):
        read_labelled(tmp_path, window=50, pattern=pattern)
    assert read_labelled(tmp_path, window=50, pattern="{label}_take*").classes[0] == "stairs_up"


def test_a_listing_gives_each_file_its_fields(tmp_path):
    for name in "abc":
        write_recording(tmp_path / "raw" / f"{name}.csv")
    listing = tmp_path / "index.csv"
    rows = "Participant;Path;Condition;Fs (Hz)\n7;raw\\a.csv;ok;50\n8;raw/b.csv;worn;100\n"
    listing.write_text(rows, "utf-16")
    for source in (listing, tmp_path):
        data = read_labelled(source, window="2s", label_column="Condition")
        assert data.labels.tolist() == ["ok", "ok", "worn"]
        assert data.windows.metadata.subject.tolist() == ["7", "7", "8"]
    assert tmp_path / "raw/a.csv" in list_files(listing)
    listing.write_text(rows + "9;raw/d.csv;ok;50\n")
    with pytest.raises(InputError, match=r"d\.csv, which is no data file"):
        read_windows(listing, window=50)


def write_session(directory, prefix="", offset=0.0):
    for name, rate, start in (("acc", 50, 0.0), ("gyro", 100.3, 2.013)):
        times = start + np.arange(round(600 * rate)) / rate
        write_recording(
            directory / f"{prefix}{name}.csv", time=1.8e9 + offset + times, x=np.sin(2 * times)
        )


def test_joined_sensors_stay_in_step_for_ten_minutes(tmp_path):
    write_session(tmp_path)
    (tmp_path / "Metadata.csv").write_text("device,platform\nPixel,android\n")
    windows = read_windows(tmp_path, window=100, join=True)
    assert windows.channels == ("acc_x", "gyro_x")
    assert windows.samples[:, 0] == pytest.approx(windows.samples[:, 1], abs=0.01)
    assert windows.metadata.timestamp[0] == pytest.approx(1.8e9 + 2.013, abs=1e-3)
    (tmp_path / "Metadata.csv").unlink()
    assert "pass --join" in read_windows(tmp_path, window=100).notes[0]


def test_sessions_in_one_directory_need_a_pattern(tmp_path):
    write_session(tmp_path, "ann_")
    write_session(tmp_path, "bob_", 9000)
    with pytest.raises(InputError, match="--pattern"):
        read_windows(tmp_path, window=100, join=True)
    for pattern in ("{subject}_{sensor}.csv", "{subject}_*.csv"):
        windows = read_windows(tmp_path, window=100, join=True, pattern=pattern)
        assert windows.channels == ("acc_x", "gyro_x")
        assert set(windows.metadata.subject) == {"ann", "bob"}
    with pytest.raises(InputError, match="share 0 s"):
        read_windows([tmp_path / "ann_acc.csv", tmp_path / "bob_gyro.csv"], window=9, join=True)


def write_night(path, annotations=()):
    signal = edfio.EdfSignal(np.sin(np.arange(1800.0)), 10, label="EEG")
    spans = [edfio.EdfAnnotation(*each) for each in annotations]
    edfio.Edf([signal], annotations=spans, starttime=datetime.time(23, 59)).write(path)
    return path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("night-Hypnogram.txt", "\n".join(STAGES)),
        ("night.txt", "stage\r\n" + "\r\n".join(STAGES)),
        ("Hypnogram_night.txt", "[hypnogram]\n" + "".join(f"{s}\n" * 6 for s in STAGES)),
        ("night_stages.csv", "epoch,stage\n" + "".join(f"{i},{s}\n" for i, s in enumerate(STAGES))),
        ("night.hyp", "onset\tduration\tstage\n0\t60\tW\n60\t30\tN1\n90\t30\tN3\n120\t60\tR\n"),
        ("night_hypno.csv", "23:59:00;W\n00:00:00;N1\n00:00:30;N3\n00:01:00;R\n"),
    ],
)
def test_a_text_hypnogram_labels_its_night(tmp_path, name, text):
    write_night(tmp_path / "night.edf")
    (tmp_path / name).write_text(text)
    for source in (tmp_path, tmp_path / "night.edf"):
        assert read_labelled(source, window="30s").labels.tolist() == STAGES
    assert len(read_windows(tmp_path, window="30s")) == 6


def test_a_hypnogram_of_another_length_is_refused(tmp_path):
    (tmp_path / "night-Hypnogram.txt").write_text("W\n" * 25)
    with pytest.raises(InputError, match="25 stages"):
        read_labelled(write_night(tmp_path / "night.edf"), window="30s")


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ([(0, 60, "W"), (60, 30, "S2"), (90, 30, "Deep"), (120, 60, "R")], "W W S2 Deep R R"),
        (
            [(0, None, "Wake"), (35, 22, "Apnea"), (90, None, "?"), (120, 0, "REM")],
            "Wake " * 3 + "REM REM",
        ),
        ([(2, 28, "L"), (31, 29, "R"), (62, 28, "R")], "L R R"),
    ],
)
def test_stages_are_told_from_events(tmp_path, annotations, expected):
    path = write_night(tmp_path / "a.edf", annotations)
    assert read_labelled(path, window="30s").labels.tolist() == expected.split()


def test_an_edf_header_and_annotations_as_devices_write_them(tmp_path):
    signals = [
        edfio.EdfSignal(
            SIGNAL[:, 0] + 0.0, 10, label="C3", physical_dimension="uV", physical_range=(-7, 7)
        )
    ] * 2
    content = edfio.Edf(signals, annotations=[edfio.EdfAnnotation(0, 20, "ferme")]).to_bytes()
    content = content.replace(b"ferme", b"ferm\xe9").replace(b"-7      ", b"7       ", 1)
    (tmp_path / "a.edf").write_bytes(content)
    data = read_labelled(tmp_path / "a.edf", window="10s")
    assert (data.classes, data.windows.channels) == (("fermé",), ("C3", "C3 #2"))
    assert data.windows.input_spec.units == ("", "uV")
    assert "'C3' has no calibration" in data.windows.notes[0]


def test_validation_holds_out_nights_or_else_files(tmp_path):
    for name in ("SC4001E0-PSG", "SC4002E0-PSG", "b", "c"):
        write_night(tmp_path / f"{name}.edf", [(0, 90, "Wake"), (90, 90, "N2")])
    data = read_labelled(tmp_path, window="30s")
    assert len(set(data.windows.metadata.subject)) == 3 and split(data)[0] == "subjects"
    held_out, train, held = split(read_labelled(tmp_path, window="30s", group_column="none"))
    files = data.windows.metadata.file
    assert held_out == "files" and set(files[train]).isdisjoint(files[held])


def test_merged_classes_add_up_and_travel_in_the_model(tmp_path, build_blueprint):
    labels = np.repeat(["3", "4", "1", "1", "9"], [35, 35, 30, 50, 50])
    write_recording(tmp_path / "a.csv", x=SIGNAL[:, 0], label=labels)
    data = read_labelled(tmp_path, window=100, label_map={4: 3})
    assert data.labels.tolist() == [3]
    data = read_labelled(tmp_path, window=25, label_map={4: 3, 9: ""})
    assert data.labels.tolist() == [3, 3, 3, 1, 1, 1]
    assert data.windows.input_spec.label_map == (("4", "3"),)
    again = read_labelled(tmp_path, None, build_blueprint(data.windows), label_map={9: ""})
    assert np.array_equal(again.labels, data.labels)


@pytest.mark.filterwarnings("ignore:The chararray class")  # in hdf5storage
@pytest.mark.parametrize("save", [scipy.io.savemat, hdf5storage.savemat])
@pytest.mark.parametrize("kind", ["cells", "structs"])
def test_matlab_holds_several_recordings(tmp_path, save, kind):
    runs = np.empty(2, object if kind == "cells" else [("X", object), ("label", object)])
    for index, (values, label) in enumerate(((SIGNAL[:130], "up"), (SIGNAL[130:], "down"))):
        runs[index] = values if kind == "cells" else (values, label)
    content = {"runs": runs, "fs": 10.0} | ({"labels": np.array([4, 5])} if kind == "cells" else {})
    save(str(tmp_path / "a.mat"), content)
    data = read_labelled(tmp_path / "a.mat", window="5s")
    assert np.array_equal(np.hstack(list(data.windows.samples)).T, SIGNAL[np.r_[:100, 130:180]])
    assert data.labels.tolist() == ([4, 4, 5] if kind == "cells" else ["up", "up", "down"])
    assert data.windows.metadata.start.tolist() == [0, 5, 13]


def test_numbered_matlab_runs_are_recordings(tmp_path):
    runs = {"run10": {"X": SIGNAL[100:]}, "run2": {"X": SIGNAL[:100]}}
    scipy.io.savemat(tmp_path / "a.mat", runs)
    samples = read_windows(tmp_path / "a.mat", window=100).samples
    assert np.array_equal(np.hstack(list(samples)).T, SIGNAL)


def test_wav_and_bdf_give_their_samples(tmp_path):
    soundfile.write(tmp_path / "a.wav", SIGNAL / 8, 100, "PCM_24")
    signals = [
        edfio.BdfSignal(v.astype(float) / 8, 100, label=n)
        for n, v in zip("ab", SIGNAL.T, strict=True)
    ]
    status = edfio.BdfSignal(np.arange(200.0) // 100, 100, label="Status")
    edfio.Bdf([*signals, status]).write(tmp_path / "a.bdf")
    for name in ("a.wav", "a.bdf"):
        windows = read_windows(tmp_path / name, window="2s")
        assert pytest.approx(SIGNAL / 8, abs=1e-6) == windows.samples[0].T
