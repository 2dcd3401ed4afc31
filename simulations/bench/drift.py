"""`bench drift`: models for injected drift, beside the unadapted one and an oracle."""

import itertools
import json
import logging
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...client.drift.calendar import Calendar
from ...client.drift.forecast import Forecaster
from ...client.drift.step import TRANSFORMERS
from ...common.config.recipes import Recipe, get_recipe
from ...common.data.readers import read_labelled
from ...common.data.windows import Labelled, Windows
from ...common.device import resolve_device
from ...common.errors import InputError
from ...common.model import Model
from ...common.serialization.files import StrPath, write_atomically
from ...common.serialization.model_file import compute_digest
from ...vendor.training.source import fit_source
from ..datasets.injected_drifts import apply_drift, list_drifts, validate_drifts
from .baselines.training import BASELINES, fit_baseline, titled
from .overrides import list_setting_prefixes, reject_unused_overrides
from .runner import (
    Comparison,
    create_process_map,
    get_cache_path,
    markdown,
    to_builtin,
    validate_count,
    validate_outputs,
)

STEPS = 2  # past the newest snapshot
METHODS = ("unadapted", *TRANSFORMERS, "generator", *BASELINES, "oracle")

_CONTROLS = ("none", "classes")
_log = logging.getLogger(__name__)


def _apply_drift_steps(data: Labelled, drift: str, steps: int) -> Labelled:
    return replace(data, windows=apply_drift(data.windows, drift, steps))


@dataclass(frozen=True)
class _Trial:
    paths: tuple[Path, ...]  # as given, since sub-directories can name the classes
    data_digest: str
    size: int
    recipe: str
    changes: dict[str, object]
    protocol: str
    device: str
    out: Path

    def parts(self, seed: int) -> tuple[list[Labelled], Recipe]:
        """The source, two snapshots and the test set, which share no window."""
        data = read_labelled(self.paths)
        rows = np.random.default_rng(seed).permutation(len(data.labels))[: 4 * self.size]
        data = data.take(rows)
        if len(shape := data.windows.window_shape) == 3:  # the paper's images are 32 × 32
            margins = [(0, 0), (0, 0), *[(max(0, 32 - side) // 2,) * 2 for side in shape[1:]]]
            data = replace(data, windows=Windows(np.pad(data.windows.samples, margins)))
        parts = [data.take(each) for each in np.array_split(np.arange(len(rows)), 4)]
        recipe = get_recipe(self.recipe, parts[0].windows.window_shape)
        return parts, recipe.with_overrides(self.changes)

    def trained(self, data: Labelled, recipe: Recipe, seed: int, generator: bool = False) -> Model:
        return fit_source(
            data, recipe, name="bench", with_generator=generator, seed=seed, device=self.device
        )

    def source_model(self, task: tuple[int, bool]) -> Path:
        seed, generator = task
        facts = self.size, self.recipe, self.changes, self.device, task
        path = get_cache_path(self.out / "sources", ".safetensors", self.data_digest, *facts)
        if not path.exists():
            parts, recipe = self.parts(seed)
            self.trained(parts[0], recipe, seed, generator).save(path)
        return path

    def results(self, task: tuple[int, str, str]) -> list[dict[str, Any]]:
        seed, drift, method = task
        source = self.source_model((seed, method == "generator"))
        protocol = self.protocol if method in TRANSFORMERS else None
        path = get_cache_path(self.out / "runs", ".json", source, drift, method, protocol)
        if path.exists():
            return json.loads(path.read_bytes())
        (*parts, test), recipe = self.parts(seed)
        start = time.perf_counter()
        models, reason = self._fit_models(Model.load(source), parts, recipe, *task)
        facts = {"drift": drift, "seed": seed, "method": method, "reason": reason}
        facts["seconds"] = time.perf_counter() - start
        results = []
        for step, model in enumerate(models):
            best = model.compute_probabilities(
                _apply_drift_steps(test, drift, step + 1).windows, self.device
            ).argmax(1)
            accuracy = 100 * np.mean(np.array(model.config.classes)[best] == test.labels)
            results.append({**facts, "step": step, "accuracy": accuracy})
        write_atomically(path, json.dumps(results).encode())
        return results

    def _fit_models(
        self, model: Model, parts: list[Labelled], recipe: Recipe, seed: int, drift: str, how: str
    ) -> tuple[list[Model], str | None]:
        source, old, new = parts
        if how == "unadapted" or (how == "oracle" and drift in _CONTROLS):
            return [model] * (1 + STEPS), None
        if how == "oracle":
            futures = (_apply_drift_steps(old, drift, step + 1) for step in range(1 + STEPS))
            return [self.trained(future, recipe, seed) for future in futures], None
        if drift == "classes":  # every other class thins to a quarter
            kept = (new.targets % 2 == 0) | (np.arange(len(new.labels)) % 4 == 0)
            new = new.take(np.flatnonzero(kept))
        newest = _apply_drift_steps(new, drift, 1).windows
        if how in BASELINES:  # these adapt to the newest snapshot, and look no further
            fitted = fit_baseline(how, model, source, newest, recipe, seed=seed, device=self.device)
            return [fitted] * (1 + STEPS), None
        forecaster = Forecaster(
            recipe.scale_to(len(old.targets)),
            how if how in TRANSFORMERS else "auto",
            seed,
            self.device,
        )
        has_source = self.protocol == "paper" and how != "generator"
        snapshots = [newest] if how == "generator" or has_source else [old.windows, newest]
        calendar = Calendar.from_steps(range(len(snapshots)), STEPS)
        ahead = forecaster.forecast(model, snapshots, calendar, source if has_source else None)
        return ahead.models, ahead.reason


def bench_drift(
    data: StrPath | Sequence[StrPath],
    *,
    out: StrPath,
    drifts: Sequence[str] = (),
    methods: Sequence[str] = ("unadapted", "auto", "oracle"),
    protocol: str = "snapshots",
    seeds: int = 3,
    size: int = 10_000,
    recipe: str = "default",
    changes: Mapping[str, object] | None = None,
    workers: int = 1,
    device: str = "auto",
) -> Comparison:
    """Split labelled `data` into four parts of up to `size`, and score each drift on them.

    The unadapted model is always scored. The oracle is the vendor's recipe, trained on the older
    snapshot as it will truly be. With the `paper` protocol, transformers start from the labelled
    source, which no real client has.
    """
    seeds, workers = validate_count("seeds", seeds), validate_count("workers", workers)
    size = validate_count("size", size, minimum=50)
    _validate_methods(methods, protocol)
    methods = list(dict.fromkeys(methods if "unadapted" in methods else ["unadapted", *methods]))
    validate_outputs(out)
    paths = tuple(map(Path, [data] if isinstance(data, str | os.PathLike) else data))
    changes = {key: to_builtin(value) for key, value in (changes or {}).items()}
    device, data_digest = str(resolve_device(device)), _compute_digest(read_labelled(paths))
    trial = _Trial(paths, data_digest, size, recipe, changes, protocol, device, Path(out))
    (source, *_), changed_recipe = trial.parts(0)
    reject_unused_overrides([changed_recipe], changes, _list_prefixes(methods))
    shape = source.windows.window_shape
    validate_drifts(drifts, shape, _CONTROLS)
    drifts = list(dict.fromkeys(drifts)) or [*list_drifts(shape), *_CONTROLS]
    runs, sources = [], {method == "generator" for method in methods}
    with create_process_map(workers) as each:
        list(each(trial.source_model, itertools.product(range(seeds), sources)))
        for found in each(trial.results, itertools.product(range(seeds), drifts, methods)):
            runs += found
            _log.info("%(drift)s, seed %(seed)d, %(method)s: %(accuracy).1f at T0", found[0])
    settings = {"data": list(map(str, paths)), "size": size, "seeds": seeds, "set": trial.changes}
    settings |= {"recipe": recipe, "protocol": protocol, "device": device}
    return Comparison.write(out, settings, workers, runs, _format_table(runs))


def _validate_methods(methods: Sequence[str], protocol: str) -> None:
    if not len(methods):
        raise InputError("There is nothing to run", "Give at least one method")
    for kind, requested, known in (
        ("method", methods, METHODS),
        ("protocol", [protocol], ("snapshots", "paper")),
    ):
        if unknown := set(requested) - set(known):
            raise InputError(f"There is no {kind} {min(unknown)!r}", f"Use {', '.join(known)}")
    if protocol == "paper" and set(methods).isdisjoint(TRANSFORMERS):
        raise InputError(
            "--protocol paper has no effect without a transformer in --methods",
            f"Omit it, or add one of {', '.join(TRANSFORMERS)}",
        )


def _compute_digest(data: Labelled) -> str:
    """Hash what the runs read, including labels that come from directory names."""
    windows, arrays = data.windows, {"samples": data.windows.samples, "targets": data.targets}
    return repr([compute_digest(arrays), data.classes, windows.channels, windows.rate])


def _list_prefixes(methods: Sequence[str]) -> list[str]:
    """Return the path prefixes of the settings that `methods` read."""
    prefixes = []
    for method in methods:
        if method in BASELINES:
            prefixes += list_setting_prefixes(method)
        elif method not in ("unadapted", "oracle"):  # a forecast adapts with `auto`
            prefixes += list_setting_prefixes("auto")
            prefixes += [".target.dotra_size."] * (method != "operator")
    return prefixes


def _format_table(runs: list[dict[str, Any]]) -> str:
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        rows[f"{run['drift']}, T{run['step']}"][titled(run["method"])].append(run["accuracy"])
    lines = [
        [name, *(f"{statistics.median(each):.1f}" for each in row.values())]
        for name, row in rows.items()
    ]
    return markdown(["Median accuracy", *next(iter(rows.values()))], lines)
