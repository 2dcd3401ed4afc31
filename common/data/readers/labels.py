"""Class names, as whole numbers or text."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ...config.schema import MAX_CLASSES, MAX_TEXT
from ...errors import InputError


def check_classes(count: int, origin: str) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"{origin} has {count:,} distinct labels, over the limit of {MAX_CLASSES:,} classes",
            "Check that they are classes, and --label-column",
        )


def validate_labels(
    labels: np.ndarray, count: int, origin: str, what: str = "labels"
) -> np.ndarray:
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{origin} has {count} windows, and {what} of shape {labels.shape}",
            f"Give one {what[:-1]} for each window",
        )
    labels = labels.ravel()
    if labels.dtype.kind == "O" and len({isinstance(each, str) for each in labels}) == 1:
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, "utf-8", "replace")
    if labels.dtype.kind == "U" and np.strings.str_len(labels).max() <= MAX_TEXT:
        return np.strings.strip(labels)  # MATLAB pads them
    if labels.dtype.kind in "fiub" and np.isfinite(labels).all() and not np.mod(labels, 1).any():
        return labels.astype(np.int64)
    raise InputError(
        f"{origin} has {what} that are missing, fractional or too long",
        f"Give each window a whole number, or a text of up to {MAX_TEXT} characters",
    )


def map_label(name: str, label_map: Mapping[str, str]) -> str:
    """Return the class that `name` counts as. A spreadsheet may write 4 as 4.0."""
    return label_map.get(name, label_map.get(re.sub(r"(?<=\d)[.,]0*$", "", name), name))


def from_text(names: Sequence[str]) -> np.ndarray:
    """Labels that were read as text. They are numbers if every one is a plain whole number."""
    matches = [re.fullmatch(r"(-?(?:0|[1-9][0-9]{0,17}))(?:[.,]0*)?", name) for name in names]
    if all(matches):
        return np.array([int(match[1]) for match in matches if match], np.int64)
    if max(map(len, names)) > MAX_TEXT:
        raise InputError(f"A label has over {MAX_TEXT} characters", "Check --label-column")
    return np.array(names)
