"""Notes on the rates and units that files leave unstated, once the common ones are known."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...errors import InputError
from .job import Job
from .units import measure_unit
from .windowing import Part

_MAX_SCALE_RATIO = 3  # the geometric midpoint between equal units and g against m/s²


def add_assumption_notes(job: Job) -> None:
    """Add a note to each file for each rate or unit that only one side states."""
    if len(job.shape or ()) != 2:
        return
    for file in job.files.values():
        if file.lacks_rate and job.rate:
            file.add_note(
                f"Data that states no sample rate was taken to be at {job.rate:g} Hz; see --rate"
            )
        pairs = list(zip(file.units, job.units or ("",) * len(file.units), strict=False))
        if assumed := sorted({expected for stated, expected in pairs if expected and not stated}):
            file.add_note(f"Channels that state no unit were taken to be in {_join(assumed)}")
        if kept := sorted({stated for stated, expected in pairs if stated and not expected}):
            file.add_note(f"The model states no unit, so values in {_join(kept)} were kept")


def validate_unconverted_scales(parts: Sequence[Part], job: Job) -> None:
    """Refuse a training file whose unconverted channels disagree in scale with the other files.

    Channels of one unit are pooled, since gravity moves between a sensor's axes.
    """
    parts_by_file: dict[str | None, list[Part]] = defaultdict(list)
    for part in parts:
        if len(part.samples) and job.files[part.origin.file].units:
            parts_by_file[part.origin.file].append(part)
    unconverted = {name: _find_unconverted(job.files[name].units, job) for name in parts_by_file}
    files_by_channels: dict[tuple[int, ...], list[str | None]] = defaultdict(list)
    for name, indices in unconverted.items():
        for unit in sorted({job.units[index] for index in indices}):
            files_by_channels[tuple(i for i in indices if job.units[i] == unit)].append(name)
    for indices, names in files_by_channels.items():
        converted = [name for name in parts_by_file if set(indices).isdisjoint(unconverted[name])]
        expected = [_compute_rms(parts_by_file[name], indices) for name in converted]
        for name in names if expected else ():
            actual, unit = _compute_rms(parts_by_file[name], indices), job.units[indices[0]]
            if not min(expected) / _MAX_SCALE_RATIO <= actual <= max(expected) * _MAX_SCALE_RATIO:
                channel = job.names[indices[0]] if job.names else indices[0]
                raise InputError(
                    f"{name} gives channel {channel!r} no unit that converts to {unit}, and its "
                    f"root mean square is {actual:.3g}, against {np.median(expected):.3g} in the "
                    f"files that are in {unit}",
                    "State its unit in the title, as in 'acc_x (g)', or in --channels",
                )


def _find_unconverted(stated_units: Sequence[str], job: Job) -> list[int]:
    return [
        index
        for index, (stated, expected) in enumerate(zip(stated_units, job.units, strict=True))
        if stated.casefold() != expected.casefold()
        and not (measure_unit(stated) and measure_unit(expected))
    ]


def _compute_rms(parts: Sequence[Part], indices: Sequence[int]) -> float:
    samples = (part.samples[:: len(part.samples) // 2000 + 1, list(indices)] for part in parts)
    mean_squares = [np.square(each, dtype=float).mean() for each in samples]
    return float(np.sqrt(np.average(mean_squares, weights=[len(part.samples) for part in parts])))


def _join(units: Sequence[str]) -> str:
    return ", ".join(f"{unit!r:.40}" for unit in units[:8])
