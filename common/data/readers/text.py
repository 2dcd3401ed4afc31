"""Compression and text encodings."""

import importlib
from pathlib import Path
from typing import BinaryIO

from charset_normalizer import from_bytes

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstd"}

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def open_decompressed(path: Path) -> BinaryIO:
    if module := COMPRESSIONS.get(path.suffix.lower()):
        return importlib.import_module(f"compression.{module}").open(path)
    return path.open("rb")


def detect_encoding(content: bytes) -> str:
    """Return the first of the encodings that fits: numbers look like noise in any language."""
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=_ENCODINGS.index, default="latin_1")


def decode_text(content: bytes) -> str:
    return content.decode(detect_encoding(content)).removeprefix("\ufeff")
