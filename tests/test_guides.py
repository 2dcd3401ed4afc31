"""The guides' commands and the reference's Python, run as written on synthetic files."""

import csv
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
import scipy.io

from sourcefree.simulations.datasets.synthetic import simulate_wearer

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S))


@pytest.fixture(autouse=True)
def homes(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), os.pathsep)
    Path("vendor-home").symlink_to(site.vendor)
    Path("client-home").symlink_to(site.client)


def follow(guide, result):
    done = subprocess.run(["sh", "-ec", blocks(guide, "sh")], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, [
        row["label"] for row in csv.DictReader(Path(result).read_text().split("\n"))
    ]


def tones(path, rate, seconds, frequencies):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    time = np.arange(round(rate * seconds)) / rate
    signal = np.concatenate([np.sin(2 * np.pi * each * time) for each in frequencies])
    return signal + np.random.default_rng(0).normal(0, 0.3, len(signal))


def wearer(number, titles):
    samples, labels = simulate_wearer(number, 10)
    order = np.argsort(labels)
    rows = pd.DataFrame(samples[order].transpose(0, 2, 1).reshape(-1, 3), columns=titles)
    return rows.assign(time=rows.index / 50, subject=number, activity=labels[order].repeat(128))


def write_sensors(rows, paths, titles):
    """Write the acceleration of `rows` to one file, and its rotated movement as a gyroscope."""
    values, times = rows[["x", "y", "z"]], 1_435_991_056_000 + 20 * rows.index
    movement = (values - values.rolling(25, min_periods=1).mean())[["y", "z", "x"]]
    for path, sensor in zip(paths, (values, movement), strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        table = sensor.set_axis(titles[1:], axis=1).assign(**{titles[0]: times})[titles]
        table.reset_index(drop=True).to_csv(path, index_label="id")


def test_the_wearable_guide():
    titles = ["attr_time", "attr_x", "attr_y", "attr_z"]
    for number in (1, 2):
        for activity, rows in wearer(number, [*"xyz"]).groupby("activity"):
            path = f"realworld/proband{number}/data/{{}}_{activity}_forearm.csv"
            write_sensors(rows, map(path.format, ("acc", "Gyroscope")), titles)
    phone = wearer(2, [*"xyz"])
    write_sensors(phone, ("phone/acc.csv", "phone/gyro.csv"), ["time", *"xyz"])
    for path in Path("phone").iterdir():
        pd.read_csv(path, index_col="id")[::2].to_csv(path, index=False)
    printed, labels = follow("guides/wearable.md", "activity.csv")
    assert "held-out subjects" in printed
    assert np.mean(labels == phone.activity.to_numpy()[63::64][: len(labels)]) > 0.8

    newcomer = wearer(14, [*"xyz"])
    write_sensors(newcomer, ("wearer/acc.csv", "wearer/Gyroscope.csv"), titles)
    first, second = re.findall(
        r"```sh\n(.*?)```", (DOCS / "guides/new-wearer.md").read_text(), re.S
    )
    subprocess.run(["sh", "-ec", first], check=True)
    table, truth = pd.read_csv("labels.csv"), newcomer.activity.to_numpy()
    table.assign(label=truth[(50 * table.start + 63).astype(int)]).to_csv("labels.csv", index=False)
    subprocess.run(["sh", "-ec", second], check=True)
    assert np.mean(pd.read_csv("activity.csv").label[::2] == truth[::128]) > 0.9


def test_the_sleep_guide():
    nights = [f"sleep-cassette/SC40{subject}1E" for subject in (0, 1)]
    for path, rate in (
        *((f"{night}0-PSG.edf", 100) for night in nights),
        ("patients/p1/a.edf", 200),
    ):
        signal = edfio.EdfSignal(tones(path, rate, 300, [10, 2]), rate, label="EEG Fpz-Cz")
        edfio.Edf([signal]).write(path)
    spans = (0, 300, "W"), (300, 150, "3"), (450, 150, "4")
    stages = [edfio.EdfAnnotation(*span, f"Sleep stage {stage}") for *span, stage in spans]
    for night in nights:
        edfio.Edf([], annotations=stages).write(f"{night}C-Hypnogram.edf")
    printed, labels = follow("guides/sleep.md", "p1.csv")
    assert "held-out subjects" in printed
    assert "kappa 1.000" in printed
    assert labels == ["Sleep stage W"] * 10 + ["Sleep stage 3"] * 10


def test_the_bearing_guide():
    for bearing, tone in (("K001", 900), ("KI01", 5000)):
        name = f"N15_M07_F10_{bearing}_1"
        path = f"paderborn/{bearing}/{name}.mat"
        signals = [("force", np.ones(12_800)), ("vibration_1", tones(path, 64_000, 3.2, [tone]))]
        scipy.io.savemat(path, {name: {"Y": np.array(signals, [("Name", "O"), ("Data", "O")])}})
    signal = tones("plant/pump/a.mat", 32_000, 3.2, [900])
    scipy.io.savemat("plant/pump/a.mat", {"z": signal})
    printed, labels = follow("guides/bearings.md", "pump.csv")
    assert "pump: Adapted, because the data lacks the frequencies over" in printed
    assert labels == ["healthy"] * 40

    healthy = tones("normal/a.mat", 32_000, 6.4, [900])
    recordings = {"normal/a": healthy[:102400], "incoming/monday": healthy[102400:]}
    recordings["incoming/tuesday"] = tones("incoming/a.mat", 32_000, 3.2, [5000])
    for name, signal in recordings.items():
        scipy.io.savemat(f"{name}.mat", {"z": signal})
    subprocess.run(["sh", "-ec", blocks("guides/new-machine.md", "sh")], check=True)
    monday, tuesday = (json.loads(p.read_text()) for p in sorted(Path().glob("monitor/verdicts/*")))
    assert (monday["verdict"], monday["class_shares"]["healthy"]) == ("ok", 1)
    assert tuesday == json.loads(blocks("guides/new-machine.md", "json"))


def test_the_readme():
    for name in ("vendor-home", "client-home"):
        Path(name).unlink()
    for number, name in enumerate(("labelled.csv", "private.csv")):
        wearer(number, ["x", "y", "z"]).to_csv(name, index=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = blocks("../README.md", "sh").replace("7443", str(free.getsockname()[1]))
    *first, serve = script[script.index("# The vendor") : script.index("\n\n# The client")].split(
        "\n"
    )
    subprocess.run(["sh", "-ec", "\n".join(first)], check=True)
    with subprocess.Popen(serve.split(), stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            subprocess.run(["sh", "-ec", script[script.index("# The client") :]], check=True)
        finally:
            server.terminate()
    assert set(pd.read_csv("predictions.csv").label) > {"run", "walk"}


def test_every_link_leads_somewhere():
    for page in (DOCS.parent / "README.md", *DOCS.rglob("*.md")):
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


def test_the_python_of_the_reference(waves):
    samples, labels = waves()
    names = {"samples": samples, "labels": labels, "unlabelled": waves(seed=1)[0]}
    exec(blocks("reference.md", "python"), names)
    assert names["estimator"].score(samples, labels) > 0.9
    assert names["network"].list_members()[0].encoder.plain
