"""Finds the table in the first lines of a delimited file: its titles, its columns and its start."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....errors import InputError, NoTableError
from ..titles import Channel
from .cells import MISSING, is_date, is_number, is_number_like, parse_number
from .columns import Column, Kind, classify_numbers
from .dialect import Dialect, Head
from .header import number_repeated_titles, parse_header
from .preamble import find_stated_rates, parse_rate_row, parse_start_rows

type Row = list[str]

_SAMPLE_CELLS = 3000  # that are examined to tell the columns' kinds
_MAIN_TABLE_RATIO = 5  # of its rows to those of a summary


class Layout(NamedTuple):
    dialect: Dialect
    decimal: str
    skip: int  # the lines above the data
    width: int  # the usual number of cells in a row
    columns: list[Column]
    titled_count: int  # of the columns; further cells are ignored
    header: list[Row]  # the lines above the data, which a file may repeat
    first_row: Row
    rate: float | None
    start_time: float | None
    notes: list[str]


class _Block(NamedTuple):
    """Rows of data under one header."""

    header: int | None  # index of the last row of its titles
    start: int
    row_count: int


def find_layout(path: Path, decimal: str | None, head: Head) -> Layout:
    dialect, rows = head.dialect, [head.dialect.split_line(line) for line in head.lines]
    filled = [row for row in rows if any(row)]
    if len(filled) < 2:
        raise NoTableError(f"{path} has no rows of data", "Give a row for each time step")
    body = [row for row in filled[len(filled) // 2 :] if any(map(is_number_like, row))]
    if not body:
        raise NoTableError(
            f"{path} has no column of numbers, as in {dialect.delimiter.join(filled[-1])!r:.80}",
            "Separate columns by commas, semicolons, tabs or spaces",
        )
    width = Counter(map(len, body)).most_common(1)[0][0]
    is_measured = [_classify_cells(cells) != "text" for cells in _list_columns(body, width)]
    rows = [
        _split_titles(each, row, dialect, width) for each, row in zip(head.lines, rows, strict=True)
    ]
    notes: list[str] = []
    block = _select_block(_find_blocks(rows, is_measured), path, notes)
    skip, channels = block.start, []
    data = [row for row in rows[skip:] if any(row)]
    if block.header is not None:
        channels = number_repeated_titles(parse_header(rows[: block.header + 1]))
        channels = _match_titles(channels, data, block.header, path)
    elif dialect.delimiter == "," and width == 2 and _has_decimal_commas(data, decimal, path):
        dialect, width = dialect._replace(delimiter=";"), 1
        data = [[",".join(row)] for row in data]
    decimal = decimal or _infer_decimal_mark(data, dialect.delimiter, path)
    rates = find_stated_rates(rows[:skip])
    if len(data) > 1 and (column_rates := parse_rate_row(data[0])):
        rates, skip, data = column_rates, rows.index(data[0]) + 1, data[1:]
    start_row_count, start_time, rate = parse_start_rows(data, decimal)
    if start_row_count:
        notes.append("The first lines were taken for the start time" + " and the rate" * bool(rate))
        skip, data = skip + start_row_count, data[start_row_count:]
    if len(rates) > 1:
        notes.append(f"The lines above the data state several rates, {sorted(rates)}; see --rate")
    elif rates:
        rate = rates.pop()
    titled_count = len(channels) or width
    channels += [Channel()] * (titled_count - len(channels))
    columns = [
        Column(channel, _classify_column(cells, decimal))
        for channel, cells in zip(channels, _list_columns(data, titled_count), strict=True)
    ]
    extra = (n for n, row in enumerate(rows[skip:], skip + 1) if any(row[titled_count:]))
    if width > titled_count and (line := next(extra, None)):
        notes.append(f"From line {line}, {str(path)!r} has cells with no title, which were ignored")
    header = [row for row in rows[:skip] if any(row)]
    return Layout(
        dialect,
        decimal,
        skip,
        width,
        columns,
        titled_count,
        header,
        data[0],
        rate,
        start_time,
        notes,
    )


def _list_columns(rows: Sequence[Row], width: int) -> list[list[str]]:
    """Return the first cells of each column that are not missing."""
    count, missing = max(40, _SAMPLE_CELLS // width), set(MISSING)
    columns = [*zip_longest(*rows, fillvalue=""), *[()] * width][:width]
    return [[cell for cell in cells if cell not in missing][:count] for cells in columns]


def _classify_cells(cells: Sequence[str]) -> Kind:
    if not cells:
        return "other"
    if 2 * sum(map(is_number_like, cells)) >= len(cells):
        return "fraction"
    return "date" if 2 * sum(map(is_date, cells)) >= len(cells) else "text"


def _classify_column(cells: Sequence[str], decimal: str) -> Kind:
    if (kind := _classify_cells(cells)) != "fraction":
        return "other" if kind == "text" and 40 <= len(set(cells)) == len(cells) else kind
    return classify_numbers(np.array([parse_number(cell, decimal) for cell in cells], float))


def _split_titles(line: str, row: Row, dialect: Dialect, width: int) -> Row:
    """Where spaces separate the columns, a title may hold spaces too."""
    if dialect.delimiter != " " or len(row) == width:
        return row
    line = line.lstrip("#% \t").rstrip()
    candidates = re.split(r"\s{2,}|\t|, *", line), re.split(r"\s+(?![\s(\[])", line)
    return next((cells for cells in candidates if len(cells) == width), row)


def _is_value(cell: str) -> bool:
    return is_number_like(cell) or is_date(cell)


def _find_blocks(rows: Sequence[Row], is_measured: Sequence[bool]) -> list[_Block]:
    def select_cells(row: Row) -> list[str]:
        cells = zip(row, is_measured, strict=False)
        return [cell for cell, is_selected in cells if is_selected and cell not in MISSING]

    def is_data(row: Row) -> bool:
        cells = select_cells(row)[:20]
        return 2 * sum(map(_is_value, cells)) > len(cells)

    def is_titles(row: Row, previous: Row) -> bool:
        cells = select_cells(row)
        if cells and _is_value(cells[0]) and _is_value(cells[-1]) and cells[0] not in ("0", "1"):
            return False
        if numbers := [cell for cell in cells if _is_value(cell)]:
            first = int(numbers[0] == "1" and (len(numbers) > 7 or len(numbers) < len(cells)))
            is_counting = numbers == [str(n) for n in range(first, first + len(numbers))]
            return is_counting and len(numbers) > 1 and not is_data(previous)
        is_units = len(cells) > 0 and sum(map(bool, previous)) > 1 and not is_data(previous)
        return is_units or len(set(cells)) >= min(2, max(1, sum(is_measured) - 1))

    blocks, header, previous = [_Block(None, 0, 0)], None, []
    for index, row in enumerate(rows):
        if not any(row):
            continue
        block = blocks[-1]
        if is_titles(row, previous) and not _is_comment(row, is_measured):
            header = index
        elif is_data(row):
            is_repeated = block.header is not None and rows[block.header] == rows[header or 0]
            if header is not None and not is_repeated:
                blocks.append(_Block(header, header + 1, 1))
            elif block.row_count:
                blocks[-1] = block._replace(row_count=block.row_count + 1)
            elif len(row) >= len(is_measured) or _is_start_time(row):
                blocks[-1] = _Block(None, index, 1)
            header = None
        elif not blocks[-1].row_count and header is not None and len(row) < len(is_measured):
            header = None
        previous = row
    return [block for block in blocks if block.row_count]


def _is_start_time(row: Row) -> bool:
    return len(set(row)) == 1 and is_date(row[0]) and row[0][0].isdigit()


def _is_comment(row: Row, is_measured: Sequence[bool]) -> bool:
    """Whether a row of text is a remark, since it cannot be one title for each column."""
    is_short = sum(map(bool, row)) < min(2, len(is_measured))
    has_mark = row[0].startswith(("#", "%", "//"))
    return is_short or ((has_mark or ":" in row[0]) and len(row) != len(is_measured))


def _select_block(blocks: list[_Block], path: Path, notes: list[str]) -> _Block:
    if not blocks:
        raise NoTableError(f"{path} has no rows of data", "Give a row for each time step")
    main = max(blocks, key=lambda block: block.row_count)
    for block in blocks[: blocks.index(main)]:  # the parser judges what follows the data
        if block.header is None and block.row_count < 8:
            continue  # numbers in a preamble
        if _MAIN_TABLE_RATIO * block.row_count > main.row_count:
            raise InputError(
                f"{path} has two tables, which start on lines {block.start + 1} and "
                f"{main.start + 1}",
                "Save each in its own file, or remove the line of text between them",
            )
        notes.append(
            f"Skipped the table on line {block.start + 1}, above the data of {str(path)!r}"
        )
    return main


def _match_titles(channels: list[Channel], data: list[Row], line: int, path: Path) -> list[Channel]:
    """Refuse titles that are too few for the rows directly below them."""
    if not all(any(row[len(channels) :]) for row in data[:2]):
        return channels
    if [row[0] for row in data[:3]] == ["1", "2", "3"] and len(data[0]) == len(channels) + 1:
        return [Channel(), *channels]  # R gives its row numbers no title
    raise InputError(
        f"Line {line + 1} of {path} looks like titles, but does not match the columns below",
        "Give each column one title, and quote numbers that have decimal commas",
    )


def _has_decimal_commas(data: list[Row], decimal: str | None, path: Path) -> bool:
    """Whether rows of two untitled cells are each one number."""
    if decimal == "." or not all(re.fullmatch(r"-?\d+,\d+", ",".join(row)) for row in data):
        return False
    if decimal is None:
        raise InputError(
            f"{path} has rows such as {','.join(data[0])}: one decimal number, or two columns",
            "Pass --decimal , for the first or --decimal . for the second",
        )
    return True


def _infer_decimal_mark(data: list[Row], delimiter: str, path: Path) -> str:
    rows = data[: max(40, _SAMPLE_CELLS // len(data[0]))]
    cells = [cell for row in rows for cell in row if is_number(cell)]
    marks = Counter(m[-1] for cell in cells if (m := re.findall(r"[.,]", cell)))
    ambiguous = [cell for cell in cells if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell)]
    certain = marks - Counter(cell[-4] for cell in ambiguous)
    mark = max(".,", key=lambda each: (certain or marks)[each])
    if ambiguous and not certain and (mark == "," or delimiter == ";"):
        raise InputError(
            f"{path} has numbers like {ambiguous[0]}, where {mark!r} may mark decimals "
            "or thousands",
            "Pass the decimal mark, as in --decimal , or --decimal .",
        )
    return mark
