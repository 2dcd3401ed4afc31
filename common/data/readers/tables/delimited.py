"""Delimited text, through Arrow. A piece that Arrow refuses goes to the row-by-row parser."""

import io
import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ....errors import InputError
from ..job import Job, check_size
from ..streams import Recording
from ..text import decode_text, open_decompressed
from ..windowing import Part
from .cells import MISSING
from .columns import ColumnBuilder, Kind, Table
from .dates import get_iso_type
from .dialect import MAX_LINE_BYTES, read_head
from .irregular_rows import SUMMARY_WORDS, RowParser
from .layout import Layout, find_layout
from .table import read_table

_CHUNK_BYTES = 2**23
_MAX_THREADS = 8
_PIECE_BYTES = 2**19  # of a chunk that has irregular rows
_TAIL_BYTES = 4096
_SUMMARY = re.compile(SUMMARY_WORDS.encode(), re.I)


class _Piece(NamedTuple):
    content: Any  # an Arrow buffer of whole lines
    is_last: bool
    line_count: int = 0
    table: Any = None  # if its rows are regular


def read(path: Path, job: Job) -> Iterator[Part | Recording]:
    job.used_options.add("decimal")
    layout = find_layout(path, job.options.get("decimal"), read_head(path))
    for note in layout.notes:
        job.note(note)
    load = partial(_load_columns, path, layout, job)
    return read_table(Table(str(path), layout.columns, load, layout.rate, layout.start_time), job)


class LineParser:
    """Parses consecutive pieces of the lines below the titles into the columns of `kinds`."""

    def __init__(
        self, path: Path, layout: Layout, kinds: Mapping[int, Kind], required: Collection[int]
    ) -> None:
        self.schema = pa.schema({str(i): _get_type(kind, i, layout) for i, kind in kinds.items()})
        self.parse_regular = partial(_parse_piece, layout, self.schema)
        self._rows, self._line = RowParser(path, layout, self.schema, required), layout.skip + 1
        self._dialect, self.list_notes = layout.dialect, self._rows.list_notes

    def complete_piece(self, piece: _Piece) -> Any:
        """Return the table of a piece that `parse_regular` has tried."""
        if (table := piece.table) is None:
            text = decode_text(piece.content.to_pybytes())
            table = self._rows.parse_text(text, self._line, piece.is_last)
        self._line += piece.line_count
        return table

    def parse_lines(self, content: bytes) -> dict[int, Any]:
        text = self._dialect.normalize_lines(content.decode(self._dialect.encoding, "replace"))
        copy = pa.BufferOutputStream()
        copy.write(text.encode())
        table = self.complete_piece(self.parse_regular(_Piece(copy.getvalue(), is_last=False)))
        return dict(zip(map(int, table.column_names), table.columns, strict=True))


def _load_columns(
    path: Path, layout: Layout, job: Job, kinds: Mapping[int, Kind], required: Collection[int]
) -> dict[int, Any]:
    parser, thread_count = (
        LineParser(path, layout, kinds, required),
        min(pa.cpu_count(), _MAX_THREADS),
    )
    builders = [ColumnBuilder(kind) for kind in parser.schema.types]
    with ThreadPoolExecutor(thread_count) as pool:
        chunks = _iterate_chunks(path, layout)
        for chunk in pool.map(parser.parse_regular, chunks, buffersize=thread_count + 1):
            is_regular = chunk.table is not None
            for piece in [chunk] if is_regular else map(parser.parse_regular, _split_lines(chunk)):
                for builder, column in zip(
                    builders, parser.complete_piece(piece).columns, strict=True
                ):
                    builder.append(column)
    for note in parser.list_notes():
        job.note(note)
    return {index: builder.build() for index, builder in zip(kinds, builders, strict=True)}


def _get_type(kind: Kind, index: int, layout: Layout) -> Any:
    if kind == "date":
        return get_iso_type("".join(layout.first_row[index : index + 1])) or pa.string()
    if kind == "text":
        return pa.dictionary(pa.int32(), pa.string())
    return pa.float64() if kind == "rising" else pa.float32()


def _iterate_chunks(path: Path, layout: Layout) -> Iterator[_Piece]:
    """Yield the lines below the titles.

    Arrow gets no Python object, such as `bytes`: one of its threads would release it after the
    read, which deadlocks if the interpreter is then shutting down.
    """
    dialect, size = layout.dialect, 0
    with open_decompressed(path) as raw:
        is_text = dialect.has_terminator or dialect.delimiter == " " or not dialect.has_plain_lines
        file: Any = io.TextIOWrapper(raw, dialect.encoding, "replace") if is_text else raw
        for _ in range(layout.skip):
            file.readline(MAX_LINE_BYTES)
        rest = file.read(1)
        while rest:
            buffer = pa.allocate_buffer(_CHUNK_BYTES + 2**16, resizable=True)
            if is_text:
                text = rest + file.read(_CHUNK_BYTES) + file.readline(MAX_LINE_BYTES)
                content, end = dialect.normalize_lines(text).encode(), 0
            else:
                with memoryview(buffer).cast("B") as view:
                    view[:1] = rest
                    end = 1 + file.readinto(view[1:_CHUNK_BYTES])
                content = file.readline(MAX_LINE_BYTES)
            buffer.resize(end + len(content))
            memoryview(buffer).cast("B")[end:] = content
            check_size(size := size + buffer.size, path)
            if (rest := file.read(1)) and content[-1:] != b"\n":
                raise InputError(f"{path} has a line of over 16 MiB", "Give a row for each step")
            yield _Piece(buffer, not rest)


def _split_lines(chunk: _Piece) -> Iterator[_Piece]:
    content, start = chunk.content.to_pybytes(), 0
    while 0 < (end := content.find(b"\n", start + _PIECE_BYTES) + 1) < len(content) - _TAIL_BYTES:
        yield _Piece(chunk.content[start:end], False)
        start = end
    yield _Piece(chunk.content[start:], chunk.is_last)


def _parse_piece(layout: Layout, schema: Any, piece: _Piece) -> _Piece:
    content, line_count = piece.content, _count_bytes(piece.content, b"\n")
    has_summary = piece.is_last and _SUMMARY.search(content[-_TAIL_BYTES:].to_pybytes())
    table = None if has_summary else _parse_regular_rows(content, layout, schema)
    # Arrow lets a quote that is never closed take up the remaining lines.
    if table is not None and len(table) < line_count and _count_bytes(content, b'"') % 2:
        table = None
    return piece._replace(line_count=line_count, table=table)


def _count_bytes(piece: Any, byte: bytes) -> int:
    content = np.frombuffer(piece, np.uint8)
    blocks = (content[start : start + 2**18] for start in range(0, len(content), 2**18))
    return sum(int(np.count_nonzero(block == ord(byte))) for block in blocks)


def _parse_regular_rows(piece: Any, layout: Layout, schema: Any) -> Any:
    """Return None unless each row has the usual width, and each cell its column's type."""
    reading = pyarrow.csv.ReadOptions(
        column_names=list(map(str, range(layout.width))),
        block_size=max(2**20, 64 * layout.width),
        use_threads=False,
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.dialect.delimiter,
        ignore_empty_lines=layout.width > 1,  # in one column, they are missing values
    )
    converting = pyarrow.csv.ConvertOptions(
        column_types=schema,
        include_columns=schema.names,
        include_missing_columns=True,
        decimal_point=layout.decimal,
        null_values=MISSING,
        strings_can_be_null=False,  # `NA` may be a class or a subject
    )
    try:
        return pyarrow.csv.read_csv(pa.BufferReader(piece), reading, parsing, converting)
    except pa.ArrowInvalid:
        return None
