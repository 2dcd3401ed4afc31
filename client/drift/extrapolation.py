"""`client extrapolate`: models for drift that has not happened yet."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from ...common.data.readers import Data, Reading, list_files, read_windows
from ...common.data.windows import Windows
from ...common.device import Device
from ...common.errors import InputError
from ...common.model import Model
from ...common.serialization.files import StrPath, write_atomically
from ...common.serialization.outputs import OutputKind, validate_output_file
from ..home import Home
from ..inference.input_validation import check_scales, find_mismatched_files
from ..source_model import load_source_model
from .calendar import Time, build_calendar, validate_request
from .forecast import FEWEST, Forecast, Forecaster
from .plot import render_examples
from .snapshots import find_scale_jump, sort_snapshots
from .step import check_transformer

_MOST = 10_000  # windows of a snapshot that are used
_log = logging.getLogger(__name__)


def extrapolate(
    model: Model | StrPath,
    snapshots: Sequence[Data],
    *,
    steps: int | None = None,
    times: Sequence[Time] | None = None,
    at: Sequence[Time] | None = None,
    home: StrPath | None = None,
    out: StrPath | None = None,
    transformer: str = "auto",
    seed: int = 0,
    device: Device = "auto",
    **reading: Unpack[Reading],
) -> Forecast:
    """Follow a drift through unlabelled snapshots, and prepare models for later times.

    `times` or their own clocks date the snapshots; otherwise they are oldest first, and evenly
    spaced. Ask for `steps` as long as the last interval, or for the times `at`. One snapshot is
    enough if the model has a generator, and is then taken as one step from the vendor's data.

    `out` is a directory for `step-0.safetensors`, which serves the newest snapshot, for the
    models after it, and for `drift.png`.
    """
    count = validate_request(steps, at)
    if not isinstance(snapshots, list | tuple) or not snapshots:
        raise InputError("The snapshots are not a list", "Give a list of them, oldest first")
    inputs = [model, *(file for each in snapshots for file in list_files(each))]
    names = [*(f"step-{step}.safetensors" for step in range(count + 1)), "drift.png"]
    kinds = [*[OutputKind.MODEL] * (count + 1), OutputKind.PLOT]
    paths = [
        validate_output_file(Path(out, name), kind, inputs)
        for name, kind in zip(names, kinds, strict=True)
        if out
    ]
    if out and (stale := {each.name for each in Path(out).glob("step-*")} - set(names)):
        raise InputError(f"{out} holds {min(stale)} from another run", "Give --out a new directory")
    parent = load_source_model(model, home)
    config = parent.config
    check_transformer(transformer, config)
    if len(snapshots) == 1 and not config.generator:
        raise InputError(
            "One snapshot shows no drift, and this model has no generator to stand in for another",
            "Give two or more snapshots, oldest first, or ask the vendor for a model trained "
            "--with-generator",
        )
    if home and Home.open(home).is_withdrawn(parent.manifest):
        _log.warning("The vendor has withdrawn these weights; pull their replacement.")
    # An option may apply to some of the snapshots only.
    read = (read_windows(d, config, allow_unused_options=True, **reading) for d in snapshots)
    windows, dates, has_dates = sort_snapshots(
        (check_scales(each, parent) for each in read), _MOST, times
    )
    calendar = build_calendar(dates, has_dates, steps, at)
    # A jump is no error if it comes from the class mix, such as rest in one snapshot alone.
    jump = find_scale_jump(windows, config)
    if jump and any(find_mismatched_files(Windows(each.samples), parent) for each in windows):
        raise jump
    if (fewest := min(map(len, windows))) < FEWEST:
        raise InputError(f"A snapshot has only {fewest} windows", f"Give each at least {FEWEST}")
    recipe = parent.recipe.scale_to(len(windows[-2:][0]))
    result = Forecaster(recipe, transformer, seed, device).forecast(parent, windows, calendar)
    if jump and result.verdict in ("drift", "erratic"):
        raise jump
    if paths:
        for each, path in zip(result.models, paths, strict=False):
            each.save(path)
        write_atomically(paths[-1], render_examples(result.examples, config.classes))
    return result
