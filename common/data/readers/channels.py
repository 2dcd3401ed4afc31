"""Matching a file's channels to the expected ones, by name and unit."""

from collections.abc import Sequence
from typing import NamedTuple

from ...config.model_config import make_channel_names
from ...config.schema import MAX_TEXT
from ...errors import InputError
from .job import Job, check_channels
from .selection import Selection, with_selection
from .titles import Channel, normalize_name, parse_title
from .units import compute_conversion_factor, measure_unit


class Pick(NamedTuple):
    column: int
    factor: float  # into the expected unit


def locate_name(name: str, names: Sequence[str | None], origin: str) -> int | None:
    """Where `name` is: as it is written, or else but for case, spaces and punctuation."""
    for spell in (str, normalize_name):
        indices = [i for i, each in enumerate(names) if each and spell(each) == spell(name)]
        if len(indices) > 1:
            raise InputError(f"{origin} has {name!r} more than once", "Give each its own name")
        if indices:
            return indices[0]
    return None


def pick_channels(found: Sequence[Channel], job: Job, origin: str) -> list[Pick]:
    """Which of a file's channels to take, in the expected order."""
    columns = _select_columns(found, job, origin)
    if job.count is None:
        check_channels(len(columns), origin)
        job.count = len(columns)
    if len(columns) != job.count:
        listed = f" ({_format_names([found[c].name for c in columns])})" if found[0].name else ""
        raise InputError(
            f"{origin} has {len(columns)} channel{'s' * (len(columns) != 1)}{listed}, "
            f"where {job.count} are expected",
            "Give the channels of the training data, or choose them with --channels",
        )
    if len(set(columns)) < len(columns):
        raise InputError(f"A channel of {origin} is asked for twice", "Name each once")
    found = _add_units_from_options(found, job)
    job.file.units = tuple((found[column].unit or "")[:MAX_TEXT] for column in columns)
    units = job.units or ("",) * job.count
    if not job.for_model:  # the first file to state a channel's unit sets it
        units = job.units = tuple(u or own for u, own in zip(units, job.file.units, strict=True))
    return [
        Pick(c, _compute_unit_factor(found[c], u, job, origin))
        for c, u in zip(columns, units, strict=True)
    ]


def _parse_requested(job: Job) -> list[Channel]:
    return [parse_title(str(each)) for each in job.options.get("channels") or ()]


def _add_units_from_options(found: Sequence[Channel], job: Job) -> Sequence[Channel]:
    """A title such as `x (g)` in --channels or --channel-map gives a unit that the file lacks."""
    requested = _parse_requested(job)
    titles = [*requested, *map(parse_title, (job.options.get("channel_map") or {}).values())]
    if not (units := {normalize_name(name or ""): unit for name, unit in titles if unit}):
        return found
    if len(requested) == len(found) and not any(each.name for each in found):
        return requested
    return [Channel(name, unit or units.get(normalize_name(name or ""))) for name, unit in found]


def _select_columns(found: Sequence[Channel], job: Job, origin: str) -> list[int]:
    names = [each.name for each in found]
    requested = [each.name or "" for each in _parse_requested(job)]
    if indices := _parse_indices(names, job, origin):
        job.used_options.add("channels")
        return _select_by_index(indices, names, job, origin)
    is_renamed = len(requested) == len(names) and not any(names)
    if job.count is None:  # the first training file
        job.used_options.add("channels")
        names = requested if is_renamed else names
        columns = _locate_names(requested, names, origin) if requested else list(range(len(names)))
        return _set_model_names(columns, names, job, origin)
    expected = _apply_channel_map(job.names or make_channel_names(job.count), job)
    if is_renamed and any(locate_name(name, requested, origin) is not None for name in expected):
        job.used_options |= {"channels", "channel_map"}
        return _locate_names(expected, requested, origin)
    if requested and not is_renamed:
        job.used_options |= {"channels", "channel_map"}
        columns = _locate_names(requested, names, origin)
        return [columns[index] for index in _match_requested(requested, expected, job, origin)]
    is_positional = job.selection and len(names) == job.selection.source_count
    if any(names) and (
        job.names
        or "channel_map" in job.options
        or (not is_positional and locate_name(expected[0], names, origin) is not None)
    ):
        job.used_options.add("channel_map")
        return _locate_names(expected, names, origin)
    columns = list(job.selection.indices if job.selection and is_positional else range(len(names)))
    if len(names) > 1 and any(names):
        taken = [names[column] for column in columns]
        job.note(f"The model names no channels, so {_format_names(taken)} were taken in that order")
    elif len(names) > 1 and job.names:
        job.note(f"Unnamed channels were taken to be {_format_names(job.names)}, in that order")
    return columns


def _parse_indices(names: Sequence[str | None], job: Job, origin: str) -> list[int]:
    """Return --channels as indices, or an empty list if it holds names."""
    indices = job.list_requested_indices(names)
    if min(indices, default=len(names)) >= len(names):
        return []
    if max(indices) >= len(names):
        raise InputError(
            f"{origin} has no channel {max(indices)}", f"Give --channels 0 to {len(names) - 1}"
        )
    return indices


def _select_by_index(
    indices: list[int], names: Sequence[str | None], job: Job, origin: str
) -> list[int]:
    if job.count is None:
        if not any(names):
            job.input_spec = with_selection(
                job.input_spec, Selection(len(names), tuple(indices)), False
            )
        return _set_model_names(indices, names, job, origin)
    if (
        not job.for_model
        and job.names
        and all(locate_name(n, names, origin) is not None for n in job.names)
    ):
        return _locate_names(job.names, names, origin)  # a later file may have another column order
    if job.selection and len(indices) == job.selection.source_count != job.count:
        return [indices[index] for index in job.selection.indices]
    return indices


def _set_model_names(
    columns: list[int], names: Sequence[str | None], job: Job, origin: str
) -> list[int]:
    if all(names[column] for column in columns):
        job.names = tuple(str(names[column])[:MAX_TEXT] for column in columns)
        _locate_names(job.names, job.names, origin)  # refuses a name that stands twice
    return columns


def _match_requested(
    requested: list[str], expected: list[str], job: Job, origin: str
) -> Sequence[int]:
    """Return the indices into --channels, which lists a file's channels in the model's order.

    It may also list the constant channels that training left out.
    """
    matches = [locate_name(name, requested, origin) for name in expected]
    if job.selection and len(requested) == job.selection.source_count != job.count:
        if None in matches and "channel_map" not in job.options:
            return job.selection.indices
        return _locate_names(expected, requested, origin)
    if len(requested) == job.count:
        if "channel_map" in job.options:
            return _locate_names(expected, requested, origin)
        if any(match not in (None, index) for index, match in enumerate(matches)):
            job.note(
                f"--channels takes {_format_names(requested)} "
                f"for the model's {_format_names(expected)}"
            )
    return range(len(requested))


def _apply_channel_map(model_names: Sequence[str], job: Job) -> list[str]:
    """Return the file's name for each of the model's channels."""
    replacements: dict[int, str] = {}
    for ours, theirs in (job.options.get("channel_map") or {}).items():
        if locate_name(ours, model_names, "The model") is None:
            ours, theirs = theirs, ours
        if (index := locate_name(ours, model_names, "The model")) is None:
            raise InputError(
                f"--channel-map {theirs}={ours} names none of the model's channels",
                f"Write MODEL=FILE. The model has {_format_names(model_names)}",
            )
        if index in replacements:
            raise InputError(f"--channel-map names {ours!r} twice", "Name each channel once")
        replacements[index] = parse_title(theirs).name or ""
    return [replacements.get(index, name) for index, name in enumerate(model_names)]


def _locate_names(expected: Sequence[str], names: Sequence[str | None], origin: str) -> list[int]:
    indices = [locate_name(name, names, origin) for name in expected]
    if missing := [name for name, index in zip(expected, indices, strict=True) if index is None]:
        has = _format_names(names) if any(names) else f"{len(names)} unnamed ones"
        raise InputError(
            f"{origin} has no channel {_format_names(missing)}; it has {has}",
            "Check the names. For a model, pair them with --channel-map MODEL=FILE; "
            "for sensors in separate files, pass --join",
        )
    return [index for index in indices if index is not None]


def _compute_unit_factor(channel: Channel, unit: str, job: Job, origin: str) -> float:
    if not (channel.unit and unit):
        return 1.0
    if factor := compute_conversion_factor(channel.unit, unit):
        return factor
    if measure_unit(channel.unit) and measure_unit(unit):
        raise InputError(
            f"{origin} gives {channel.name!r} in {channel.unit}, which does not convert to {unit}",
            "Check that it is the right channel",
        )
    if channel.unit.casefold() != unit.casefold():
        job.note(f"{channel.name!r} was not converted from {channel.unit!r} to {unit!r}")
    return 1.0


def _format_names(names: Sequence[str | None]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[:24]) + ", …" * (len(names) > 24)
