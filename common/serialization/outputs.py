"""Validation of output paths, so that a result replaces only an earlier result of its kind."""

import os
import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from ..errors import InputError
from .files import StrPath

_SAMPLE_BYTES = 2**20  # of each end of an existing file
_FORMAT_SUFFIXES = {
    *(".csv", ".tsv", ".parquet", ".xls", ".xlsx", ".json", ".npy", ".npz", ".mat", ".edf"),
    *(".html", ".md", ".pdf", ".png", ".jpg", ".svg", ".gz", ".zip"),
    *(".safetensors", ".onnx", ".ort", ".tflite", ".pt", ".pth", ".pte", ".pkl", ".pb", ".h5"),
    *(".keras", ".mlmodel", ".mlpackage", ".engine", ".trt"),
}


class OutputKind(Enum):
    """A description, a suffix, and a pattern that matches the start and end of such a file."""

    MODEL = "a model", ".safetensors", rb'.{8}\{.*"manifest":"\{\\"format\\":'
    PREDICTIONS = (
        "a table of predictions",
        ".csv",
        (
            rb'(\xef\xbb\xbf)?label,confidence(,file)?(,group)?(,start,end)?(,p_[^,\n]*|,"p_([^"]|"")*")*'
            rb"(,model,adapted(,withdrawn)?)?(,status,novelty(,time)?)?\r?\n"
        ),
    )
    # Once it has a label, it is the user's work.
    SUGGESTIONS = (
        "an unlabelled table of suggested windows",
        ".csv",
        rb"\xef\xbb\xbf(file,)?(group,)?(start,end|window),(time,)?guess,label\r\n([^\n]*,\r\n)*\Z",
    )
    REPORT = (
        "a report",
        ".html",
        rb'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewp',
    )
    ONNX = "an ONNX export", ".onnx", rb"\x08.\x12\x07pytorch.*\n\x0bsample_rate\x12"
    INVITATION = "an invitation", ".json", rb'\{\s*"trust":.*"pass_pem":'
    BACKUP = "a backup", ".zip", rb"PK\x03\x04.{26}sourcefree-backup"
    PLOT = "a plot", ".png", rb"\x89PNG.{0,64}Software\x00Matplotlib"
    RESULTS = (
        "a benchmark's results",
        ".json",
        rb'\{\n "settings": .*\n "versions": \{\n  "sourcefree": ',
    )
    RESULTS_TABLE = (
        "a results table",
        ".md",
        rb"\| (Macro-F1|Median accuracy) \|[^\n]*\n\| --- (\| ---: )+\|\n(\|[^\n]*\|\n)+\Z",
    )
    # 0.1.0 left no mark on the next two, but its plots are 320 pixels high, and its SuperLink
    # logged a five-digit port.
    RESULTS_PLOT = (
        "a benchmark's plot",
        ".png",
        rb"\x89PNG.{16}\0\0\x01\x40.{17}Software\0Matplotlib",
    )
    FLOWER_LOG = (
        "a Flower log",
        ".log",
        rb"Flower log of sourcefree simulate\n|\x1b\[93mWARNING [^\n]*`--insecure` was set"
        rb"(.{0,400}\Z|.{0,400}Runtime HTTP API on 127\.0\.0\.1:\d{5}\.)",
    )
    FLEET_RESULTS = (
        "a fleet's results",
        ".json",
        rb'\{\n "clients": .*\n "note": "Scores are macro-F1, and',
    )

    def __init__(self, description: str, suffix: str, pattern: bytes) -> None:
        self.description, self.suffix, self._pattern = description, suffix, pattern

    def matches_file(self, path: Path) -> bool:
        with path.open("rb") as file:
            content = file.read(_SAMPLE_BYTES)
            file.seek(max(file.tell(), path.stat().st_size - _SAMPLE_BYTES))
            return re.match(self._pattern, content + file.read(), re.S) is not None


def validate_output_file(path: StrPath, kind: OutputKind, inputs: Iterable[object] = ()) -> Path:
    """Return `path` if writing a result of `kind` there destroys nothing but an earlier one."""
    path = Path(path)
    validate_output_directory(path.parent)
    if path.resolve().exists():  # `missing/../file` exists only once it is resolved
        _validate_replacement(path if path.exists() else path.resolve(), kind, inputs)
    if path.suffix.lower() in _FORMAT_SUFFIXES - {kind.suffix}:
        raise InputError(
            f"{path} has the suffix of another format, and {kind.description} is {kind.suffix}",
            f"Give it the suffix {kind.suffix}",
        )
    return path


def _validate_replacement(path: Path, kind: OutputKind, inputs: Iterable[object]) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file", "Name the file to write")
    _reject_home(path.resolve().parent, path)
    input_paths = [Path(item) for item in inputs if isinstance(item, str | os.PathLike)]
    if any(item.exists() and item.samefile(path) for item in input_paths):
        raise InputError(f"{path} is also an input", "Write the result to another file")
    if path.stat().st_size and not kind.matches_file(path):
        raise InputError(
            f"{path} exists and is not {kind.description} written by sourcefree",
            "Name another output file, or remove this one first",
        )


def validate_output_directory(path: StrPath) -> Path:
    """Return `path` if it is outside every home, and is writable or can be created."""
    path = Path(path)
    _reject_home(resolved := path.resolve(), path)
    existing = next(each for each in (resolved, *resolved.parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(
            f"Cannot write to {path}: {existing} is not a writable directory", "Choose another path"
        )
    return path


def _reject_home(directory: Path, output_path: Path) -> None:
    for ancestor in (directory, *directory.parents):
        if _is_home(ancestor):
            raise InputError(
                f"{output_path} is inside the home {ancestor}", "Write the result outside the home"
            )


def _is_home(directory: Path) -> bool:
    trust_path = directory / "trust.json"
    return (directory / "vendor.sqlite").is_file() or (
        os.access(trust_path, os.R_OK) and b'"signer"' in trust_path.read_bytes()
    )
