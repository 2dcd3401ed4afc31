"""The reading options: their validation, and the refusal of one that applies to no input."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, cast

from ...errors import InputError


class Reading(TypedDict, total=False):
    """How to read data. Each key is the command's option of the same name."""

    window: int | str | None
    stride: int | str | None
    rate: float | None
    channels: Sequence[str | int] | None
    channel_map: Mapping[str, str] | None
    label_column: str | None
    time_column: str | None
    group_column: str | None
    decimal: Literal[".", ","] | None
    layout: Literal["channels-first", "channels-last"] | None
    rows: Literal["steps", "windows"] | None
    date_order: Literal["day-first", "month-first"] | None
    pattern: str | None
    join: bool | None
    label_map: Mapping[str, str] | None


_CHOICES = {
    "decimal": (".", ","),
    "layout": ("channels-first", "channels-last"),
    "rows": ("steps", "windows"),
    "date_order": ("day-first", "month-first"),
}
_SCOPES = {
    "window": "time series",
    "stride": "recordings, which are not yet cut into windows",
    "rate": "time series; for a model, to those that state no sample rate",
    "channels": "tables, signals and arrays; names for unnamed channels must be the model's",
    "channel_map": "named channels that are read for a model",
    "label_column": "tables, and files that have an array of that name",
    "time_column": "tables",
    "group_column": "tables, and files that have an array of that name",
    "decimal": "CSV and TSV files",
    "layout": "arrays that have a channel axis, other than MATLAB recordings",
    "rows": "tables",
    "date_order": "tables whose dates start with a day or a month in digits",
    "pattern": "files",
    "join": "several recordings in one directory",
    "label_map": "data whose labels are read",
}


def format_flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def validate_options(options: Reading) -> Reading:
    """Return the options that are set, with `channels` as a list of strings."""
    if unknown := set(options) - set(_SCOPES):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    for key, value in given.items():
        if isinstance(value, str) and not value.strip():
            raise InputError(f"{format_flag(key)} is empty", "Give it a value, or leave it out")
        if key in _CHOICES and value not in _CHOICES[key]:
            choices = " or ".join(map(repr, _CHOICES[key]))
            raise InputError(f"{value!r} is not a value of {format_flag(key)}", f"Use {choices}")
    if "rate" in given and not 0 < given["rate"] < math.inf:
        raise InputError(f"{given['rate']} is not a sample rate", "Give one above 0, in Hz")
    if (channels := given.get("channels")) is not None:
        items = channels.split(",") if isinstance(channels, str) else channels
        given["channels"] = [str(item).strip() for item in items]
        if not given["channels"] or not all(given["channels"]):
            raise InputError("--channels has an empty entry", "List names or numbers, as in x,y")
    for key in ("channel_map", "label_map", "join"):
        if not given.get(key):
            given.pop(key, None)
    if label_map := given.get("label_map"):
        given["label_map"] = {str(old): str(new) for old, new in label_map.items()}
    return cast(Reading, given)


def find_unused_options(options: Reading, used: Iterable[str]) -> list[InputError]:
    """Return an error for each option that is not in `used`. Any input obeys `none`."""
    return [
        InputError(
            f"{format_flag(key)} does not apply to this data",
            f"Leave it out: it applies only to {_SCOPES[key]}",
        )
        for key, value in options.items()
        if key not in used and not (key.endswith("_column") and value == "none")
    ]
