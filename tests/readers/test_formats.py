import datetime
import gzip
import struct
import zipfile
import zlib

import edfio
import numpy as np
import pandas as pd
import pytest
import scipy.io
from PIL import Image

from sourcefree import client
from sourcefree.common.data.readers import job, read_labelled, read_windows
from sourcefree.common.errors import InputError

TIME = np.arange(1200) / 100


def night(path, *annotations, start="22:00:00"):
    signals = [
        edfio.EdfSignal(np.sin(TIME), 100, label="EEG Cz", physical_dimension="uV"),
        edfio.EdfSignal(np.sin(TIME[::4]), 25, label="Resp"),
    ]
    notes = [edfio.EdfAnnotation(*each) for each in annotations]
    signals = [] if "Hypnogram" in path.name else signals
    edfio.Edf(signals, annotations=notes, starttime=datetime.time.fromisoformat(start)).write(path)
    return path


def test_edf_channels_at_their_own_rates_come_to_one(tmp_path):
    data = read_labelled(night(tmp_path / "a.edf", (0, 4, "rest"), (8, 4, "task")), window="2s")
    assert data.labels.tolist() == ["rest", "rest", "task", "task"]
    assert data.windows.samples[1] == pytest.approx(np.sin([TIME[200:400]] * 2), abs=0.01)


@pytest.mark.parametrize("given", ["", "SC4001E0-PSG.edf"])
def test_a_hypnogram_labels_its_night_by_the_clock(tmp_path, given):
    night(tmp_path / "SC4001E0-PSG.edf")
    stages = (
        (0, 4, "Sleep stage W"),
        (1, 2, "Arousal"),
        (4, 2, "Sleep stage ?"),
        (6, 99, "Sleep stage 2"),
    )
    night(tmp_path / "SC4001EC-Hypnogram.edf", *stages, start="22:00:02")
    data = read_labelled(tmp_path / given, window="2s")
    assert [label[-1] for label in data.labels] == list("WW22")
    assert data.windows.metadata.start.tolist() == [2, 4, 8, 10]
    assert len(read_windows(tmp_path / given, window="2s")) == 6


def test_a_pause_in_an_edf_is_a_gap_and_a_cut_file_keeps_its_whole_records(tmp_path):
    content = night(tmp_path / "a.edf", (0, 1, "x")).read_bytes().replace(b"EDF+C", b"EDF+D")
    content = content.replace(b"+10\x14", b"+70\x14").replace(b"+11\x14", b"+71\x14")
    (tmp_path / "a.edf").write_bytes(content)
    assert read_windows(tmp_path / "a.edf", window="2s").metadata.start[-2:].tolist() == [8, 70]
    (tmp_path / "a.edf").write_bytes(content[:-9])
    windows = read_windows(tmp_path / "a.edf", window="2s")
    assert len(windows) == 5 and "11 whole records" in str(windows.notes)
    (tmp_path / "a.edf").write_bytes(content[:1100])
    with pytest.raises(InputError, match="truncated"):
        read_windows(tmp_path / "a.edf", window="2s")


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ({"data": np.sin(TIME), "t": TIME, "labels": TIME // 6}, None),
        ({"acc": {"data": np.sin(TIME)}, "gyro": {"data": TIME % 1}}, ("acc_data", "gyro_data")),
        ({"z10_1": np.sin(TIME)[:, None]}, None),
        ({"X097_DE_time": np.sin(TIME), "X097_FE_time": -TIME % 1}, ("DE_time", "FE_time")),
        ({"rig": {"data": np.c_[np.sin(TIME), TIME % 1], "names": ["a", "b"]}}, ("a", "b")),
    ],
)
def test_matlab_variables_are_channels(tmp_path, content, names):
    scipy.io.savemat(tmp_path / "a.mat", {**content, "Fs": 100, "rpm": 1797}, do_compression=True)
    windows = read_windows(tmp_path / "a.mat", window="3s")
    assert windows.channels == names
    assert windows.samples[:, 0].ravel() == pytest.approx(np.sin(TIME), abs=1e-6)


def test_matlab_windows_keep_one_channel(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"X": np.ones((2, 1, 30)), "label": ["up", "down"]})
    data = read_labelled(tmp_path / "a.mat")
    assert (data.windows.window_shape, data.classes) == ((1, 30), ("down", "up"))


def test_sub_folders_are_classes_and_no_window_spans_two_files(tmp_path):
    for name, value in (("10/b", 1), ("10/deep/a", 2), ("9/a", 3), ("9/.hidden", 4)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"{name}.npy", np.full((25, 2), value))
    (tmp_path / "README.txt").write_text("Notes")
    data = read_labelled(tmp_path, window=10)
    assert data.labels.tolist() == [9, 9, 10, 10, 10, 10]
    assert data.windows.samples.mean((1, 2)).tolist() == [3, 3, 1, 1, 2, 2]


def test_uea_series_of_unequal_length_are_stretched(tmp_path):
    (tmp_path / "a.ts").write_text("#x\n@classLabel true a b\n@data\n0,?,2:5,5,5:a\n0,4:1,1:b\n")
    data = read_labelled(tmp_path / "a.ts")
    assert data.windows.samples.tolist() == [[[0, 1, 2], [5, 5, 5]], [[0, 2, 4], [1, 1, 1]]]
    assert (data.labels.tolist(), data.windows.report.counts["filled"]) == (["a", "b"], 1)


def test_pictures_and_idx_files_give_the_same_images(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(2, 9, 12), dtype=np.uint8)
    (tmp_path / "a-images-idx3-ubyte").write_bytes(
        struct.pack(">4I", 0x803, 2, 9, 12) + pixels.data
    )
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(struct.pack(">2I2B", 0x801, 2, 0, 1))
    for label, image in enumerate(pixels):
        (tmp_path / f"pictures/{label}").mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / f"pictures/{label}/a.png")
    for name in ("a-images-idx3-ubyte", "pictures"):
        data = read_labelled(tmp_path / name)
        assert data.windows.samples[:, 0] == pytest.approx(pixels / 255)
        assert data.labels.tolist() == [0, 1]


def test_a_file_that_claims_to_expand_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file, file.open("samples.npy", "w") as inner:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**5, 10**5)}
        np.lib.format.write_array_header_1_0(inner, header)
    (tmp_path / "a-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, 10**9, 9, 9))
    )
    scipy.io.savemat(tmp_path / "a.mat", {})
    huge = zlib.compress(struct.pack("<II", 14, 2**32 - 8))
    with (tmp_path / "a.mat").open("ab") as file:
        file.write((struct.pack("<II", 15, len(huge)) + huge) * 3)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="over the limit of 8 GiB"):
            read_windows(path)


def test_the_limits_on_tables(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="1,025 channels"):
        read_windows(pd.DataFrame(np.ones((9, 1025))), window=8)
    with pytest.raises(InputError, match="1,000 classes"):
        read_labelled(pd.DataFrame({"a": 1.0, "label": range(1001)}), window=8)
    with pytest.raises(InputError, match="over the limit"):
        read_windows(np.ones(10**6), window=10**5, stride=1)
    pd.DataFrame({"a": np.zeros(10**5)}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(job, "MAX_BYTES", 10**5)
    with pytest.raises(InputError, match=r"a\.parquet would take"):
        read_windows(tmp_path / "a.parquet", window=8)


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("BasicMotions_TEST.ts", {"windows": 40, "channels": 6, "window_length": 100}),
        ("JapaneseVowels_TRAIN.ts", {"channels": 12, "classes": dict.fromkeys(range(1, 10), 30)}),
        ("IR2_600.mat", {"steps": 262_144, "channels": 1}),
        ("Subject00_2.edf", {"channels": 21, "seconds": 62, "sample_rate": 500}),
    ],
)
def test_real_files(real_data, name, facts):
    assert facts.items() <= client.inspect(real_data / "formats" / name).items()


def test_a_real_hypnogram_alone_has_no_signal(real_data):
    with pytest.raises(InputError, match="no signal"):
        client.inspect(real_data / "formats/SC4001EC-Hypnogram.edf")
