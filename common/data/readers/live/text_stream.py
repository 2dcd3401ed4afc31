"""Reads delimited text as it arrives. Its first lines are examined as those of a file are."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....errors import InputError
from ..channels import pick_channels
from ..job import Job
from ..options import find_unused_options
from ..signals import runs
from ..tables.clock import convert_clock
from ..tables.clock_assignment import assign_clocks
from ..tables.columns import Kind, Table, convert_to_annotations, convert_to_numbers
from ..tables.content import load_content
from ..tables.delimited import LineParser
from ..tables.dialect import MAX_LINE_BYTES, parse_head
from ..tables.layout import Layout, find_layout
from ..tables.row_groups import MAX_SPACING_ROWS
from ..tables.table import select_signals
from ..titles import is_identifier_title
from .sample_stream import ORIGIN, SampleStream

_PATH = Path("stdin")
_MIN_HEAD_ROWS, _MAX_HEAD_LINES = 16, 1000


class TextRows(NamedTuple):
    values: np.ndarray
    times: np.ndarray | None
    keys: np.ndarray | None


def read_rows(chunks: Iterable[bytes], stream: SampleStream) -> Iterator[TextRows]:
    """Yield the rows in each chunk, and tell `stream` the units, the rate and the date."""
    blocks, job = _iterate_blocks(chunks), stream.job
    lines: list[bytes] = []
    min_rows = 2 if job.is_table else _MIN_HEAD_ROWS
    count = min_rows + 1
    while True:  # the head does not depend on where the chunks end
        while len(lines) < count and (block := next(blocks, None)):
            lines += block.splitlines(keepends=True)
        is_last_attempt = len(lines) < count or count >= _MAX_HEAD_LINES
        try:
            layout = find_layout(
                _PATH, job.options.get("decimal"), parse_head(b"".join(lines[:count]))
            )
            if is_last_attempt or count - layout.skip >= min_rows:
                reader = _RowReader(layout, b"".join(lines[layout.skip : count]), stream)
                break
        except InputError:
            if is_last_attempt or count > 4 * _MIN_HEAD_ROWS + 200 * (
                not _has_numbers(lines[count - 1])
            ):
                raise
        count += min_rows // 2
    for block in chain([b"".join(lines[layout.skip :])], blocks):
        yield reader.parse_rows(block)
    job.notes += reader.parser.list_notes()


def _has_numbers(line: bytes) -> bool:
    return 2 * sum(map(line.count, b"0123456789")) > len(line)


def _iterate_blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield whole lines."""
    rest = bytearray()
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            yield bytes(rest) + chunk[:end]
            rest.clear()
        rest += chunk[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(f"{ORIGIN} has a line of over 16 MiB", "Give a row for each step")
    if rest:
        yield bytes(rest)


class _RowReader:
    def __init__(self, layout: Layout, head: bytes, stream: SampleStream) -> None:
        job = self._job = stream.job
        self._stream, self._blank_count = stream, 0

        def load_head(kinds: Mapping[int, Kind], required: Collection[int]) -> dict[int, Any]:
            return LineParser(_PATH, layout, kinds, required).parse_lines(head)

        table = self._table = Table(ORIGIN, layout.columns, load_head, layout.rate)
        content = load_content(table, job)
        select_signals(content, job)
        (index, clock, _), *others = (
            [(None, None, [])] if job.is_table else assign_clocks(content, job, 1)
        )
        if others or content.list_columns("sensor"):
            raise InputError(
                f"{ORIGIN} has several clocks or sensors",
                "Give each row all channels, on one clock",
            )
        picks = pick_channels([table.columns[i].channel for i in content.offered], job, ORIGIN)
        self._signals = [content.offered[each.column] for each in picks]
        stream.factors, stream.stated_rate = [each.factor for each in picks], layout.rate
        stream.timestamp = clock.timestamp if clock and clock.is_in_seconds else layout.start_time
        # A clock that counts rows steps at the rate of the rows.
        self._unit = clock and (clock.unit or 1 / (layout.rate or job.given_rate or job.rate or 1))
        self._clock, self._first, self._previous = index, None, 0.0
        trials = content.list_columns("identifier") if not job.is_table else []
        self._keys = [i for i in trials if is_identifier_title(table.columns[i].channel.name)]
        self._subject = content.declared.indices.get("group")
        kinds: dict[int, Kind] = dict.fromkeys(self._signals, "fraction")
        kinds |= {i: "text" for i in (*self._keys, self._subject) if i is not None}
        if index is not None:
            kinds[index] = "rising" if table.columns[index].is_numeric else "date"
        self.parser = LineParser(_PATH, layout, kinds, self._signals)
        job.notes += layout.notes
        _validate_options(job)

    def parse_rows(self, block: bytes) -> TextRows:
        data = self.parser.parse_lines(block)
        values = np.stack([convert_to_numbers(data[i], np.float32) for i in self._signals], 1)
        keys = self._combine_keys(data, len(values))
        if self._clock is not None:
            return TextRows(values, self._convert_times(data[self._clock]), keys)
        is_blank = np.logical_and.reduce([data[i].is_null().to_numpy() for i in self._signals])
        rows = self._skip_spacing(is_blank)
        return TextRows(
            np.where((rows < 0)[:, None], np.float32("nan"), values[rows]),
            None,
            keys if keys is None else keys[rows.clip(0)],
        )

    def _skip_spacing(self, is_blank: np.ndarray) -> np.ndarray:
        """Return the rows to keep. A long run of blank rows is a hole, and its rows are -1."""
        held_count = min(self._blank_count, MAX_SPACING_ROWS + 1)
        is_kept = np.r_[np.zeros(held_count, bool), ~is_blank]
        rows = np.where(is_kept, np.arange(len(is_kept)) - held_count, -1)
        holes, self._blank_count = runs(~is_kept), self._blank_count * (not len(is_blank))
        for start, end in holes:
            is_kept[start:end] = end - start > MAX_SPACING_ROWS
            self._blank_count = (end - start) * (end == len(is_kept))
        is_kept[: held_count * (held_count > MAX_SPACING_ROWS)] = False  # returned before
        return rows[is_kept]

    def _combine_keys(self, data: dict[int, Any], count: int) -> np.ndarray | None:
        if self._subject is None and not self._keys:
            return None
        columns = [[None] * count] * (self._subject is None)
        for index in (i for i in (self._subject, *self._keys) if i is not None):
            codes, names = convert_to_annotations(data[index])
            columns.append(np.array([*names, "unnamed"], object)[codes].tolist())
        return np.fromiter(zip(*columns, strict=True), object, count)

    def _convert_times(self, column: Any) -> np.ndarray:
        """Return seconds from the first row. Times of day continue over midnight."""
        assert self._clock is not None and self._unit
        table = self._table
        if column.null_count == len(column):
            return np.full(len(column), np.nan)
        raw = convert_clock(column, table.columns[self._clock].channel, self._job, ORIGIN)
        self._first = raw.first if self._first is None else self._first
        times = (raw.values + (raw.first - self._first)) * self._unit
        if self._stream.timestamp is None and 0 <= self._first * self._unit < raw.period < np.inf:
            known = np.isfinite(times)
            steps = np.diff(times[known], prepend=self._previous)
            times[known] += raw.period * np.cumsum(np.rint(-steps / raw.period).clip(0))
            self._previous = times[known][-1] if known.any() else self._previous
        return times


def _validate_options(job: Job) -> None:
    """The options that the first window uses are checked then."""
    for error in find_unused_options(
        job.options, {*job.used_options, "decimal", "rate", "window", "stride"}
    ):
        raise error
