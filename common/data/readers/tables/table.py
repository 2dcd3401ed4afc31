"""Reads a table of any format as a recording, or as one example in each row."""

from collections.abc import Iterator

import numpy as np

from ....config.schema import MAX_CLASSES
from ....errors import InputError
from ..job import Job
from ..selection import Selection, with_selection
from ..streams import Recording
from ..titles import is_time_title
from ..windowing import Part
from .columns import Table
from .content import Content, load_content
from .examples import find_example_columns, read_examples
from .outliers import find_sentinels
from .roles import is_row_number_title
from .row_groups import build_recording

_MIN_IDLE_ROWS = 8
_REASONS = {
    "clock": "it rises like a clock",
    "counter": "it only counts",
    "identifier": "it seems to number trials or recordings",
    "code": "it seems to hold codes, such as labels or markers",
}


def read_table(table: Table, job: Job) -> Iterator[Part | Recording]:
    content = load_content(table._replace(rate=table.rate or job.file.rate), job)
    _record_label_candidates(content, job)
    if columns := find_example_columns(content, job):
        content.roles |= dict.fromkeys(columns, "signal")
        yield from read_examples(content, columns, job)
    else:
        select_signals(content, job)
        for index in content.list_columns("signal"):
            _remove_sentinels(content, index, job)
        yield from build_recording(content, job)
    _describe_roles(content, job)


def select_signals(content: Content, job: Job) -> None:
    """A position in --channels or in a model counts all numeric columns, whatever their values."""
    columns, candidates = content.table.columns, content.candidates
    signals = content.list_columns("signal")
    requested = [str(each) for each in job.options.get("channels") or ()]
    is_named = any(columns[index].channel.name for index in candidates)
    counts = {len(requested) or None, job.count, job.selection and job.selection.source_count}
    if indices := job.list_requested_indices(map(content.table.get_title, content.declared.named)):
        chosen = [candidates[index] for index in indices if index < len(candidates)]
        content.roles |= dict.fromkeys(chosen, "signal")
        content.offered = candidates
    elif len(candidates) in counts and not (content.declared.named or (is_named and job.names)):
        chosen = candidates
        if job.selection and job.selection.source_count == len(candidates) and not requested:
            chosen = [candidates[index] for index in job.selection.indices]
        content.roles |= dict.fromkeys(chosen, "signal")
        content.offered = candidates
    elif not signals:
        raise InputError(
            f"{content.table.origin} has no column of numbers that looks like a signal",
            "Give a row for each time step, or name the signals with --channels",
        )
    else:
        content.offered = signals
        is_first = job.count is None and not (requested or is_named or job.file.sensor)
        if is_first and signals != candidates and not content.list_columns("sensor"):
            # The next file then has the same signals, even if one of its codes never changes.
            job.selection = Selection(len(candidates), tuple(map(candidates.index, signals)))
            job.input_spec = with_selection(job.input_spec, job.selection, is_named=False)


def _remove_sentinels(content: Content, index: int, job: Job) -> None:
    if index not in content.numbers:
        return
    rows = find_sentinels(values := content.numbers[index])
    signals = [content.numbers[i] for i in content.list_columns("signal") if i in content.numbers]
    if len(rows) >= _MIN_IDLE_ROWS and not any(each[rows].any() for each in signals):
        return  # an idle logger's zeros, whose windows have the status `no signal`
    if len(rows):
        job.note(
            f"{content.table.describe_column(index)} has {values[rows[0]]:g} in row "
            f"{rows[0] + 1:,} of its data, far beyond all other values. "
            "Such values count as missing"
        )
        content.numbers[index] = values.copy()
        content.numbers[index][rows] = np.nan


def _record_label_candidates(content: Content, job: Job) -> None:
    """Record the values of unread columns that have few: they may be labels."""
    if not job.labelled or content.labels:
        return
    values = {index: each.names for index, each in content.texts.items()}
    for index in (*content.list_columns("code"), *content.list_columns("identifier")):
        if index in content.numbers and content.table.columns[index].channel.name:
            values[index] = list(map(str, np.unique(content.numbers[index])))
    for index, names in values.items():
        if len(names) <= MAX_CLASSES and content.roles[index] != "sensor":
            directories = job.directories_by_text[content.table.get_title(index)]
            for name in names:
                directories.setdefault(name, set()).add(job.file.directory or "")


def _describe_roles(content: Content, job: Job) -> None:
    table, is_guessed = content.table, not (job.for_model or job.options.get("channels"))
    for index, role in content.roles.items():
        title, column = table.get_title(index), table.columns[index]
        job.column_roles.setdefault(job.file.sensor + title, role)
        if not is_guessed or (column.channel.name and is_row_number_title(title)):
            continue
        is_expected = role == "clock" and is_time_title(column.channel)
        if role in _REASONS and index in content.candidates and not is_expected:
            job.note(f"Column {title!r} is no signal: {_REASONS[role]}. --channels can name it")
        elif role == "ignored" and column.is_numeric and index in content.declared.spare:
            job.note(f"Column {title!r} is no signal, by its title. --channels can name it")
        elif role == "ignored" and not column.is_numeric and column.channel.name:
            job.note(f"Ignored column {title!r}, whose first rows hold no numbers")
