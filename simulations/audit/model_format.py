"""The audit's own parser and specification of a model file.

It shares no code with the product's loader and network, so that it can find faults in them.
"""

import hashlib
import json
import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

_DTYPES = {"F32": "<f4", "I64": "<i8"}
_KEYS_BY_OBJECT = {
    "": "format name version blueprint digest privacy handovers adaptation recipe",
    "blueprint.": "recipe architecture channels vectors classes window_length image_height "
    "sample_rate intake generator",
    "blueprint.intake.": "units stride offered chosen label time group",
    "recipe.": "name source target policy",
    "recipe.source.": "architecture schedule imputer augmentation balanced label_smoothing "
    "mask_ratio perturbation",
    "recipe.source.augmentation.": "crop stretch gain colour tilt tumble",
    "recipe.target.": "schedule shot mapu alpha mask_ratio neighbours beta rescale dotra_size",
    "recipe.policy.": "stage thresholds",
    "recipe.policy.thresholds.": "confidence cohesion mean_cohesion likelihood misfit "
    "final_misfit variety rotation dominance",
    **dict.fromkeys(
        ("blueprint.architecture.", "recipe.source.architecture."),
        "filters kernel stride dropout front frame pooled_steps members norm fixed_members",
    ),
    **dict.fromkeys(
        ("recipe.source.schedule.", "recipe.source.imputer.", "recipe.target.schedule."),
        "length unit rate decay batch_size weight_decay full_batches momentum max_growth",
    ),
    **dict.fromkeys(
        ("recipe.target.shot.", "recipe.target.mapu."), "entropy diversity pseudo_labels"
    ),
}
MANIFEST_KEYS = {prefix + key for prefix, keys in _KEYS_BY_OBJECT.items() for key in keys.split()}

Layout = dict[str, tuple[str, tuple[int, ...]]]  # each tensor's dtype and shape


@dataclass(frozen=True)
class ParsedModel:
    manifest: dict[str, Any]
    tensors: dict[str, np.ndarray]

    def get_layout(self) -> Layout:
        return {name: (each.dtype.str, each.shape) for name, each in self.tensors.items()}

    def compute_digest(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.tensors.items()):
            digest.update(json.dumps([name, tensor.dtype.str, tensor.shape]).encode())
            digest.update(tensor.tobytes())
        return digest.hexdigest()


def parse_model(path: Path) -> ParsedModel:
    """Raise ValueError if any byte is outside the tensors, the manifest and the signature."""
    content = path.read_bytes()
    position = data_start = 8 + int.from_bytes(content[:8], "little")
    header = _parse_compact_json(content[8:data_start].decode().rstrip(" "))
    metadata, tensors = header.pop("__metadata__"), {}
    if not metadata.keys() <= {"manifest", "signature"} or len(metadata.get("signature", "")) > 128:
        raise ValueError(f"{path.name} has metadata besides a manifest and a signature")
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        start, end = (data_start + offset for offset in entry["data_offsets"])
        if start != position or entry.keys() != {"dtype", "shape", "data_offsets"}:
            raise ValueError(f"{path.name} has undeclared bytes at {name}")
        values = np.frombuffer(content[start:end], _DTYPES[entry["dtype"]])
        tensors[name], position = values.reshape(entry["shape"]), end
    if position != len(content):
        raise ValueError(f"{path.name} has undeclared bytes after its last tensor")
    return ParsedModel(_parse_compact_json(metadata["manifest"]), tensors)


def _parse_compact_json(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if json.dumps(value, separators=(",", ":"), ensure_ascii=False) != text:
        raise ValueError("a model's JSON has duplicate keys or extra white space")
    return value


def flatten_manifest(value: object, prefix: str = "") -> dict[str, Any]:
    """Return every key at any depth, as a dotted path, with its value; None for an object's."""
    entries = {}
    if isinstance(value, dict):
        for key, child in value.items():
            entries[prefix + key] = None if isinstance(child, dict) else child
            entries |= flatten_manifest(child, f"{prefix}{key}.")
    for child in value if isinstance(value, list) else ():
        entries |= flatten_manifest(child, prefix)
    return entries


def build_expected_layout(
    sizes: dict[str, Any], channel_count: int, length: int, class_count: int
) -> Layout:
    """The default recipe's tensors for short series or a table, given its declared `sizes`."""
    shapes: dict[str, tuple[int, ...]] = {}
    filters, width = sizes["filters"], sizes["filters"][-1]
    input_width = channel_count if length == 1 else 2 * channel_count + 1
    for index, (inputs, outputs) in enumerate(pairwise([input_width, *filters])):
        if length == 1:
            linear, norm = (f"encoder.layers.{3 * index + offset}" for offset in (1, 2))
            shapes[f"{linear}.weight"], shapes[f"{linear}.bias"] = (outputs, inputs), (outputs,)
        else:
            conv, norm = (f"encoder.blocks.{index}.{name}" for name in ("conv", "norm"))
            shapes[f"{conv}.weight"] = outputs, inputs, 1, 8 if index else sizes["kernel"]
        shapes[f"{norm}.num_batches_tracked"] = ()
        for name in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{norm}.{name}"] = (outputs,)
    shapes["classifier.weight"] = class_count, width * sizes["pooled_steps"]
    shapes["classifier.bias"] = (class_count,)
    for gate_input in ("ih", "hh"):
        shapes[f"imputer.lstm.weight_{gate_input}_l0"] = 4 * width, width
        shapes[f"imputer.lstm.bias_{gate_input}_l0"] = (4 * width,)
    shapes = {
        f"members.{index}.{name}": shape
        for index in range(sizes["members"])
        for name, shape in shapes.items()
    }
    shapes |= dict.fromkeys(("standardization.mean", "standardization.std"), (channel_count,))
    shapes["class_prior"] = (class_count,)
    shapes |= _build_fixed_member_shapes(channel_count, length, class_count)
    return {name: (_DTYPES["F32" if shape else "I64"], shape) for name, shape in shapes.items()}


def _build_fixed_member_shapes(
    channel_count: int, length: int, class_count: int
) -> dict[str, tuple[int, ...]]:
    # For each channel: a band for each 16 steps, three moments, and its correlations.
    width = channel_count * (length // 16 + 3) + channel_count * (channel_count - 1) // 2
    weight_shape, bias_shape = (6, 9 * channel_count, 168), (6, 168)
    if length == 1:  # a table's row is its own summary, and its kernels are hyperplanes
        width, weight_shape, bias_shape = channel_count, (512, channel_count), (512,)
    kernel_count = math.prod(bias_shape)
    shapes = {
        "kernels.weight": weight_shape,
        "kernels.bias": bias_shape,
        "densities.means": (class_count, width),
        "densities.whitening": (class_count, width, width),
        "densities.log_normalizers": (class_count,),
        "densities.logit_scale": (1,),
        "densities.typical_distance": (1,),
    }
    for name, size in (("kernel_classifier", kernel_count), ("summary_classifier", width)):
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = (class_count, size), (class_count,)
        shapes[f"{name}.std"] = (size,)
    return {f"fixed_members.{name}": shape for name, shape in shapes.items()} | {
        "voting.weights": (4, class_count),
        "voting.bias": (class_count,),
        "voting.temperature": (1,),
        "ood_detector.threshold": (1,),
    }
