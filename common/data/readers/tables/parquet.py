"""Parquet files, and data frames in memory."""

from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from ..job import Job, check_size
from ..streams import Recording
from ..titles import Channel, parse_title
from ..windowing import Part
from .columns import HEAD_ROWS, Kind, Table, describe_array
from .table import read_table


def read(path: Path, job: Job) -> Iterator[Part | Recording]:
    with pyarrow.parquet.ParquetFile(path) as file:

        def fetch_columns(names: list[str]) -> Any:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            stored = sum(group.total_byte_size for group in groups)
            check_size(max(stored, 4 * file.metadata.num_rows * len(names)), path)
            return file.read(names)

        head = next(file.iter_batches(HEAD_ROWS), file.schema_arrow.empty_table())
        yield from _read_arrow(head, fetch_columns, job, str(path))


def read_frame(frame: Any, job: Job) -> Iterator[Part | Recording]:
    table = pa.table(frame)
    return _read_arrow(table[:HEAD_ROWS], table.select, job, "The table")


def _read_arrow(
    head: Any, fetch_columns: Callable[[list[str]], Any], job: Job, origin: str
) -> Iterator[Part | Recording]:
    names = head.schema.names

    def load_columns(kinds: Mapping[int, Kind], required: Collection[int]) -> dict[int, Any]:
        table = fetch_columns([names[index] for index in kinds])
        return {index: table[names[index]] for index in kinds}

    channels = [parse_title(name) if name else Channel() for name in names]
    columns = [describe_array(*each) for each in zip(channels, head.columns, strict=True)]
    return read_table(Table(origin, columns, load_columns), job)
