"""The variables of a MATLAB file: through SciPy up to version 7, and pymatreader for 7.3."""

import re
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from ...errors import InputError
from .job import check_size

type Variables = dict[str, np.ndarray]
type _Leaf = tuple[tuple[str, ...], np.ndarray]


def load_recordings(path: Path) -> list[Variables]:
    """Return the variables of each element, if a cell or struct array holds the signals."""
    leaves = list(_iterate_leaves(_gather_runs(_load_tree(path)), ()))
    largest = max(leaves, key=lambda leaf: leaf[1].size * (leaf[1].dtype.kind in "fiu"))[0]
    depth = max((index + 1 for index, key in enumerate(largest) if key.isdecimal()), default=0)
    elements: dict[tuple[str, ...], list[_Leaf]] = {}
    shared = []
    for keys, value in leaves:
        if position := tuple(key for key in keys[: depth + 1] if key.isdecimal()):
            names = tuple(key for key in keys if not key.isdecimal())
            elements.setdefault(position, []).append((names, value))
        else:
            shared.append((keys, value))
    if not depth:
        return [_name_variables(shared)]
    recordings = []
    for index, own in enumerate(elements.values()):
        # A vector with an entry for each element gives each its own.
        entries = [
            (k, np.asarray(v[index]) if v.shape == (len(elements),) else v) for k, v in shared
        ]
        if any(value.size > 1 for _, value in own):  # a cell may be empty
            recordings.append(_name_variables([*own, *entries]))
    return recordings or [_name_variables(leaves)]


def _gather_runs(tree: dict[str, Any]) -> dict[str, Any]:
    """Variables such as `run1` and `run2` are the elements of one array."""
    matches = [
        m for name in tree if (m := re.fullmatch(r"(?i)(run|trial|session|take)_?(\d+)", name))
    ]
    runs = [tree[match[0]] for match in sorted(matches, key=lambda match: int(match[2]))]
    others = {name: value for name, value in tree.items() if name not in {m[0] for m in matches}}
    return others | {"runs": runs} if len(runs) > 1 else tree


def _load_tree(path: Path) -> dict[str, Any]:
    major, _ = scipy.io.matlab.matfile_version(path)
    if major == 2:
        return _load_hdf5(path)
    check_size(_compute_uncompressed_size(path) if major else 0, path)
    tree = scipy.io.loadmat(path, simplify_cells=True)
    shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path) if len(shape) > 2}
    tree |= {name: np.reshape(tree[name], shape) for name, shape in shapes.items()}  # one channel
    return {name: value for name, value in tree.items() if not name.startswith("__")}


def _load_hdf5(path: Path) -> dict[str, Any]:
    if not find_spec("pymatreader"):
        raise InputError(
            f"{path} is in MATLAB's format 7.3, whose library has no build for this Python",
            "Install sourcefree on Python 3.14, or save the file again with the flag -v7",
        )
    import h5py
    import pymatreader

    sizes: list[int] = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    check_size(sum(sizes), path)
    tree = pymatreader.read_mat(path)
    return {name: value for name, value in tree.items() if not name.startswith("#")}


def _compute_uncompressed_size(path: Path) -> int:
    """The bytes of all variables once they are decompressed, from their tags alone."""
    total = 0
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(128)[-2:] == b"IM" else ">II")
        while head := file.read(8):
            kind, size = tag.unpack(head)
            end = file.tell() + size
            if kind == 15:
                _, size = tag.unpack(zlib.decompressobj().decompress(file.read(4096), 8))
            total += size
            file.seek(end)
    return total


def _iterate_leaves(node: Any, keys: tuple[str, ...]) -> Iterator[_Leaf]:
    """Yield arrays by their path of fields and indices, or by the `Name` beside their `Data`."""
    if isinstance(node, dict) and {"Name", "Data"} <= set(node):
        pairs = zip(
            *(node[k] if isinstance(node["Name"], list) else [node[k]] for k in ("Name", "Data")),
            strict=True,
        )
        for name, data in pairs:
            parent = keys[:-1] if keys and keys[-1].isdecimal() else keys
            yield from _iterate_leaves(data, (*parent, name)) if len(name) else ()
    elif isinstance(node, dict) or hasattr(node, "_fieldnames"):
        fields = node if isinstance(node, dict) else {k: getattr(node, k) for k in node._fieldnames}
        for key, value in fields.items():
            yield from _iterate_leaves(value, (*keys, key))
    elif isinstance(node, list) or getattr(node, "dtype", None) == np.dtype(object):
        items = node if isinstance(node, list) else node.ravel().tolist()
        if all(map(np.isscalar, items)):
            yield keys, np.array(items)
        for index, item in enumerate(items) if not all(map(np.isscalar, items)) else ():
            yield from _iterate_leaves(item, (*keys, str(index)))
    else:
        yield keys, np.asarray(node)


def _name_variables(leaves: list[_Leaf]) -> Variables:
    """By the innermost name where that tells them apart. CWRU's start with the file's number."""
    inner = [re.sub(r"^X\d+_?(?=\D)", "", keys[-1]) for keys, _ in leaves]
    counts = Counter(inner)
    return {
        name if counts[name] == 1 else "_".join(keys): value
        for name, (keys, value) in zip(inner, leaves, strict=True)
    }
