"""The model file: tensors, a manifest and perhaps a signature. Reading one needs no torch."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from ..config.manifest import FORMAT, Manifest, Signed
from ..errors import InputError, NewerFormatError
from .files import StrPath, require_file, write_atomically

MAX_BYTES = 2**30

Tensors = Mapping[str, np.ndarray]

_TYPES = {"F32": "<f4", "I64": "<i8"}
_PIECE = 2**20
_MAX_HEADER_BYTES = 2**23


def compute_digest(tensors: Tensors) -> str:
    """SHA-256 over each tensor's name, type, shape and values, in order of name."""
    total = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        total.update(json.dumps([name, tensor.dtype.str, tensor.shape]).encode())
        total.update(np.ascontiguousarray(tensor).data)
    return total.hexdigest()


@dataclass(frozen=True, eq=False)
class ModelFile:
    manifest: Manifest
    tensors: Tensors
    signed: Signed | None = None

    @classmethod
    def read(cls, path: StrPath) -> ModelFile:
        """Open a model and check its digest. Checking the signature is the caller's business."""
        with _open_model_file(path) as (file, manifest, signed):
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        _verify_digest(compute_digest(tensors), manifest, path)
        return cls(manifest, tensors, signed)

    def __repr__(self) -> str:
        manifest = self.manifest
        return f"<{type(self).__name__} {manifest.name}@{manifest.version} {manifest.digest:.12}>"

    def count_values(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return the number of values in each trained part, and in each statistic of the data."""
        weights, statistics = Counter[str](), {}
        for name, tensor in sorted(self.tensors.items()):
            match name.removeprefix("fallback.").split("."):
                case ["members", _, part, *_] | [("generator" as part), *_]:
                    weights[part] += tensor.size
                case _:
                    statistics[name] = tensor.size
        return dict(weights), statistics

    def write(self, path: Path) -> None:
        write_atomically(path, self.serialize())

    def serialize(self) -> bytes:
        metadata = (
            self.signed.model_dump()
            if self.signed
            else {"manifest": self.manifest.model_dump_json()}
        )
        content = safetensors.numpy.save(dict(self.tensors), metadata)
        # safetensors orders the metadata at random. In ours, one model always gives the same bytes.
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:end]) | {"__metadata__": metadata}
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
        return content[:8] + text.ljust(end - 8) + content[end:]


def scan_model_file(path: StrPath) -> tuple[Manifest, Signed | None]:
    """The checks of `read`, in flat memory."""
    with _open_model_file(path) as (_, manifest, signed), Path(path).open("rb") as file:
        found = _compute_streamed_digest(file)
    _verify_digest(found, manifest, path)
    return manifest, signed


def _compute_streamed_digest(file: IO[bytes]) -> str:
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    base, total = file.tell(), hashlib.sha256()
    del header["__metadata__"]
    for name, entry in sorted(header.items()):
        total.update(json.dumps([name, _TYPES[entry["dtype"]], entry["shape"]]).encode())
        start, end = entry["data_offsets"]
        file.seek(base + start)
        for offset in range(start, end, _PIECE):
            total.update(file.read(min(_PIECE, end - offset)))
    return total.hexdigest()


@contextmanager
def _open_model_file(path: StrPath) -> Iterator[tuple[Any, Manifest, Signed | None]]:
    path = require_file(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the 1 GiB limit for a model", "Check the path")
    with path.open("rb") as file:
        if _MAX_HEADER_BYTES < int.from_bytes(file.read(8), "little") < path.stat().st_size:
            raise InputError(f"{path} has a manifest of over 8 MiB", "Tell its vendor")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file, *_parse_metadata(file.metadata() or {}, path)
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise InputError(
            f"{path} is not a sourcefree model, or is damaged or truncated",
            "Check the path, or get the model again",
        ) from error


def _parse_metadata(metadata: dict[str, str], path: Path) -> tuple[Manifest, Signed | None]:
    text = metadata["manifest"]
    if (found := json.loads(text)["format"]) > FORMAT:
        raise NewerFormatError(
            f"{path} has model format {found}, and this release reads up to {FORMAT}"
        )
    signed = Signed.model_validate(metadata) if len(metadata) > 1 else None
    manifest = Manifest.model_validate_json(text)
    if manifest.adaptation:
        Manifest.model_validate_json(manifest.adaptation.parent.manifest)
    if 4 * manifest.config.architecture.min_parameter_count > MAX_BYTES:
        raise InputError(
            f"{path} declares a network over the 1 GiB limit for a model", "Tell its vendor"
        )
    return manifest, signed


def _verify_digest(found: str, manifest: Manifest, path: StrPath) -> None:
    if found != manifest.digest:
        raise InputError(
            f"The tensors in {path} do not match their digest: it was altered or damaged",
            "Get the model again",
        )
