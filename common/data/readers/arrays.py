"""NumPy and PyTorch files, and arrays in memory. No format is ever opened with full pickle."""

import math
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...config.schema import MAX_LENGTH, MAX_TEXT
from ...errors import InputError
from .channels import pick_channels
from .job import Job, check_size
from .labels import validate_labels
from .legacy_torch import load_legacy_torch
from .origins import Origin
from .signals import Resampler, compute_resampling_ratio, describe_missing_band
from .streams import Recording, Stream
from .titles import Channel, is_label_like, parse_title
from .windowing import Part, Segment, resolve_rates, validate_window_option


def resolve_keys(
    available: Collection[str], job: Job, defaults: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Map each key that `from_windows` takes to the name of its array among `available`."""
    keys = {key: key for key in ("samples", "channels", "rate", "labels", "groups")}
    keys |= defaults or {}
    for role in ("label", "group"):
        name, key = job.options.get(f"{role}_column"), f"{role}s"
        if name in available:
            job.used_options.add(f"{role}_column")
            keys[key] = job.columns[role] = str(name)[:MAX_TEXT]
        elif keys[key] not in available and job.columns[role] in available:
            keys[key] = str(job.columns[role])
    job.label_candidates += [f"the array {name!r}" for name in available if is_label_like(name)]
    if not job.labelled:
        del keys["labels"]
    return {key: name for key, name in keys.items() if name in available}


def read(path: Path, job: Job) -> Iterator[Part | Recording]:
    if path.suffix.lower() == ".npy":
        return from_array(np.load(path, "r"), job, str(path))
    load = _load_npz if path.suffix.lower() == ".npz" else _load_pt
    return from_windows(load(path, job), job, str(path))


def _load_npz(path: Path, job: Job) -> dict[str, Any]:
    with np.load(path, allow_pickle=False) as archive:
        keys = resolve_keys(list(archive), job)
        for name in keys.values():
            with archive.zip.open(f"{name}.npy") as file:
                short = np.lib.format.read_magic(file) == (1, 0)
                header = np.lib.format.read_array_header_1_0
                shape, _, kind = (header if short else np.lib.format.read_array_header_2_0)(file)
            check_size(math.prod(shape) * max(4, kind.itemsize), path)
        return {key: archive[name] for key, name in keys.items()}


def _load_pt(path: Path, job: Job) -> dict[str, Any]:
    content = _load_torch_zip(path) if zipfile.is_zipfile(path) else load_legacy_torch(path)
    names = [name for name, value in content.items() if isinstance(name, str) and value is not None]
    return {key: content[name] for key, name in resolve_keys(names, job).items()}


def _load_torch_zip(path: Path) -> dict[str, Any]:
    import torch

    with zipfile.ZipFile(path) as archive:
        check_size(sum(each.file_size for each in archive.infolist()), path)
    reconstruct: Any = np.empty(0).__reduce__()[0]
    plain_arrays = [
        np.ndarray,
        np.dtype,
        reconstruct,
        (reconstruct, "numpy.core.multiarray._reconstruct"),
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"},
    ]
    with torch.serialization.safe_globals(plain_arrays):
        return torch.load(path, map_location="cpu", weights_only=True)


def as_array(values: Any, origin: str) -> np.ndarray:
    try:
        return np.asarray(values.numpy(force=True) if hasattr(values, "detach") else values)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{origin} does not hold a regular array", "Give equally long windows, as float32"
        ) from error


def _validate_numeric(values: Any, origin: str) -> np.ndarray:
    samples = as_array(values, origin)
    if samples.dtype.kind not in "fiub":
        raise InputError(f"{origin} holds {samples.dtype} samples", "Give real numbers")
    check_size(4 * samples.size, origin)
    return samples


def from_array(values: Any, job: Job, origin: str) -> Iterator[Part | Recording]:
    """A bare array. One of two axes is a recording, unless its rows can be windows."""
    array = _validate_numeric(values, origin)
    if job.shape:
        counts = {job.count, job.selection and job.selection.source_count}
        fitting = counts & set(array.shape) or job.options.get("channels")
        rows_are_windows = job.shape == (1, *array.shape[1:]) or not fitting
    else:
        rows_are_windows = job.options.get("window") is None
    rows_are_examples = rows_are_windows or job.is_table
    if array.size == 0 or array.ndim not in (1, 2) or (array.ndim == 2 and rows_are_examples):
        yield from from_windows({"samples": array}, job, origin)
        return
    job.used_options.add("layout")
    if array.ndim == 1:
        array = array[None]
    elif layout := job.options.get("layout"):
        array = array.T if layout == "channels-last" else array
    elif array.shape[0] > array.shape[1]:
        array = array.T
    rate = job.file.rate

    def load_segments(indices: Sequence[int]) -> list[Segment]:
        return [Segment([np.asarray(array[i], np.float32) for i in indices], [rate] * len(indices))]

    yield Recording(origin, [Stream([Channel()] * len(array), load_segments)])


def from_windows(
    content: Mapping[str, Any],
    job: Job,
    origin: str,
    *,
    is_channels_first: bool = False,
    channels: Sequence[Channel] = (),
) -> Iterator[Part]:
    """Windows that are already cut. Each must come out as one prediction, so none is dropped."""
    if "samples" not in content:
        raise InputError(f"{origin} has no 'samples'", "Save the windows under that key")
    samples = _validate_numeric(content["samples"], origin)
    if samples.ndim not in (2, 3, 4) or samples.size == 0:
        raise InputError(
            f"{origin} has samples of shape {samples.shape}",
            "Give (windows, channels, time), (windows, time) or (images, channels, height, width)",
        )
    titles = np.ravel(content.get("channels", [])).astype(str).tolist()
    if not is_channels_first:
        samples = _move_channels_first(samples, job, origin, len(titles) or None)
    found = channels or [parse_title(each) for each in titles] or [Channel()] * samples.shape[1]
    if len(found) != samples.shape[1]:
        raise InputError(f"{origin} names {len(found)} of its channels", "Name each one, or none")
    columns, factors = zip(*pick_channels(found, job, origin), strict=True)
    if columns != tuple(range(len(found))) or set(factors) != {1}:
        samples = (samples[:, columns].swapaxes(1, -1) * np.array(factors, np.float32)).swapaxes(
            1, -1
        )
    samples = _conform_windows(_validate_finite(samples, origin), content.get("rate"), job, origin)
    labels, groups = (
        validate_labels(as_array(content[key], origin), len(samples), origin, key)
        if key in content
        else None
        for key in ("labels", "groups")
    )
    changes = [] if groups is None else (np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist()
    for start, end in pairwise([0, *changes, len(samples)]):
        source = Origin(end - start, subject=None if groups is None else str(groups[start]))
        yield Part(samples[start:end], source, None if labels is None else labels[start:end])


def _validate_finite(samples: np.ndarray, origin: str) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        samples = np.require(samples, np.float32, ["C", "W", "E"])
        bad = np.flatnonzero(~np.isfinite(samples.reshape(len(samples), -1).sum(1)))
    if len(bad):
        raise InputError(
            f"{origin} has NaN or infinite values in {len(bad)} of {len(samples)} windows, "
            f"first in window {bad[0]} (counting from 0)",
            "Fill those values or drop the windows",
        )
    return samples


def _conform_windows(samples: np.ndarray, stated: Any, job: Job, origin: str) -> np.ndarray:
    """At the expected rate and length."""
    ratio = 1
    if samples.ndim == 3:
        (rate,) = resolve_rates([None if stated is None else float(np.asarray(stated).item())], job)
        ratio = compute_resampling_ratio(job.rate, rate, origin)
        if job.for_model:
            validate_window_option(job, job.rate or rate)
    job.reserve(int(samples.size * ratio))
    if ratio != 1:
        job.note(f"Windows at other rates were resampled to {job.rate:g} Hz")
        for note in describe_missing_band(job.rate or 0, ratio) * job.for_model:
            job.note(note)
        samples = Resampler(ratio).push(samples, is_final=True)
    if job.shape is None and samples.ndim == 3:
        if job.steps("window", job.rate) not in (None, samples.shape[2]):
            raise InputError(f"{origin} is already cut, to another length", "Leave out --window")
        if samples.shape[2] > MAX_LENGTH:
            raise InputError(f"{origin} has windows of over {MAX_LENGTH:,} steps", "Cut them")
    job.shape = job.shape or samples.shape[1:]
    if samples.shape[1:] != job.shape:
        raise InputError(
            f"{origin} has {_describe_shape(samples.shape[1:])}, not {_describe_shape(job.shape)}",
            "Give windows like the training data's. If their sample rate differs, pass --rate",
        )
    return samples


def _move_channels_first(
    samples: np.ndarray, job: Job, origin: str, named: int | None
) -> np.ndarray:
    images = len(job.shape or ()) == 3
    if samples.ndim == 2 and job.is_table:
        return samples[:, :, None]
    if samples.ndim == 2 + images:
        return samples[:, None]
    first, final = samples.shape[1], samples.shape[-1]
    channels, length = named or job.count, 1 if job.is_table else job.shape and job.shape[-1]
    if layout := job.options.get("layout"):
        job.used_options.add("layout")
        last = layout == "channels-last"
    elif channels in (first, final):
        last = first != channels
    elif length in (first, final):
        last = final != length
    else:
        last = first > final
        if last and final >= 16 and first < 4 * final:
            raise InputError(
                f"{origin} has shape {samples.shape}, in which either axis could be time",
                "Pass --layout channels-first or --layout channels-last",
            )
    return np.moveaxis(samples, -1, 1) if last else samples


def _describe_shape(shape: Sequence[int]) -> str:
    size = f"{shape[1]} steps" if len(shape) == 2 else f"{shape[1]} × {shape[2]} pixels"
    return f"{shape[0]} channel{'s' * (shape[0] != 1)} of {size}"
