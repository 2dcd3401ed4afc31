"""When the snapshots were taken, and for which times models are requested."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from itertools import pairwise
from typing import NamedTuple, Self

from ...common.errors import InputError

type Time = float | str | date

MAX_STEPS = 20  # of the last interval between snapshots
_DATE = re.compile(r"\d{4}-|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(T|$)")


class Calendar(NamedTuple):
    times: list[float]  # of the snapshots, in rising order
    targets: list[float]  # of the models after the present one
    has_dates: bool = False  # whether they are Unix times

    @classmethod
    def from_steps(cls, times: Sequence[float], steps: int, has_dates: bool = False) -> Self:
        """A step is as long as the last interval."""
        interval = times[-1] - times[-2] if len(times) > 1 else 1
        targets = [times[-1] + step * interval for step in range(1, steps + 1)]
        return cls(list(times), targets, has_dates)

    def format_time(self, time: float) -> float | str:
        if not self.has_dates:
            return int(time) if float(time).is_integer() else round(time, 6)
        text = datetime.fromtimestamp(round(time), UTC).isoformat()
        return text.removesuffix("+00:00").removesuffix("T00:00:00")


def validate_request(steps: int | None, at: Sequence[Time] | None) -> int:
    """Return the number of models after the present one."""
    if (steps is None) == (at is None):
        raise InputError(
            "Exactly one of --steps and --at is needed", "Pass, for example, --steps 2"
        )
    count = len(at or ()) if steps is None else steps
    if not 0 <= count <= MAX_STEPS:
        raise InputError(f"Cannot look {count} steps ahead", f"Ask for 0 to {MAX_STEPS}")
    return count


def parse_times(values: Sequence[Time], option: str) -> tuple[list[float], bool]:
    """Return the times, and whether they are dates. A date without a zone is taken as UTC."""
    parsed = [_parse_time(value, option) for value in values]
    if len({is_date for _, is_date in parsed}) > 1:
        raise InputError(f"{option} has both dates and numbers", "Use one kind")
    return [time for time, _ in parsed], any(is_date for _, is_date in parsed)


def _parse_time(value: Time, option: str) -> tuple[float, bool]:
    text = str(value).strip()
    try:
        if _DATE.match(text):
            time = datetime.fromisoformat(text + "-01" * (len(text) == 7))
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp(), True
        if math.isfinite(number := float(text)):
            return number, False
    except ValueError:
        pass
    raise InputError(f"{option} has {text!r:.40}", "Write numbers, or dates as in 2027-01-31")


def build_calendar(
    times: Sequence[float], has_dates: bool, steps: int | None, at: Sequence[Time] | None
) -> Calendar:
    if has_dates and len(times) == 1:
        raise InputError("One snapshot gives no length of a step", "Leave out --times")
    if at is None:
        return Calendar.from_steps(times, steps or 0, has_dates)
    targets, are_dates = parse_times(at, "--at")
    if targets and are_dates != has_dates:
        raise InputError(
            f"--at has {'dates' if are_dates else 'numbers'}, and the snapshots' times are not",
            "Pass --times in the same form. Without it, undated snapshots count from 0",
        )
    calendar, limit = (
        Calendar(list(times), targets, has_dates),
        Calendar.from_steps(times, MAX_STEPS).targets[-1],
    )
    if any(a >= b for a, b in pairwise([times[-1], *targets])) or max(targets, default=0) > limit:
        raise InputError(
            f"--at must rise, from after {calendar.format_time(times[-1])} to at most "
            f"{calendar.format_time(limit)}",
            f"Give times after the newest snapshot, within {MAX_STEPS} times the last interval",
        )
    return calendar
