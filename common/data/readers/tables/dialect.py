"""The first lines of a delimited file, split into cells."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..text import detect_encoding, open_decompressed

MAX_LINE_BYTES = 2**24

_HEAD_BYTES = 2**19
_HEAD_LINES = 1000
_DELIMITERS = "\t;|, "  # by preference: a comma may mark decimals, and a space may be in a cell


class Dialect(NamedTuple):
    encoding: str
    delimiter: str  # a space stands for any run of white space
    has_terminator: bool  # whether a semicolon ends each row
    has_plain_lines: bool  # whether the byte LF ends each line

    def split_line(self, line: str) -> list[str]:
        line = self.normalize_lines(line)
        cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]

    def normalize_lines(self, text: str) -> str:
        if self.has_terminator:
            text = re.sub(r";[ \t]*(?=\r?\n|\Z)", "", text)
        if self.delimiter == " ":
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        return text


class Head(NamedTuple):
    dialect: Dialect
    lines: list[str]


def read_head(path: Path) -> Head:
    with open_decompressed(path) as file:
        content = file.read(_HEAD_BYTES)
        while content.count(b"\n") + content.count(b"\r") < 32 and len(content) < MAX_LINE_BYTES:
            if not (more := file.read(len(content))):
                break
            content += more
        return parse_head(content, is_whole_file=not file.read(1))


def parse_head(content: bytes, *, is_whole_file: bool = True) -> Head:
    # An ASCII byte, or a pair with a zero, ends no character early.
    end = len(content) if is_whole_file else content.rfind(b"\n") // 4 * 4
    encoding = detect_encoding(re.sub(rb"[\x80-\xff]{1,3}\Z", b"", content[:end]) or content)
    text = content.decode(encoding, "replace").removeprefix("\ufeff")
    lines = re.split(r"\r\n|\r|\n", text)[: None if is_whole_file else -1]
    lines = lines[:_HEAD_LINES]
    has_plain_lines = encoding not in ("utf_16", "utf_32") and 2 * text.count("\n") > text.count(
        "\r"
    )
    return Head(Dialect(encoding, *_sniff_delimiter(lines), has_plain_lines), lines)


def _sniff_delimiter(lines: list[str]) -> tuple[str, bool]:
    """Return the delimiter of the commonest kind of row, and whether it has a terminator."""
    rows = [line for line in lines if line.strip(_DELIMITERS)]
    masked = [re.sub(r'"[^"]*"|[^\t;|, "]+', "x", row.strip(" ")) for row in rows[len(rows) // 2 :]]
    counts = Counter(re.sub(" +", " ", row) for row in masked)
    row = counts.most_common(1)[0][0].replace('"', "")[:200] if counts else ""
    has_terminator = row.endswith(";") and row.count(";") == 1 and len(row) > 2
    has_terminator = has_terminator and not re.search("[^,;];[^;]", rows[0].strip())
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    row = row.removesuffix(";") if has_terminator else row
    if not set(row) & set(_DELIMITERS):
        return ";" if any(";" in each for each in masked) else ",", False
    return sniffer.sniff(row, _DELIMITERS).delimiter, has_terminator
