"""Parses text row by row: stray cells, ragged rows, remarks, repeated titles and summaries."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from ....errors import InputError
from .cells import MISSING, is_date, is_number, parse_number
from .dates import get_iso_type
from .layout import Layout, Row

SUMMARY_WORDS = r"\b(totals?|sum|summe|gesamt|mean|average|avg|median|std|stdev|min|max|count)\b"

_MAX_FOOTER_ROWS = 30
_MAX_QUOTED_LINES = 20
_NOTES = {
    "stray": "Counted {count:,} unreadable cells of {path!r} as missing, the first on line {line}",
    "text": "Skipped {count:,} lines of text among the rows of {path!r}, the first on line {line}",
    "extra": "Ignored cells with no title in {count:,} rows of {path!r}, from line {line}",
    "footer": "Skipped the summary of {path!r}, from line {line}",
    "cut": "Skipped the last row of {path!r}, on line {line}, which is cut off",
}


class RowParser:
    """Gives the columns of `schema`, whose names are indices. `required` ones must be readable."""

    def __init__(self, path: Path, layout: Layout, schema: Any, required: Collection[int]) -> None:
        self.path, self.layout, self.schema, self.required = path, layout, schema, required
        self._measured = [
            index
            for index, column in enumerate(layout.columns)
            if column.is_numeric or column.kind == "date"
        ]
        self._header = {tuple(filter(None, row)) for row in layout.header}
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}

    def list_notes(self) -> list[str]:
        return [
            _NOTES[key].format(count=self._counts[key], path=str(self.path), line=line)
            for key, line in self._first_lines.items()
        ]

    def parse_text(self, text: str, first_line: int, is_end: bool) -> Any:
        rows = list(self._split_rows(text, first_line))
        if is_end:
            rows = self._remove_footer(rows, is_terminated=text.endswith(("\n", "\r")))
        rows = list(self._select_data_rows(rows, is_end))
        arrays = [self._convert_column(int(each.name), each.type, rows) for each in self.schema]
        return pa.table(arrays, schema=self.schema)

    def _record_event(self, key: str, line: int) -> None:
        self._counts[key] += 1
        self._first_lines[key] = min(line, self._first_lines.get(key, line))

    def _split_rows(self, text: str, first_line: int) -> Iterator[tuple[int, Row]]:
        delimiter, line = self.layout.dialect.delimiter, first_line
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if first_line + reader.line_num - line > _MAX_QUOTED_LINES:
                    raise csv.Error
                yield line, [cell.strip() for cell in row]
                line = first_line + reader.line_num
        except csv.Error:
            raise InputError(
                f"Line {line} of {self.path} opens a quote that is not closed", "Correct that line"
            ) from None

    def _count_cells(self, row: Row) -> tuple[int, int]:
        """Return the numbers of values and of texts in the columns that should hold values."""
        cells = [row[i] for i in self._measured[:40] if i < len(row) and row[i] not in MISSING]
        value_count = sum(is_number(cell) or is_date(cell) for cell in cells)
        return value_count, len(cells) - value_count

    def _remove_footer(
        self, rows: list[tuple[int, Row]], is_terminated: bool
    ) -> list[tuple[int, Row]]:
        line, last = rows[-1] if rows else (0, [])
        usual_width = min((len(row) for _, row in rows[-20:-1] if any(row)), default=0)
        is_short = len(last) < usual_width or (not is_terminated and last[-1:] == ["-"])
        if is_short and self._count_cells(last)[0] and not re.search(SUMMARY_WORDS, last[0], re.I):
            self._record_event("cut", line)
            rows = rows[:-1]
        counts = Counter(cell for _, row in rows[-1000:] for cell in row)
        for index in range(max(0, len(rows) - _MAX_FOOTER_ROWS), len(rows)):
            line, row = rows[index]
            first = next((cell for cell in row if cell), "")
            is_new = counts[first] == 1 and tuple(filter(None, row)) not in self._header
            if is_new and len(first) < 30 and re.search(SUMMARY_WORDS, first, re.I):
                self._record_event("footer", line)
                return rows[:index]
        return rows

    def _select_data_rows(
        self, rows: list[tuple[int, Row]], is_end: bool
    ) -> Iterator[tuple[int, Row]]:
        width, titled_count = self.layout.width, self.layout.titled_count
        for index, (line, row) in enumerate(rows):
            if not any(row):
                if len(row) == width or width == 1:
                    yield line, []
                continue
            value_count, text_count = self._count_cells(row)
            cells = tuple(filter(None, row))
            is_remark = row[0].startswith(("#", "%", "//")) and row[0] not in MISSING
            if text_count and cells in self._header:
                self._record_event("text", line)
            elif not value_count and not is_remark and self._starts_table(rows, index):
                if not (is_end and len(rows) - index <= _MAX_FOOTER_ROWS):
                    raise InputError(
                        f"{self.path} has two tables: line {line} has other titles, "
                        f"{', '.join(cells)!r:.80}",
                        "Save each in its own file, or remove that line",
                    )
                self._record_event("footer", line)
                return
            elif ((text_count or not value_count) and len(row) < min(width, titled_count)) or (
                not value_count and (is_remark or len(cells) == text_count == 1 < width)
            ):
                self._record_event("text", line)
            elif any(extra := row[max(width, titled_count) :]):
                self._record_event("extra", line)
                # A further fraction means that a delimiter is in the wrong position.
                is_shifted = any("." in cell and is_number(cell) for cell in extra)
                yield line, [row[0], *["!"] * titled_count] if is_shifted else row
            else:
                yield line, row

    def _starts_table(self, rows: list[tuple[int, Row]], index: int) -> bool:
        if len({cell for cell in rows[index][1] if cell not in MISSING}) < 2:
            return False
        following = next((row for _, row in rows[index + 1 : index + 4] if any(row)), [])
        value_count, text_count = self._count_cells(following)
        return self._count_cells(rows[index][1])[1] > 1 and value_count > text_count

    def _convert_column(self, index: int, kind: Any, rows: list[tuple[int, Row]]) -> Any:
        cells = [row[index] if index < len(row) else "" for _, row in rows]
        if pa.types.is_timestamp(kind):
            values: list[Any] = [c if get_iso_type(c) == kind else None for c in cells]
        elif pa.types.is_floating(kind):
            values = [parse_number(cell, self.layout.decimal) for cell in cells]
        else:
            return pa.array(cells, pa.string()).cast(kind)
        strays = [i for i, value in enumerate(values) if value is None and cells[i] not in MISSING]
        # A word marks a missing value. Many cells with digits are numbers in another notation.
        garbled = [i for i in strays if any(map(str.isdigit, cells[i]))]
        if index in self.required and len(garbled) > max(2, len(cells) // 200):
            title = self.layout.columns[index].channel.name or str(index)
            raise InputError(
                f"Line {rows[garbled[0]][0]} of {self.path} has {cells[garbled[0]]!r:.40} in "
                f"column {title!r:.80}, which has {len(garbled):,} such unreadable cells",
                "Write its cells in one notation, with no units; or see --decimal and --channels",
            )
        for position in strays if index in self.required else ():
            self._record_event("stray", rows[position][0])
            values[position] = math.nan if pa.types.is_floating(kind) else None
        return pa.array(values, pa.string() if pa.types.is_timestamp(kind) else kind).cast(kind)
