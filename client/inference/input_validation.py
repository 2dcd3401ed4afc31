"""Comparison of each channel's scale in the client's windows with its scale at the vendor."""

import logging

import numpy as np

from ...common.data.windows import Windows
from ...common.model import Model

MAX_RATIO = 5  # g against m/s² is 9.8

_SAMPLE_SIZE = 500  # windows in all
_MIN_FILE_SAMPLE_SIZE = 16
_MAX_LISTED = 5
_log = logging.getLogger(__name__)


def check_scales(windows: Windows, model: Model) -> Windows:
    """Return `windows`, with a note on the channels and files whose scale is not the source's."""
    files = _describe_files(windows, model)
    severe = [(file, text) for file, (text, is_severe) in files.items() if is_severe]
    findings = [f"in {file!r}, {text}" if file else text for file, text in severe[:_MAX_LISTED]]
    if len(severe) > _MAX_LISTED:
        findings.append(f"likewise in {len(severe) - _MAX_LISTED:,} more files")
    if not findings:  # a channel that is small in one file is usual, and in all of them is not
        pooled = files if len(files) == 1 else _describe_files(Windows(windows.samples), model)
        findings = [text for text, _ in pooled.values() if text]
    if not findings:
        return windows
    return add_note(
        windows,
        f"The scale of the data is far from the vendor's: {'; '.join(findings)}. Unless the sensor "
        "was unusually still or active, check its offset and units, such as g against m/s²",
    )


def add_note(windows: Windows, note: str) -> Windows:
    """Log `note`, and return `windows` with it."""
    _log.warning("%s.", note)
    return windows.with_notes([note])


def find_mismatched_files(windows: Windows, model: Model) -> set[str | None]:
    """Return the files whose scale a still sensor cannot explain. An array's file is None."""
    return {file for file, (_, is_severe) in _describe_files(windows, model).items() if is_severe}


def _describe_files(windows: Windows, model: Model) -> dict[str | None, tuple[str, bool]]:
    rows_by_file: dict[str | None, list[int]] = {}
    # One image is too small a sample, so images are judged together.
    files = [None] * len(windows) if model.config.image_height else windows.metadata.file
    for row, file in enumerate(files):
        rows_by_file.setdefault(file, []).append(row)
    descriptions = {}
    for file, rows in rows_by_file.items():
        step = min(len(windows) // _SAMPLE_SIZE, len(rows) // _MIN_FILE_SAMPLE_SIZE) + 1
        descriptions[file] = _describe_channels(windows.samples[rows[::step]], model)
    return descriptions


def _describe_channels(samples: np.ndarray, model: Model) -> tuple[str, bool]:
    """Describe the channels that are out of range, and say whether that is severe.

    A still sensor makes channels small. It makes none large, and it keeps the length of a vector
    that has a constant part at the vendor, such as gravity.
    """
    network = model.get_shared_network()
    standardization = network.standardization
    source_mean, source_std = standardization.mean.numpy(), standardization.std.numpy()
    mean, std = network.preprocess_windows(Windows(samples)).compute_moments()
    power, source_power = mean**2 + std**2, np.hypot(source_mean, source_std, dtype=float) ** 2
    ratios, z_scores = np.sqrt(power / source_power), np.hypot(mean - source_mean, std) / source_std
    if model.config.is_table:
        ratios, z_scores = _compare_medians(samples[..., 0], source_mean, source_std, ratios)
    descriptions = []
    for name, ratio, z_score in zip(model.config.channels, ratios, z_scores, strict=True):
        if not 1 / MAX_RATIO < ratio < MAX_RATIO:
            descriptions.append(f"{name!r} is {ratio:.2g} times as large")
        elif z_score > MAX_RATIO:
            descriptions.append(f"{name!r} is {z_score:,.0f} standard deviations from its mean")
    lacks_gravity = any(
        np.square(source_mean[axes]).sum() > source_power[axes].sum() / 4
        and power[axes].sum() < source_power[axes].sum() / MAX_RATIO**2
        for axes in map(list, model.config.vectors)
    )
    is_too_large = bool(np.maximum(ratios, z_scores).max() > MAX_RATIO)
    return ", ".join(descriptions[:9]), is_too_large or lacks_gravity


def _compare_medians(
    rows: np.ndarray, source_mean: np.ndarray, source_std: np.ndarray, rms_ratios: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's scale ratio and z-score, robust to outliers and to sparse features.

    A feature is large only if its median is. It is small only if its source mean exceeds its source
    standard deviation; otherwise a few rows may account for its root mean square at the vendor.
    """
    median_ratios = np.median(np.abs(rows), 0) / np.hypot(source_mean, source_std)
    small_ratios = np.where(np.abs(source_mean) > source_std, rms_ratios.clip(max=1), 1)
    z_scores = np.median(np.abs(rows - source_mean), 0) / source_std
    return np.where(median_ratios > 1, median_ratios, small_ratios), z_scores
