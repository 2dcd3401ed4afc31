"""Which clock times each signal of a table."""

import numpy as np

from ....errors import InputError
from ..job import Job
from ..titles import is_time_title, split_words
from .clock import Clock, UnknownUnitError, convert_clock, estimate_step, resolve_clock
from .content import Content


def assign_clocks(
    content: Content, job: Job, sensor_count: int
) -> list[tuple[int | None, Clock | None, list[int]]]:
    """Return each clock's column and its times, with the offered columns that it times."""
    table, signals = content.table, content.offered
    if (main := _select_main_clock(content)) is None:
        return [(None, None, signals)]

    def read_clock(index: int, default_unit: float | None) -> Clock:
        description = table.describe_column(index)
        raw = convert_clock(
            content.times.pop(index), table.columns[index].channel, job, description
        )
        return resolve_clock(raw, job, description, table.rate, sensor_count, default_unit)

    owners = _find_owners(content, main)
    try:
        clock = read_clock(main, None)
    except UnknownUnitError:
        if _is_titled_clock(content, main):
            raise
        content.roles[main] = "counter"
        return [(None, None, signals)]
    clocks = {main: clock}
    for index in sorted(set(owners.values()) - {main}):
        other = read_clock(index, clock.unit)
        if _is_redundant(other, clock):
            owners = {signal: main if each == index else each for signal, each in owners.items()}
        elif other.is_in_seconds != clock.is_in_seconds:
            raise InputError(
                f"{table.describe_column(index)} is a second clock, in an unknown unit",
                "State each clock's unit in its title, as in 'time (ms)'",
            )
        else:
            clocks[index] = other
    for index in set(content.list_columns("clock")) - clocks.keys():
        content.roles[index] = "ignored" if _is_titled_clock(content, index) else "counter"
    groups = [(i, each, [s for s in signals if owners[s] == i]) for i, each in clocks.items()]
    return [group for group in groups if group[2]]


def _is_titled_clock(content: Content, index: int) -> bool:
    column = content.table.columns[index]
    is_declared = index == content.declared.indices.get("time")
    return is_declared or column.kind == "date" or is_time_title(column.channel)


def _select_main_clock(content: Content) -> int | None:
    """Return the declared clock or a titled one, unless another resolves far more of the rows."""
    declared = content.declared.indices.get("time")
    clocks = content.list_columns("clock")
    if len(clocks) < 2 or (content.declared.is_clock_given and declared is not None):
        return declared if declared in clocks else next(iter(clocks), None)
    titled = [index for index in clocks if _is_titled_clock(content, index)] or clocks
    counts = {i: len(content.times[i][:4096].unique()) for i in titled}
    finest = [index for index in titled if 2 * counts[index] > max(counts.values())]
    return declared if declared in finest else finest[0]


def _find_owners(content: Content, main: int) -> dict[int, int]:
    """A signal belongs to the clock that shares a word with it, or else to the one before it."""
    table, signals = content.table, content.offered
    clocks = [
        index
        for index in content.list_columns("clock")
        if index == main
        or _is_titled_clock(content, index)
        or content.times[index].null_count != content.times[main].null_count
    ]
    words = {i: set(split_words(table.columns[i].channel.name)) for i in (*clocks, *signals)}
    is_leading, owners = clocks[0] < signals[0], {}
    for signal in signals:
        namesakes = [index for index in clocks if words[index] & words[signal]]
        side = (
            [i for i in clocks if i < signal][::-1]
            if is_leading
            else [i for i in clocks if i > signal]
        )
        # Clocks with no signal between them are one clock in several notations.
        nearest = [
            i for i in side if not any(min(i, side[0]) < s < max(i, side[0]) for s in signals)
        ]
        by_position = main if main in nearest or not nearest else nearest[0]
        owners[signal] = namesakes[0] if len(namesakes) == 1 else by_position
    return owners


def _is_redundant(other: Clock, main: Clock) -> bool:
    """Whether `other` times the same rows alike, perhaps from another origin or in another unit."""
    if not np.array_equal(np.isnan(other.times), np.isnan(main.times)):
        return False
    step, other_step = estimate_step(main.times), estimate_step(other.times)
    if not (step > 0 and other_step > 0):
        return True
    exponent = np.log10(other_step / step) / 3
    offset = abs(other.origin - main.origin)
    is_shifted = step < offset < np.nanmax(main.times) / 2
    return bool(abs(exponent - round(exponent)) < 0.01 and not is_shifted)
