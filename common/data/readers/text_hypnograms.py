"""Hypnograms in text: a stage on each line, perhaps beside its onset and duration."""

import math
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError
from .hypnograms import EPOCH, Hypnogram, Span, is_stage, remove_unscored, select_labels
from .job import Job
from .tables.cells import parse_number
from .tables.dialect import read_head
from .text import decode_text, open_decompressed
from .titles import is_label_like

_MAX_BYTES = 2**22
_EPOCH_LENGTHS = EPOCH, 20.0, 5.0, 10.0, 15.0, 60.0, 4.0, 2.0, 1.0
_TIME_OF_DAY = re.compile(r"(?:^|[ T])(\d\d?)[:.](\d\d)[:.](\d\d)(?!\d)[.,]?\d* ?([ap]m)?$", re.I)


def read_text_hypnogram(path: Path, job: Job, *, allow_codes: bool) -> Hypnogram | None:
    """Return None if the file is no hypnogram. With `allow_codes`, stages may be digits."""
    with open_decompressed(path) as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        return None
    lines = [line.strip() for line in decode_text(content).strip().splitlines()]
    if 2 * sum(map(is_stage, lines)) > len(lines):
        rows = [[line] for line in lines]
    else:
        rows = [row for row in map(read_head(path).dialect.split_line, lines) if row]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    rows = [row for row in rows if len(row) == width]
    columns = [list(column) for column in zip(*rows, strict=True)]
    if (index := _find_stage_column(columns, allow_codes or width == 1)) is None:
        return None
    first = next(i for i, text in enumerate(columns[index]) if is_stage(text) or _is_code(text))
    titles = [title.casefold() for title in rows[first - 1]] if first else [""] * width
    others = [
        (t, c[first:]) for t, c in zip(titles, columns, strict=True) if c is not columns[index]
    ]
    if len(others) > 6:
        return None
    return partial(_build_spans, path, columns[index][first:], others, job)


def _is_code(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d([.,]0+)?", text))


def _find_stage_column(columns: list[list[str]], allow_codes: bool) -> int | None:
    counts = [sum(map(is_stage, column)) for column in columns]
    if counts and 4 * max(counts) > len(columns[0]):
        return counts.index(max(counts))
    coded = [i for i, c in enumerate(columns) if sum(map(_is_code, c)) >= max(1, 0.7 * len(c))]
    titled = [index for index in coded if is_label_like(columns[index][0])]
    return (titled or coded)[-1] if coded and allow_codes else None


def _build_spans(
    path: Path,
    stages: list[str],
    others: list[tuple[str, list[str]]],
    job: Job,
    duration: float | None,
    time_of_day: float | None,
) -> list[Span]:
    if duration is None:
        raise InputError(f"The recording of {path} states no sample rate", "Pass --rate")
    onsets = lengths = numbers = None
    for title, cells in others:
        is_date = title == "date" and ":" not in cells[0]
        if is_date or (values := _parse_seconds(cells, time_of_day, path)) is None:
            continue
        steps = np.diff(values)
        if re.search("dur|length", title) or (
            not title and onsets is not None and (steps <= 0).any()
        ):
            lengths = values
        elif (
            re.search("epoch|^$", title)
            and (steps >= 1).all()
            and 2 * (steps == 1).sum() >= len(steps) > 0
        ):
            numbers = values - min(values[0], 1)  # of the epochs, from 0 or from 1
        elif onsets is None and (steps >= 0).all() and 2 * (steps > 1).sum() > (steps > 0).sum():
            onsets = values
        elif onsets is not None and (values > onsets).all() and re.search("^$|end|stop", title):
            lengths = values - onsets
    if onsets is not None and onsets[-1] > 2 * duration:
        raise InputError(
            f"{path} has onsets up to {onsets[-1]:g}, and its recording lasts {duration:g} s",
            "Give onsets in seconds, and check that the two belong together",
        )
    if onsets is None and lengths is None:
        count = len(stages) if numbers is None else int(numbers[-1]) + 1
        lengths = np.full(len(stages), _infer_epoch_length(path, count, duration, job))
    if onsets is None:
        assert lengths is not None
        is_numbered = numbers is not None and len(set(lengths)) == 1
        onsets = numbers * lengths if is_numbered else np.cumsum(lengths) - lengths
    if lengths is None:
        steps = np.diff(onsets)
        lengths = np.append(steps, steps[0] if len(set(steps.round(2))) == 1 else math.inf)
    spans = [Span(a, a + b, text) for a, b, text in zip(onsets, lengths, stages, strict=True)]
    has_events = len(spans) > 1 and (onsets[1:] < (onsets + lengths)[:-1] - 1e-2).any()
    return select_labels(spans) if has_events else remove_unscored(spans)


def _parse_seconds(cells: list[str], time_of_day: float | None, path: Path) -> np.ndarray | None:
    """Read numbers, or times of day as seconds from the recording's start."""
    numbers = [parse_number(cell.replace(",", "."), ".") for cell in cells]
    if None not in numbers:
        return np.array(numbers, float)
    matches = [match for cell in cells if (match := _TIME_OF_DAY.search(cell))]
    if len(matches) < len(cells):
        return None
    hours = [int(m[1]) % 12 + 12 * (m[4].lower() == "pm") if m[4] else int(m[1]) for m in matches]
    seconds = np.array([60 * int(m[2]) + int(m[3]) for m in matches]) + 3600.0 * np.array(hours)
    seconds = np.unwrap(seconds, period=86_400)
    if time_of_day is None and seconds[0] > EPOCH:
        raise InputError(
            f"{path} has times of day, and its recording none", "Give onsets in seconds"
        )
    offset = math.remainder(seconds[0] - (time_of_day or 0), 86_400)
    return seconds if seconds[0] == 0 and abs(offset) > 600 else seconds - seconds[0] + offset


def _infer_epoch_length(path: Path, count: int, duration: float, job: Job) -> float:
    """Return the usual length with which `count` epochs fill the recording."""
    fitting = [
        each
        for each in _EPOCH_LENGTHS
        if 0.9 * duration - each < count * each <= 1.02 * duration + each
    ]
    if not fitting:
        raise InputError(
            f"{path} has {count:,} stages, which at {EPOCH:g} s each do not match the "
            f"{duration:g} s of its recording",
            "Check that the two belong together, or add a column of onsets in seconds",
        )
    length = min(fitting, key=lambda each: (each != EPOCH, abs(count * each - duration)))
    if length != EPOCH:
        job.note(f"Each line of a hypnogram was taken for {length:g} s, which fills the recording")
    return length
