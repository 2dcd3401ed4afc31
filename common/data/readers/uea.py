"""The `.ts` files of the UEA and UCR archives: a line for each window."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..windows import ReadReport
from .arrays import from_windows
from .job import Job, check_size
from .signals import HoleFiller
from .windowing import Annotations, Part


def read(path: Path, job: Job) -> Iterator[Part]:
    header: dict[str, str] = {}
    cases, names = [], []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in map(str.strip, file):
            if line.startswith("@"):
                key, *words = line.lower().split()
                header[key] = words[0] if words else ""
                if header.get("@timestamps") == "true" or header.get("@targetlabel") == "true":
                    raise InputError(
                        f"{path} has time stamps or regression targets", "Give values and classes"
                    )
            elif line and "@data" in header and not line.startswith("#"):
                fields = line.split(":")
                names += [fields.pop().strip()] if header.get("@classlabel") == "true" else []
                values = (field.replace("?", "nan").split(",") for field in fields)
                cases.append([np.array(series, np.float32) for series in values])
    lengths = {len(series) for case in cases for series in case}
    length = max(lengths)
    if len(lengths) > 1 or header.get("@equallength") == "false":
        length = job.shape[-1] if job.shape else job.steps("window", job.rate) or length
        job.note(f"Series of unequal length were each stretched to {length} steps")
    check_size(4 * len(cases) * len(cases[0]) * length, path)
    counts: Counter[str] = Counter()
    samples = np.array(
        [[_resample_series(series, length, counts) for series in case] for case in cases]
    )
    (part,) = from_windows({"samples": samples}, job, str(path), is_channels_first=True)
    labels = Annotations(np.arange(len(names)), names) if names and job.labelled else None
    yield Part(part.samples, part.origin.with_report(ReadReport(counts)), labels)


def _resample_series(series: np.ndarray, length: int, counts: Counter[str]) -> np.ndarray:
    filler = HoleFiller(max(1, len(series) // 20))
    mended, holes = filler.push(series, is_final=True)
    counts["filled"] += filler.filled_count
    positions = np.linspace(0, len(series) - 1, length)
    return np.interp(positions, np.arange(len(series)), series if len(holes) else mended)
