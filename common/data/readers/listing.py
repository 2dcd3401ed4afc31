"""A table that lists data files, with the subject, label or sample rate of each."""

import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

from ...errors import InputError
from .file_names import FIELDS
from .options import Reading
from .tables.dialect import read_head
from .text import decode_text, open_decompressed
from .titles import get_title_role, is_rate_title, normalize_name

_MAX_BYTES = 2**26
_MAX_COLUMNS = 24  # a wider table that names files holds features of them
_SUFFIX = re.compile(rb"\w\.\0?[a-zA-Z]\0?[a-zA-Z]")


def read_listing(
    path: Path, options: Reading, is_data: Callable[[Path], bool]
) -> dict[Path, dict[str, str]] | None:
    """Return the fields of each listed file, or None if `path` is no listing."""
    with open_decompressed(path) as file:
        content = file.read(4096)
        if not _SUFFIX.search(content.partition(b"\n")[2].replace(b"\0", b"") or content):
            return None
        content += file.read(_MAX_BYTES)
    head = read_head(path)
    column = _find_file_column([head.dialect.split_line(line) for line in head.lines], is_data)
    if column is None:
        return None
    rows = list(enumerate(map(head.dialect.split_line, decode_text(content).splitlines()), 1))
    entries = [(n, row) for n, row in rows if any(row[column : column + 1])]
    first = next(i for i, (_, row) in enumerate(entries) if is_data(_make_path(row[column])))
    titles = entries[first - 1][1] if first else []
    columns, listed = _find_field_columns(titles, column, options), {}
    for line, row in entries[first:]:
        if (target := path.parent / _make_path(row[column])) in listed:
            raise InputError(f"Line {line} of {path} lists {row[column]} again", "List it once")
        listed[target] = {f: row[i] for f, i in columns.items() if any(row[i : i + 1])}
    if missing := [target for target in listed if not (target.is_file() and is_data(target))]:
        if len(missing) == len(listed) and len(titles) > len(columns) + 4:
            return None  # features of files that are elsewhere
        raise InputError(
            f"{path} lists {missing[0]}, which is no data file",
            "Write each path from the directory of the listing",
        )
    return listed


def _make_path(text: str) -> Path:
    return Path(PureWindowsPath(text).as_posix())


def _find_file_column(rows: list[list[str]], is_data: Callable[[Path], bool]) -> int | None:
    """A recording may name its source in each row, but then the name repeats."""
    rows = [row for row in rows if any(row)][:50]
    if not rows or len(rows[-1]) > _MAX_COLUMNS:
        return None
    for index in range(len(rows[-1])):
        names = {row[index] for row in rows if any(row[index : index + 1])}
        if 2 * sum(is_data(_make_path(name)) for name in names) >= len(rows):
            return index
    return None


def _find_field_columns(titles: list[str], file_column: int, options: Reading) -> dict[str, int]:
    given = {"label": options.get("label_column"), "subject": options.get("group_column")}
    columns: dict[str, int] = {}
    for index, title in enumerate(titles):
        name, role = normalize_name(title), get_title_role(title)
        field = "rate" if is_rate_title(title) else "subject" if role == "group" else role or name
        named = [each for each, text in given.items() if text and normalize_name(text) == name]
        if named:
            columns[named[0]] = index
        elif field in FIELDS and index != file_column:
            columns.setdefault(field, index)
    return columns
