"""A column of times: its unit and its origin."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ....errors import InputError
from ..job import Job
from ..titles import Channel, split_words
from ..units import measure_unit
from .columns import convert_to_numbers
from .dates import DAY, parse_times

_SIZES = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SPREADSHEET_EPOCH = -25_569 * DAY  # Unix time of its day 0


class UnknownUnitError(InputError):
    """Nothing says in which unit a clock counts."""


class RawClock(NamedTuple):
    values: np.ndarray  # from `first`; NaN where a row has none
    first: float
    unit: float | None  # in seconds, if the file states it
    has_dates: bool | None  # None where only the size of `first` can tell
    period: float = DAY


class Clock(NamedTuple):
    times: np.ndarray  # seconds from the first row, or steps; NaN where a row has none
    unit: float | None  # of the column, in seconds; None if it counts rows
    origin: float  # the first row's time, as the clock has it
    timestamp: float | None  # the same as Unix time, if it is one

    @property
    def is_in_seconds(self) -> bool:
        return self.unit is not None


def convert_clock(column: Any, channel: Channel, job: Job, description: str) -> RawClock:
    kind = column.type
    if pa.types.is_date(kind):
        column, kind = column.cast(pa.timestamp("ms")), pa.timestamp("ms")
    if pa.types.is_temporal(kind):
        integers = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
        values, first = _subtract_first(integers)
        unit = _SIZES[kind.unit]
        # A clock that was never set starts in 1970.
        return RawClock(
            values, first, unit, pa.types.is_timestamp(kind) and first * unit > 365 * DAY
        )
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return RawClock(*_subtract_first(column), _find_title_unit(channel), None)
    seconds, origin, has_dates, period = parse_times(column, job, description)
    first = float(seconds[np.isfinite(seconds).argmax()])
    return RawClock(seconds - first, origin + first, 1.0, has_dates, period)


def _subtract_first(column: Any) -> tuple[np.ndarray, float]:
    if pa.types.is_integer(column.type) and column.null_count < len(column):
        integers = column.cast(pa.int64())  # nanoseconds exceed the precision of a float
        first = next(value for value in integers if value.is_valid).as_py()
        values = (integers.fill_null(first).to_numpy() - first).astype(np.float64)
        values[column.is_null().to_numpy()] = np.nan
        return values, float(first)
    values = convert_to_numbers(column, np.float64)
    is_finite = np.isfinite(values)
    first = float(values[is_finite.argmax()]) if len(values) else 0.0
    values = values - first
    values[~is_finite] = np.nan
    return values, first


def _find_title_unit(channel: Channel) -> float | None:
    """In seconds, as `time (ms)`, `time_milliseconds` and `timeMs` state it."""
    words = [re.sub("^.*(time|stamp)", "", word) for word in split_words(channel.name)]
    for index, word in enumerate([channel.unit or "", *words]):
        is_symbol = len(word) > 1 or not index or (word in ("s", "h") and len(words) > 1)
        size = _SIZES.get(word) or (is_symbol and measure_unit(word).get("time"))
        # `seconds` and `timestamps` end in s, but only one of them states a unit.
        if size and size <= DAY and is_symbol and (not index or word != "as"):
            return size
    return None


def estimate_step(values: np.ndarray) -> float:
    """Return the usual advance for each row, also where several rows share a time."""
    values = values[:100_000][np.isfinite(values[:100_000])]
    rows = np.flatnonzero(np.diff(values)) + 1
    if len(rows) < 2:
        return float(values[-1] - values[0]) if len(values) == 2 else 0.0
    lag = min(16, max(1, len(rows) // 8))
    return float(np.median((values[rows[lag:]] - values[rows[:-lag]]) / (rows[lag:] - rows[:-lag])))


def resolve_clock(
    raw: RawClock,
    job: Job,
    description: str,
    stated_rate: float | None,
    rows_per_step: int = 1,
    default_unit: float | None = None,
) -> Clock:
    """Return the clock, for which `raw` is changed in place."""
    times, first, unit, has_dates, period = raw
    if not unit:
        step = abs(estimate_step(times)) * rows_per_step
        if not stated_rate and step > 1:
            job.used_options.add("rate")  # it settles the unit
        try:
            unit = _find_tick_size(step, stated_rate) or _infer_unit(
                raw, step, stated_rate or job.given_rate or job.rate, description
            )
        except UnknownUnitError:
            if not default_unit:
                raise
        unit = unit or default_unit
    if unit not in (None, 1):
        times *= unit
    origin = first * (unit or 1)
    if unit == DAY and 20_000 < first < 80_000:
        origin += _SPREADSHEET_EPOCH
        job.note("The times were read as a spreadsheet's day numbers")
    if has_dates is None:
        has_dates = bool(unit) and 0.9e9 < origin < 4.2e9
    if (
        unit
        and not has_dates
        and 0 <= origin < period
        and np.nanmin(times, initial=0) < -period / 2
    ):
        _unwrap_times(times, period)
    return Clock(times, unit, origin, origin if has_dates else None)


def _unwrap_times(times: np.ndarray, period: float) -> None:
    """Continue times of day over midnight."""
    rows = np.flatnonzero(np.isfinite(times))
    steps = np.diff(times[rows])
    times[rows[1:]] += period * np.cumsum((steps < -period / 2) & (steps >= -period))


def _find_tick_size(step: float, stated_rate: float | None) -> float | None:
    """Return the power of ten, such as 0.1 ms, in which `step` gives the file's stated rate."""
    if not stated_rate or step <= 1:
        return None
    exponent = np.log10(step * stated_rate)
    return 10.0 ** -round(exponent) if abs(exponent - round(exponent)) < 0.01 else None


def _infer_unit(raw: RawClock, step: float, rate: float | None, description: str) -> float | None:
    """Return None for a column that counts rows."""
    if not step:
        return 1.0
    if step < 1e-3 and raw.first < 1e6 and _counts_days(raw.first, step, rate, description):
        return DAY
    head = raw.values[:1000]
    is_coarse = step > 1 / 8 and not np.nansum(np.mod(head, 1))  # whole units that rows share
    if step < 1 and raw.first < 4.2e9 and not (is_coarse and raw.first < 0.9e9):
        return 1.0
    if step == 1 and raw.first < 0.9e9:
        return None
    for size in _SIZES.values():
        if rate and 1 / 10 < step * size * rate < 10:
            return size
    for size in _SIZES.values():
        if 0.9e9 < raw.first * size < 4.2e9 and step * size <= (3600 if size == 1 else 1):
            return size  # an epoch time of this century
    raise UnknownUnitError(
        f"{description} rises by {step:g} a row, which could be seconds or a smaller unit",
        "Pass --rate, or state the unit in its title, as in 'time (ms)'",
    )


def _counts_days(first: float, step: float, rate: float | None, description: str) -> bool:
    """A spreadsheet counts days. Read as seconds, they give a multiple of 86,400 Hz."""
    day_rate, is_date = 1 / (step * DAY), 20_000 < first < 80_000
    if rate and (1 / 10 < day_rate / rate < 10 or 1 / 10 < step * rate < 10):
        return day_rate / rate > 1 / 10
    if (is_date and day_rate > 0.9) or (day_rate > 2.9 and abs(day_rate - round(day_rate)) < 0.02):
        return True
    if is_date and abs(1 / step / round(1 / step, -2) - 1) > 1e-3:
        raise UnknownUnitError(
            f"{description} rises by {step:g} a row, which could be seconds or days",
            "Pass --rate, or state the unit in its title, as in 'time (days)'",
        )
    return False
