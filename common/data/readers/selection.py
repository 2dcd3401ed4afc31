"""Positional channel selection: how a model records it, and the removal of constant channels."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...config.model_config import InputSpec
from ...errors import InputError
from ..windows import Labelled, ReadReport, Windows

_log = logging.getLogger(__name__)


class Selection(NamedTuple):
    """The indices that a model takes from unnamed data with `source_count` channels."""

    source_count: int
    indices: tuple[int, ...]


def get_selection(input_spec: InputSpec, channel_count: int) -> Selection | None:
    """Return the selection that `intake` records for a model of `channel_count` channels."""
    if not input_spec.chosen:
        return None
    return Selection(
        input_spec.offered or len(input_spec.chosen), input_spec.chosen[:channel_count]
    )


def with_selection(input_spec: InputSpec, selection: Selection, is_named: bool) -> InputSpec:
    """Return `intake` with `selection` recorded.

    A 0.1.0 client applies `offered` by position even to named columns, whatever their order. For
    named channels `offered` therefore stays unset, and `chosen` lists every source channel, those
    of the model first.
    """
    offered, chosen = selection
    if is_named:
        offered, chosen = None, (*chosen, *sorted(set(range(offered)) - set(chosen)))
    return input_spec.model_copy(update={"offered": offered, "chosen": chosen})


def compose_selection(
    input_spec: InputSpec, channel_count: int, indices: Sequence[int]
) -> Selection:
    """Select `indices` of `channel_count` channels that `intake` may have selected already."""
    source_count, earlier = get_selection(input_spec, channel_count) or (
        channel_count,
        range(channel_count),
    )
    return Selection(source_count, tuple(earlier[index] for index in indices))


def drop_constant_channels(data: Labelled) -> Labelled:
    """Remove the channels of a time series that have one value throughout `data`.

    A model of the result accepts a client's data with or without those channels.
    """
    windows = data.windows
    is_constant = windows.compute_moments()[1] == 0
    if is_constant.all():
        raise InputError(
            "Every channel of the data is constant", "Check the recording, and --channels"
        )
    if windows.samples.ndim != 3 or not is_constant.any():
        return data
    note = f"Left out the constant {_format_channels(windows, is_constant)}"
    _log.warning("%s.", note)
    return replace(data, windows=_drop_channels(windows, is_constant).with_notes([note]))


def drop_identifier_channels(windows: Windows) -> Windows:
    """Remove a column that differs between files and never changes within one.

    A network would learn the class from such a column, as from a trial's number.
    """
    samples, units = windows.samples, windows.input_spec.units
    if samples.ndim != 3 or samples.shape[2] == 1:
        return windows
    is_identifier = ~np.ptp(samples[:64], axis=2).any(0)
    for index in np.flatnonzero(is_identifier):
        values, files = samples[:, index], windows.metadata.file
        changes = np.flatnonzero(np.diff(values[:, 0]))
        is_per_file = len(changes) and (files[changes] != files[changes + 1]).all()
        is_identifier[index] = is_per_file and not np.ptp(values, axis=1).any()
    is_identifier &= [not unit for unit in units] or True
    if is_identifier.all() or not is_identifier.any():
        return windows
    note = (
        f"Left out the {_format_channels(windows, is_identifier)}, with one value in each "
        "file. --channels can name it"
    )
    names = np.array(windows.channels or ())[is_identifier] if windows.channels else ()
    report = ReadReport(notes=(note,), column_roles=dict.fromkeys(map(str, names), "identifier"))
    reduced = _drop_channels(windows, is_identifier)
    return replace(reduced, report=ReadReport.merge([windows.report, report]))


def _format_channels(windows: Windows, mask: np.ndarray) -> str:
    positions = compose_selection(windows.input_spec, len(mask), range(len(mask))).indices
    names = [repr((windows.channels or positions)[index]) for index in np.flatnonzero(mask)]
    return f"channel{'s' * (len(names) > 1)} {', '.join(names)}"


def _drop_channels(windows: Windows, mask: np.ndarray) -> Windows:
    kept: list[int] = np.flatnonzero(~mask).tolist()
    selection = compose_selection(windows.input_spec, len(mask), kept)
    input_spec = with_selection(windows.input_spec, selection, windows.channels is not None)
    units = tuple(input_spec.units[index] for index in kept) if input_spec.units else ()
    return replace(
        windows,
        samples=windows.samples.take(kept, 1),
        channels=windows.channels and tuple(windows.channels[index] for index in kept),
        input_spec=input_spec.model_copy(update={"units": units if any(units) else ()}),
    )
