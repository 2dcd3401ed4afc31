"""Runs every benchmark at its smallest size on synthetic data, to show that each still works."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from sourcefree.simulations.datasets.synthetic import simulate_wearer

ARGUMENTS = {
    "calibration": "--windows 60",
    "calls": "--sizes 60",
    "commands": "{data}/train_0.npz {data}/train_1.npz --epochs 1 --rounds 1",
    "fleet": "{data} --fleets 2:20",
    "natural_drift": "--source {data}/train_0.npz --seeds 1 --epochs 1 --snapshots"
    + " {data}/snapshot.npz" * 3,
    "reading": "--gigabytes 0.001",
    "serving": "--clients 4 --width 64",
    "thresholds": "{data} --seeds 1",
    "training": "--shapes HAR --windows 40 --epochs 1 --members 1 2 --values 20000 --rounds 1",
}


def run_benchmark(path: Path, data_directory: str) -> str:
    arguments = [each.format(data=data_directory) for each in ARGUMENTS[path.stem].split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, path, *arguments], text=True, env=environment)
    return f"{path.name}\n{output}"


if __name__ == "__main__":
    scripts = sorted(Path(__file__).parent.glob("*.py"))
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(2) as pool:
        for wearer in (0, 1):
            samples, labels = simulate_wearer(wearer, 8)
            for split in ("train", "test"):
                np.savez(Path(directory, f"{split}_{wearer}.npz"), samples=samples, labels=labels)
        samples, labels = simulate_wearer(0, 10)
        np.savez(Path(directory, "snapshot.npz"), samples=samples, labels=labels)
        for task in (Path(directory, name) for name in ("first", "second")):
            task.mkdir()
            for name in ("train_source", "train_1", "test_1"):
                shutil.copy(
                    Path(directory, f"{name.replace('source', '0')}.npz"), task / f"{name}.npz"
                )
        benchmarks = [path for path in scripts if path.stem not in ("plain", "quick")]
        for report in pool.map(lambda path: run_benchmark(path, directory), benchmarks):
            print(report, flush=True)
