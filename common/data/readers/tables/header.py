"""The names and units in the rows of text directly above a table's data."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, zip_longest

from ..titles import Channel, get_title_role, parse_title
from ..units import measure_unit
from .cells import is_number

_UNCONVERTED_UNIT = r"[(\[].*[)\]]|[%°].*|deg.*|counts?|a\.?u\.?|no.?units?|lsb|n|nm|[mc]?m|hz|bpm"


def parse_header(rows: Sequence[Sequence[str]]) -> list[Channel]:
    """The last of `rows` has the titles, or their units, or the second part of each title."""
    *above, last = [row for row in rows if any(row)][-3:]
    above = [row for row in reversed(above) if _count_cells(row) > 1 or len(last) == 1]
    is_unique = len(set(filter(None, last))) == _count_cells(last)
    names = next((row for row in above if _has_names(row, last)), None)
    if names and _has_units(last, is_unique):
        pairs = zip_longest(names, last, fillvalue="")
        return [_parse_cell(name)._replace(unit=_strip_brackets(unit)) for name, unit in pairs]
    if above and not is_unique and _has_units(last, is_unique) and _covers_cells(above[0], last):
        channels = parse_header(rows[: rows.index(above[0]) + 1])
        units = map(_strip_brackets, [*last, *[""] * len(channels)])
        return [each._replace(unit=unit) for each, unit in zip(channels, units, strict=False)]
    if above and not is_unique and _count_cells(above[0]) < len(above[0]) == len(last):
        groups = accumulate(above[0], lambda previous, cell: cell or previous)
        return [_parse_cell(f"{a} {b}".strip()) for a, b in zip(groups, last, strict=True)]
    if names and not is_unique and len(names) == len(last):
        return [_parse_cell(f"{a} {b}".strip()) for a, b in zip(names, last, strict=True)]
    return [_parse_cell(cell) for cell in last]


def number_repeated_titles(channels: Sequence[Channel]) -> list[Channel]:
    """Number a placeholder, as in `Other #2`. A title that occurs only twice may be a mistake."""
    totals = Counter(channel.name for channel in channels)
    counts: Counter[str] = Counter()
    numbered = []
    for channel in channels:
        counts[name := channel.name or ""] += 1
        is_repeated = name and totals[name] > 2 and counts[name] > 1 and not get_title_role(name)
        numbered.append(
            channel._replace(name=f"{name} #{counts[name]}") if is_repeated else channel
        )
    return numbered


def _covers_cells(row: Sequence[str], below: Sequence[str]) -> bool:
    """Whether `row` has a title above each cell of `below`. A whole number may be one."""
    cells = [name for name, cell in zip_longest(row, below, fillvalue="") if cell]
    return all(cell and (cell.isdigit() or not is_number(cell)) for cell in cells)


def _count_cells(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _has_names(row: Sequence[str], below: Sequence[str]) -> bool:
    """Whether `row` has a text above each cell of `below`, and most of them differ."""
    cells = [name for name, cell in zip_longest(row, below, fillvalue="") if cell]
    is_text = all(cell and not is_number(cell) for cell in cells)
    return is_text and 2 * len(set(cells)) > len(cells)


def _has_units(row: Sequence[str], is_unique: bool) -> bool:
    cells = [cell for cell in row if cell]
    if is_unique and len(cells) == len(row) and max(map(len, cells)) > 12:
        return False
    count = sum(bool(re.fullmatch(_UNCONVERTED_UNIT, c, re.I) or measure_unit(c)) for c in cells)
    return 2 * count >= len(cells)


def _strip_brackets(unit: str) -> str | None:
    return re.sub(r"^[(\[](.*)[)\]]$", r"\1", unit) or None


def _parse_cell(title: str) -> Channel:
    title = title.lstrip("#%/ ")
    return parse_title(title) if title else Channel()
