"""The columns that say where a window is, and CSV text that is safe in a spreadsheet."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...common.data.windows import WindowMetadata

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


def escape_formulas(values: np.ndarray) -> list[Any]:
    """Keep a spreadsheet from running text as a formula."""
    return [
        f"'{each}" if isinstance(each, str) and each.startswith(_FORMULA_STARTS) else each
        for each in values.tolist()
    ]


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_STARTS) else text


def format_locations(metadata: WindowMetadata) -> dict[str, list[Any]]:
    """Return those of the columns `file`, `group`, `start` and `end` that the data has."""
    named = {"file": metadata.file, "group": metadata.subject}
    columns = {name: escape_formulas(values) for name, values in named.items() if any(values)}
    if not np.isnan(metadata.start).all():
        for name, times in (("start", metadata.start), ("end", metadata.end)):
            columns[name] = [f"{time:.15g}".replace("nan", "") for time in times.round(6).tolist()]
    return columns


def format_clock_times(metadata: WindowMetadata) -> dict[str, list[str]]:
    """Return the column `time`, if any window has a date. A time that had a zone is in UTC."""
    if np.isnan(metadata.timestamp).all():
        return {}
    times = np.datetime_as_string(convert_timestamps(metadata.timestamp))
    return {"time": np.where(np.isnan(metadata.timestamp), "", times).tolist()}


def convert_timestamps(timestamps: np.ndarray) -> np.ndarray:
    return (timestamps * 1000).round().astype("datetime64[ms]")


def format_csv(
    columns: Mapping[str, list[Any]], encoding: str = "utf-8", *, has_titles: bool = True
) -> bytes:
    table = io.StringIO()
    csv.writer(table).writerows([*[columns] * has_titles, *zip(*columns.values(), strict=True)])
    return table.getvalue().encode(encoding, errors="backslashreplace")
