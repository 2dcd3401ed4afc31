"""Tables in which each row is an example: a vector of features, or a whole window."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ....errors import InputError
from ..arrays import from_windows
from ..job import Job
from ..titles import Channel
from ..windowing import Part
from .content import Content
from .outliers import find_sentinels

_MIN_STEPS = 8
_MAX_LABEL_ROWS = 4  # for which a label lasts, on average, where rows are shuffled examples
_NUMBERED = re.compile(r"(.*?)[\W_]*(\d+)(?:\.0)?")
_CHANNEL_STEM = re.compile(r"ch|eeg|emg|ecg|electrode|sensor|lead|ai", re.I)


def find_example_columns(content: Content, job: Job) -> list[int]:
    """Return the columns that make up an example, or none if each row is a time step."""
    job.used_options.add("rows")
    choice, signals = job.options.get("rows"), content.list_columns("signal")
    length = job.get_window_length(content.table.rate)
    if choice == "steps":
        if _count_label_rows(content) < _MAX_LABEL_ROWS:
            job.note("The label changes from row to row, as if each row were one example")
        return []
    if job.is_table:
        is_positional = not content.declared.named and len(content.candidates) == job.count
        return content.candidates if is_positional else signals
    counts = [job.count, job.selection and job.selection.source_count] if job.shape else [1]
    sizes = {count * length for count in counts if count and length and length >= _MIN_STEPS}
    columns = next((each for each in (content.candidates, signals) if len(each) in sizes), [])
    if choice == "windows":
        return columns or signals
    if job.shape:
        return [] if content.declared.named or job.options.get("channels") else columns
    label_rows, origin = _count_label_rows(content), content.table.origin
    if columns and label_rows < len(columns):
        if label_rows < _MAX_LABEL_ROWS or _may_number_steps(content, columns):
            return columns
        if _NUMBERED.fullmatch(content.table.get_title(columns[0])):
            raise InputError(
                f"{origin} has as many numbered columns as --window has steps, {len(columns)}",
                "Pass --rows windows if each row is a window, or --rows steps if each column is "
                "a channel",
            )
    if length and label_rows < _MAX_LABEL_ROWS and not content.list_columns("clock"):
        raise InputError(
            f"The label of {origin} changes from row to row, so its rows look like windows",
            f"Pass --rows windows, and their length as --window ({len(signals)} for one channel); "
            "or --window 1 if the columns are features",
        )
    # A window may stand beside a label or an identifier that has no title.
    is_as_wide = length and length >= _MIN_STEPS and 0 <= len(content.candidates) - length <= 2
    may_fit = length and (length <= len(signals) or not job.given_rate)
    is_likely = columns or is_as_wide or (may_fit and _is_smooth_along_rows(content, signals))
    if is_likely and _may_number_steps(content, signals):
        raise InputError(
            f"{origin} has {len(content.candidates)} numbered columns and no times, and its rows "
            "look like windows",
            "If they are, pass --rows windows, and the number of the labels' column as "
            "--label-column. If each column is a channel, pass --rows steps",
        )
    return []


def _is_smooth_along_rows(content: Content, columns: Sequence[int]) -> bool:
    if len(columns) < 4 * _MIN_STEPS or not set(columns) <= content.numbers.keys():
        return False
    values = np.nan_to_num([content.numbers[index][:200] for index in columns])
    if values.shape[1] < 2:
        return False
    return np.abs(np.diff(values, axis=0)).mean() < 0.7 * np.abs(np.diff(values, axis=1)).mean()


def _count_label_rows(content: Content) -> float:
    if content.labels is None or len(codes := content.labels.codes[:100_000]) < _MIN_STEPS:
        return np.inf
    return len(codes) / (np.count_nonzero(codes[1:] != codes[:-1]) + 1)


def _may_number_steps(content: Content, columns: Sequence[int]) -> bool:
    titles = [content.table.get_title(index) for index in columns] or [""]
    is_numbered = all(map(_NUMBERED.fullmatch, titles)) and not _CHANNEL_STEM.search(titles[0])
    return is_numbered and not (content.table.rate or content.list_columns("clock"))


def read_examples(content: Content, columns: Sequence[int], job: Job) -> Iterator[Part]:
    table = content.table
    columns = [index for index in columns if index in content.numbers]
    rows = slice(None) if content.is_blank is None else ~content.is_blank
    if job.is_table:
        channels, indices = [table.columns[i].channel for i in columns], [[i] for i in columns]
    else:
        channels, indices = _group_steps(content, columns, job)
    for index in columns:
        values = content.numbers[index]
        if len(sentinels := find_sentinels(values, is_series=not job.is_table)):
            raise InputError(
                f"{table.describe_column(index)} has {values[sentinels[0]]:g} in row "
                f"{sentinels[0] + 1:,} of its data, far beyond all other values",
                "Correct or remove that row",
            )
    samples = np.array([[content.numbers[i][rows] for i in each] for each in indices], np.float32)
    arrays = {"samples": samples.transpose(2, 0, 1), "rate": table.rate}
    if subjects := content.subjects:
        arrays["groups"] = np.array([*subjects.names, "unnamed"])[subjects.codes[rows]]
    labels, start = content.labels, 0
    codes = labels.codes[rows] if labels else np.empty(0, int)
    for part in from_windows(arrays, job, table.origin, is_channels_first=True, channels=channels):
        end = start + len(part.samples)
        yield part._replace(labels=labels and labels._replace(codes=codes[start:end]))
        start = end


def _group_steps(
    content: Content, columns: Sequence[int], job: Job
) -> tuple[list[Channel], list[list[int]]]:
    """Titles such as `x_0` and `y_0` name the channels. Otherwise each channel's steps adjoin."""
    length = job.get_window_length(content.table.rate)
    by_stem: dict[str, list[int]] = defaultdict(list)
    for index in columns:
        match = _NUMBERED.fullmatch(content.table.get_title(index))
        by_stem[match[1] if match else ""].append(index)
    lengths = {len(each) for each in by_stem.values()}
    if len(by_stem) > 1 and len(lengths) == 1 and min(lengths) >= _MIN_STEPS:
        return [Channel(stem) for stem in by_stem], list(by_stem.values())
    if len(columns) % (length := length or len(columns)):
        raise InputError(
            f"{content.table.origin} has {len(columns)} columns of numbers, which are no whole "
            f"number of channels of {length} steps",
            "Check --window, and name the labels with --label-column",
        )
    indices = [list(columns[start : start + length]) for start in range(0, len(columns), length)]
    return [Channel()] * len(indices), indices
