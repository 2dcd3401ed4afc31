"""The one data type: equal windows of a signal, or images. Labels are stored beside it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ..config.model_config import InputSpec
from ..config.schema import Label

_COUNT_NOTES = {
    "untimed_rows": "Left out {:,} rows that have no time",
    "empty_rows": "Skipped {:,} empty rows",
    "filled": "Filled {:,} missing values",
    "dropped": "Dropped {:,} windows with too many missing values",
    "short": "Left out {:,} segments that are shorter than a window",
    "idle": "{:,} windows hold only zeros: they have the status `no signal`, and are left out of "
    "training and adapting",
    "unlabelled": "Left out {:,} windows in which no label covers more than half",
}


@dataclass(frozen=True, eq=False)
class ReadReport:
    """What a reader repaired, omitted or assumed."""

    counts: Mapping[str, int] = field(default_factory=dict)  # by the keys of _COUNT_NOTES
    notes: tuple[str, ...] = ()
    column_roles: Mapping[str, str] = field(default_factory=dict)  # of tables, by title

    @classmethod
    def merge(cls, reports: Iterable[Self]) -> Self:
        counts, notes, roles = Counter[str](), {}, {}
        for report in reports:
            counts.update(report.counts)
            notes |= dict.fromkeys(report.notes)
            roles |= report.column_roles
        return cls(counts, tuple(notes), roles)


def find_idle_windows(samples: np.ndarray) -> np.ndarray:
    """Mark the windows of a time series that hold only zeros, as an idle logger writes them."""
    if samples.ndim != 3 or samples.shape[2] == 1:
        return np.zeros(len(samples), bool)
    is_idle = samples[:, 0, 0] == 0
    is_idle[is_idle] = [not samples[index].any() for index in np.flatnonzero(is_idle)]
    return is_idle


class WindowMetadata(NamedTuple):
    """One column for each fact about a window. An unknown value is None, or NaN for a time."""

    file: np.ndarray
    directory: np.ndarray  # the sub-directory of the directory that was read
    subject: np.ndarray
    start: np.ndarray  # in seconds from the file's first sample, or in steps if no rate is known
    end: np.ndarray
    timestamp: np.ndarray  # Unix time of `start`, if the file has dates
    report: np.ndarray  # the ReadReport of the window's segment


@dataclass(frozen=True, eq=False)
class Windows:
    """Finite float32 samples: (windows, channels, time), or (images, channels, height, width)."""

    samples: np.ndarray
    known_metadata: WindowMetadata | None = None
    channels: tuple[str, ...] | None = None
    rate: float | None = None
    input_spec: InputSpec = field(default_factory=InputSpec)
    report: ReadReport = field(default_factory=ReadReport)  # of the whole read

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return f"Windows(shape={self.samples.shape}, rate={self.rate})"

    @property
    def window_shape(self) -> tuple[int, ...]:
        return self.samples.shape[1:]

    @property
    def metadata(self) -> WindowMetadata:
        unknown = None, None, None, np.nan, np.nan, np.nan, self.report
        return self.known_metadata or WindowMetadata(*(np.full(len(self), v) for v in unknown))

    @property
    def notes(self) -> tuple[str, ...]:
        counts = self.report.counts
        counted = (
            text.format(counts[key]) for key, text in _COUNT_NOTES.items() if counts.get(key)
        )
        return (*self.report.notes, *counted)

    def summarize_reading(self) -> dict[str, object]:
        filled, dropped = (self.report.counts.get(key, 0) for key in ("filled", "dropped"))
        return {"filled_values": filled, "dropped_windows": dropped, "notes": self.notes}

    def take(self, rows: np.ndarray) -> Self:
        """Return the windows at `rows`, an array of indices or a mask, with their metadata."""
        columns = self.known_metadata and WindowMetadata(*(c[rows] for c in self.known_metadata))
        return replace(self, samples=self.samples[rows], known_metadata=columns)

    def take_partition(self, rows: np.ndarray) -> Self:
        """As `take`, with a report that covers only the segments of those windows."""
        subset = self.take(rows)
        return replace(subset, report=ReadReport.merge(dict.fromkeys(subset.metadata.report)))

    def with_notes(self, notes: Iterable[str]) -> Self:
        return replace(self, report=ReadReport.merge([self.report, ReadReport(notes=(*notes,))]))

    def shuffle_by_content(self, max_count: int | None = None) -> Self:
        """Order the windows by their hashes, so that no file or directory name changes a result."""
        return self.take(np.argsort([hashlib.sha256(w).digest() for w in self.samples])[:max_count])

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's mean and standard deviation, which is 0 if it is constant."""
        flat = self.samples.reshape(*self.samples.shape[:2], -1)
        # In chunks, so that double precision costs no copy of the data.
        chunks = np.array_split(flat, min(len(self), 1 + flat.size // 2**20))
        count = len(self) * flat.shape[2]
        mean = np.sum([chunk.sum((0, 2), np.float64) for chunk in chunks], 0) / count
        squares = np.sum([np.square(chunk - mean[:, None]).sum((0, 2)) for chunk in chunks], 0)
        std = np.sqrt(squares / count)
        return mean, np.where(std > 1e-7 * np.abs(mean) + 1e-30, std, 0.0)


@dataclass(frozen=True, eq=False)
class Labelled:
    """Windows with a label each, for the vendor's training and for scoring."""

    windows: Windows
    classes: tuple[Label, ...]  # a subset keeps all of them
    targets: np.ndarray  # index of each label in `classes`

    @classmethod
    def from_labels(cls, windows: Windows, labels: np.ndarray) -> Self:
        classes, targets = np.unique(labels, return_inverse=True)
        return cls(windows, tuple(classes.tolist()), targets)

    def __repr__(self) -> str:
        return f"Labelled({self.windows!r}, class_count={len(self.classes)})"

    @property
    def labels(self) -> np.ndarray:
        return np.array(self.classes)[self.targets]

    def count_classes(self) -> np.ndarray:
        return np.bincount(self.targets, minlength=len(self.classes))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, windows=self.windows.take(rows), targets=self.targets[rows])
