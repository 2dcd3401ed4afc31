"""The options for reading data, which every command that takes data shares."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Option

from ..common.errors import InputError
from .options import commas


def _option(kind: Any, metavar: str | None, text: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


_OPTIONS = {
    "window": _option(str, "LENGTH", "A window's length in steps or seconds: 128 or 2.56s."),
    "stride": _option(str, "LENGTH", "From one window's start to the next."),
    "rate": _option(float, "HZ", "Of files that state none. In training, also the model's."),
    "channels": _option(str, "A,B", "The channels to take, or names for unnamed ones."),
    "channel_map": _option(str, "MODEL=FILE,...", "Where a file's names are not the model's."),
    "label_column": _option(str, "TITLE", "The column or array of classes, or none."),
    "time_column": _option(str, "TITLE", "A table's column of times, or none."),
    "group_column": _option(str, "TITLE", "The column or array of subjects, or none."),
    "decimal": _option(Literal[".", ","], None, "The decimal mark, where a file leaves it open."),
    "layout": _option(Literal["channels-first", "channels-last"], None, "Of an array."),
    "rows": _option(Literal["steps", "windows"], None, "What a row of a table is."),
    "date_order": _option(Literal["day-first", "month-first"], None, "Of dates such as 02/06."),
    "pattern": _option(str, "TEXT", "Fields in file names, as in 's{subject}_{label}_*.csv'."),
    "join": Annotated[
        bool | None, Option("--join", help="The files of a directory are one session's sensors.")
    ],
    "label_map": _option(str, "LABEL=CLASS,...", "Merge or rename classes; LABEL= leaves one out."),
}


def reads_data(*, but: str = "") -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options, except those in `but`. They reach it as `**reading`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            if given.get("channels"):
                given["channels"] = commas(given["channels"])
            if given.get("channel_map"):
                given["channel_map"] = _parse_pairs("--channel-map", given["channel_map"])
            if given.get("label_map"):
                given["label_map"] = _parse_pairs("--label-map", given["label_map"])
            command(**given)

        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in _OPTIONS.items()
            if name not in but.split()
        ]
        vars(run)["__signature__"] = inspect.Signature([*own, *shared])
        run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
        return run

    return decorate


def _parse_pairs(option: str, text: str) -> dict[str, str]:
    is_labels = option == "--label-map"
    pairs = [pair.partition("=") for pair in commas(text)]
    if not all(key and sign and (value or is_labels) for key, sign, value in pairs):
        form = "LABEL=CLASS" if is_labels else "MODEL=FILE"
        raise InputError(f"{option} {text} is not a list of pairs", f"Write {form},...")
    mapping = {key.strip(): value.strip() for key, _, value in pairs}
    if len(mapping) < len(pairs):
        noun = "label" if is_labels else "channel"
        raise InputError(f"{option} {text} names a {noun} twice", f"Name each {noun} once")
    return mapping
