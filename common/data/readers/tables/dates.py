"""Dates and times of day in text, through dateutil, which parses each distinct minute once."""

import re
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ....errors import InputError
from ..job import Job
from .cells import MISSING
from .columns import convert_to_annotations, convert_to_numbers

DAY = 86_400

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(?P<zone>Z|[+-][\d:]{2,5})?)?")
_SECONDS = r"(?P<minute>\d:\d\d):(?P<second>\d\d?(?:[.,:]\d+)?)"
_NUMERIC_DATE = re.compile(r"\D*(\d\d?)([-/.]) ?(\d\d?)\2 ?\d{2,4}")
_compute: Any = pyarrow.compute


class ParsedTimes(NamedTuple):
    seconds: np.ndarray  # from `origin`; NaN where a row has none
    origin: float
    has_dates: bool  # whether `origin` is certain to be a Unix time
    period: float  # after which times without a date start again


def get_iso_type(cell: str) -> Any:
    """Return the type as which Arrow reads `cell`, or None if it is not ISO 8601."""
    match = _ISO.fullmatch(cell)
    return match and pa.timestamp("ns", "UTC" if match["zone"] else None)


def parse_times(column: Any, job: Job, description: str) -> ParsedTimes:
    """A date without a zone is taken as UTC."""
    if not len(column):
        raise InputError(f"{description} has no rows of data", "Give a row for each time step")
    column, period = _compute.utf8_trim_whitespace(column.cast(pa.string())), DAY
    if any(re.fullmatch(r"\d+:\d\d[.,]\d+", cell or "") for cell in column[:9].to_pylist()):
        column, period = _compute.replace_substring_regex(column, r"^(\d+:)", r"0:\1"), 3600
        column = _compute.replace_substring_regex(column, r"^0:(\d:)", r"0:0\1")
    column = _pad_milliseconds(column)
    codes, minutes = convert_to_annotations(
        _compute.replace_substring_regex(column, _SECONDS, r"\1", max_replacements=1)
    )
    seconds = _compute.struct_field(_compute.extract_regex(column, _SECONDS), "second")
    seconds = _compute.replace_substring_regex(seconds, "[,:]", ".").fill_null("0")
    seconds = convert_to_numbers(seconds, np.float64)
    readings = {}
    for is_day_first in _list_date_orders(minutes, job):
        values = np.array([*(_parse_minute(each, is_day_first) for each in minutes), np.nan])
        origin = next((value for value in values.tolist() if value == value), 0.0)
        readings[is_day_first] = (values - origin)[codes] + seconds, origin
    times, origin = next(iter(readings.values()))
    unreadable = np.isnan(times) & ~np.array([*(m in MISSING for m in minutes), True])[codes]
    if unreadable.sum() > max(2, len(times) // 100) or np.isnan(times).all():
        raise InputError(
            f"{description} has {column[int(unreadable.argmax())].as_py()!r:.60}, which is no time",
            "Write times as in 2027-01-31T08:00:00.020, or pass --time-column none and --rate",
        )
    if len(readings) == 1:
        return ParsedTimes(times, origin, origin > 365 * DAY, period)
    return _select_date_order(readings, job, description)


def _pad_milliseconds(column: Any) -> Any:
    """After a third colon, both `20` and `0020` count milliseconds, if others have three digits."""
    head = [re.search(r"\d:\d\d:\d\d:(\d+)$", cell or "") for cell in column[:1000].to_pylist()]
    fields = [match[1] for match in head if match]
    if {len(field) for field in fields} == {3} or not 99 < max(map(int, fields), default=0) < 1000:
        return column
    if _compute.any(_compute.match_substring_regex(column, r":\d\d:0*[1-9]\d{3,}$")).as_py():
        return column
    column = _compute.replace_substring_regex(column, r"(:\d\d:\d\d:)(\d+)$", r"\100\2")
    return _compute.replace_substring_regex(column, r"(:\d\d:\d\d:)0*(\d{3})$", r"\1\2")


def _list_date_orders(minutes: Sequence[str], job: Job) -> list[bool]:
    """Return the values of dateutil's `dayfirst` that fit. Dates with dots have the day first."""
    matches = [match for each in minutes if (match := _NUMERIC_DATE.match(each))]
    if not matches:
        return [False]
    if order := job.options.get("date_order"):
        job.used_options.add("date_order")
        return [order == "day-first"]
    if any(int(match[3]) > 12 for match in matches):
        return [False]
    if any(int(match[1]) > 12 or match[2] == "." for match in matches):
        return [True]
    return [False] if all(int(match[1]) == int(match[3]) for match in matches) else [True, False]


def _select_date_order(
    readings: dict[bool, tuple[np.ndarray, float]], job: Job, description: str
) -> ParsedTimes:
    """Accept an order if both give the same steps, or if it alone leaves no gap at midnight."""
    (times, origin), (other_times, _) = readings.values()
    if np.array_equal(times, other_times, equal_nan=True):
        job.note(
            "The dates may have the day or the month first, which changes no window. "
            "For dated output, pass --date-order"
        )
        return ParsedTimes(times, origin, False, np.inf)
    for is_day_first, (times, origin) in readings.items():
        if np.nanmax(np.abs(np.diff(times))) < 3600:
            order = "day" if is_day_first else "month"
            job.note(
                f"The dates were read with the {order} first, since only then are they unbroken"
            )
            return ParsedTimes(times, origin, True, DAY)
    raise InputError(
        f"{description} has dates that differ with the day first and with the month first",
        "Pass --date-order day-first or --date-order month-first",
    )


def _parse_minute(text: str, is_day_first: bool) -> float:
    from dateutil import parser

    if match := re.fullmatch(r"(?:(\d{1,4}) days?,? )?(\d{1,6}):(\d\d)", text):  # elapsed time
        return DAY * int(match[1] or 0) + 3600 * int(match[2]) + 60 * int(match[3])
    if len(text) > 100 or not re.search(r"\d[-/.: ]", text):
        return np.nan
    text = re.sub(r"\[.*\]|\(.*\)|(GMT|UTC)(?=[+-])", "", text).replace("_", " ")
    try:
        with warnings.catch_warnings(action="ignore"):  # of a zone's abbreviation
            time = parser.parse(text, default=datetime(1970, 1, 1), dayfirst=is_day_first)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return np.nan
