"""The role of each column: from the options, then from its title, then from its values."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ....config.schema import MAX_TEXT
from ....errors import InputError
from ..channels import locate_name
from ..job import Job
from ..titles import (
    ROLES,
    Channel,
    get_title_role,
    has_hint,
    is_identifier_title,
    is_numbered_title,
    is_time_title,
    normalize_name,
    parse_title,
)
from .clock import estimate_step
from .columns import Table

# An `identifier` names a trial, so no window spans two of its values. A `code` marks events.
type Role = Literal[
    "signal", "clock", "counter", "identifier", "code", "sensor", "label", "subject", "ignored"
]

ROLE_NAMES: dict[str, Role] = {"time": "clock", "label": "label", "group": "subject"}
_ROW_NUMBER = r"|unnamed\d+|index|indexlevel\d+|row"
_MIN_CODE_ROWS = 32  # for which a value must last, on average, not to be a signal
_MAX_SENSORS = 16


class DeclaredRoles(NamedTuple):
    indices: dict[str, int]  # by the keys of ROLES
    spare: set[int]  # columns with the title of a role that another column has
    named: set[int]  # columns that the model or the options name as channels
    is_clock_given: bool


def find_declared_roles(table: Table, job: Job) -> DeclaredRoles:
    titles = [table.get_title(index) for index in range(len(table.columns))]
    names = {normalize_name(parse_title(name).name or "") for name in job.list_channel_names()}
    named = {
        index
        for index, column in enumerate(table.columns)
        if (name := column.channel.name)
        and {normalize_name(name), normalize_name(job.file.sensor + name)} & names
    }
    titled = [i for i, title in enumerate(titles) if get_title_role(title) and i not in named]
    indices: dict[str, int] = {}
    # Roles that the user named go first, so that no guess takes their columns.
    for role in sorted(ROLES, key=lambda role: f"{role}_column" not in job.options):
        given = job.options.get(f"{role}_column")
        job.used_options.add(f"{role}_column")
        name = given or job.columns[role]
        index = _locate_title(name, titles, table.origin) if name else None
        if index in indices.values():
            if given:
                raise InputError(f"Column {given!r} is named for two roles", "Give each its own")
            index = None
        is_optional = job.file.sensor or ROLE_NAMES[role] in job.file.fields
        if given and given != "none" and index is None and not is_optional:
            raise InputError(
                f"{table.origin} has no column {given!r}; it has {str(titles[:24])[1:-1]}",
                f"Check --{role}-column",
            )
        if index is None and name != "none":
            ranks = {word: rank for rank, word in enumerate(ROLES[role].split())}
            free = [
                i for i in titled if get_title_role(titles[i]) == role and i not in indices.values()
            ]
            index = min(free, key=lambda i: ranks.get(normalize_name(titles[i]), 3), default=None)
        if index is not None:
            indices[role] = index
        if not job.for_model and (given == "none" or index is not None):
            job.columns[role] = "none" if index is None else titles[index][:MAX_TEXT]
    if shared := named & set(indices.values()):
        raise InputError(
            f"{table.describe_column(min(shared))} is both a channel and its times, labels or "
            "subjects",
            "Check --channels and the column options",
        )
    spare = set(titled) - set(indices.values())
    return DeclaredRoles(indices, spare, named, "time_column" in job.options)


def _locate_title(name: str, titles: Sequence[str], origin: str) -> int | None:
    for each in (re.sub(r"\s*[(\[].*", "", name), name):
        if each in titles:
            return titles.index(each)  # each channel may have a clock under the same title
        if (index := locate_name(each, titles, origin)) is not None:
            return index
    return None


def is_row_number_title(name: str | None) -> bool:
    return bool(re.fullmatch(_ROW_NUMBER, normalize_name(name or "")))


def infer_numeric_role(channel: Channel, values: np.ndarray, *, is_series: bool) -> Role:
    """`is_series` is false where the rows are examples, whose order means nothing."""
    head = values[:4096][np.isfinite(values[:4096])]
    if (
        len(head) > 48
        and head[1] < head[0]
        and np.allclose(np.diff(head), head[1] - head[0], 0.01, 0)
    ):
        return "counter"  # a countdown
    if np.mod(head, 1).any() and 4 * np.count_nonzero(np.diff(head) < 0) > len(head):
        return "signal"
    name, is_known = channel.name, np.isfinite(values)
    # Of a long column of raw integer samples, the start is enough.
    is_busy = len(head) > 4000 and np.mean(np.diff(head) < 0) > 0.3 and len(np.unique(head)) < 4000
    values = head if is_busy else values[is_known]
    steps = np.diff(values)
    changes = steps[steps != 0]
    is_integer = not channel.unit and not np.mod(values, 1).any()
    run_length, fall_count = len(values) / (len(changes) + 1), np.count_nonzero(changes < 0)
    is_epoch = len(values) > 0 and values.min() > 0.9e9
    if is_integer and has_hint(name, "marker"):
        return "code"
    is_code = is_integer or (not channel.unit and run_length >= _MIN_CODE_ROWS)  # such as 1.2
    if is_code and is_identifier_title(name) and not has_hint(name, "counter") and not is_epoch:
        if run_length >= 4 or not is_series:
            return "identifier"
        if len(np.unique(values)) == len(values):
            return "counter"
    if not len(changes):
        return "signal"
    is_time = is_time_title(channel) or (is_epoch and len(changes) > 1)
    if is_time and 4 * fall_count <= len(changes) and (is_series or not fall_count):
        return "clock"
    if has_hint(name, "measurement") and not has_hint(name, "counter"):
        return "signal"
    is_even = np.mean(np.abs(changes / (np.median(changes) or 1) - 1) < 0.01) > 0.7
    if not is_series:
        return "counter" if is_even and run_length == 1 and len(changes) > 6 else "signal"
    if is_integer and run_length >= _MIN_CODE_ROWS:
        return "counter" if has_hint(name, "counter") else _infer_held_role(values, changes)
    is_rising = np.median(changes) > 0 and len(changes) > (6 if is_even else 48)
    if is_rising and fall_count <= len(changes) / 200 * (is_even or is_integer):
        is_steady = np.mean(np.abs(changes / np.median(changes) - 1) < 0.5) > 0.8
        is_count = np.median(changes) == 1 or channel.unit or has_hint(name, "counter")
        is_steady = is_steady and (is_integer or _has_constant_slope(values))
        return "clock" if is_steady and not is_count else "counter"
    if not is_integer or len(changes) <= 6:
        return "signal"
    if (is_rising and is_even) or (has_hint(name, "counter") and len(np.unique(changes)) == 2):
        return "counter"
    is_permutation = run_length >= 4 and np.ptp(values) < 2 * len(changes)
    return "identifier" if is_permutation and len(np.unique(values)) > len(changes) else "signal"


def _has_constant_slope(values: np.ndarray) -> bool:
    """A clock rises as fast at its end as at its start, and a sensor that warms up does not."""
    count = len(values) // 3
    first, last = estimate_step(values[:count]), estimate_step(values[-count:])
    return abs(first - last) <= 0.2 * abs(first)


def _infer_held_role(values: np.ndarray, changes: np.ndarray) -> Role:
    """Whole numbers that seldom change are codes, unless they wander as a pulse rate does."""
    if len(np.unique(values)) == len(changes) + 1:
        return "identifier" if len(changes) > 1 else "code"
    return "signal" if values.min() > 10 and np.median(np.abs(changes)) <= 3 else "code"


def infer_text_role(name: str | None, codes: np.ndarray) -> Role:
    run_length = len(codes) / (np.count_nonzero(np.diff(codes)) + 1)
    is_filled = 2 * np.count_nonzero(codes < 0) < len(codes)
    return (
        "identifier" if is_identifier_title(name) and run_length >= 4 and is_filled else "ignored"
    )


def is_sensor_column(
    name: str | None,
    codes: np.ndarray,
    signals: Sequence[np.ndarray],
    times: Sequence[Any],
    *,
    is_text: bool,
) -> bool:
    """Whether the rows of several sensors alternate, and `codes` tells them apart.

    `times` has the first 4,096 cells of the clock, or is empty.
    """
    codes = codes[:4096]
    values, starts = np.unique(codes), np.flatnonzero(np.diff(codes)) + 1
    if not 1 < len(values) <= _MAX_SENSORS or len(codes) > _MIN_CODE_ROWS * len(starts):
        return False
    if has_hint(name, "counter") or has_hint(name, "marker") or np.mod(values, 1).any():
        return False
    is_titled = has_hint(name, "sensor") or has_hint(name, "source")
    is_titled = is_titled and not is_numbered_title(name)
    if is_text and (is_titled or values[0] < 0):  # a code of -1 is an empty cell
        return is_titled
    periods = [np.diff(starts[codes[starts] == value]) for value in values]
    if not all(len(each) > 3 and each.std() < 0.5 * each.mean() for each in periods):
        return False
    if is_titled or (is_text and len(codes) < 4 * len(starts)):
        return True
    # A state such as a gait phase alternates too, but the clock runs on through its changes.
    pairs = [(times[row - 1], times[row]) for row in map(int, starts)] if is_text and times else []
    if 8 * sum(None not in pair and pair[1] <= pair[0] for pair in pairs) > len(pairs):
        return True
    order = np.argsort(codes, kind="stable")
    return (is_text or len(values) <= 4) and any(
        np.mean(np.abs(each[starts] - each[starts - 1])) > 3 * np.mean(np.abs(np.diff(each[order])))
        for each in signals
    )
