"""A table's columns, as far as their first rows describe them, and their conversion from Arrow."""

import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from ..titles import Channel
from ..windowing import Annotations
from .cells import is_date

HEAD_ROWS = 200  # that describe a column

# A `rising` column may be a clock, and so needs double precision. An `other` one is empty, or has
# another text in each row.
type Kind = Literal["fraction", "integer", "rising", "date", "text", "other"]


class Column(NamedTuple):
    channel: Channel
    kind: Kind

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("fraction", "integer", "rising")


class Table(NamedTuple):
    """`load` takes the kind of each column to fetch, and those that must be readable."""

    origin: str
    columns: Sequence[Column]
    load: Callable[[Mapping[int, Kind], Collection[int]], dict[int, Any]]  # gives chunked arrays
    rate: float | None = None  # that the file states
    start_time: float | None = None  # Unix time of the first row, if stated outside the rows

    def get_title(self, index: int) -> str:
        return self.columns[index].channel.name or str(index)

    def describe_column(self, index: int) -> str:
        return f"Column {self.get_title(index)!r:.80} of {self.origin}"


class ColumnBuilder:
    """Collects floats in one buffer that grows in place, so that they are never held twice."""

    def __init__(self, kind: Any) -> None:
        self._kind, self._chunks, self._values = kind, [], bytearray()
        self._null_rows: list[np.ndarray] = []

    def append(self, column: Any) -> None:
        if not pa.types.is_floating(self._kind):
            self._chunks += column.chunks
            return
        if column.null_count:
            start = len(self._values) // self._kind.byte_width
            self._null_rows.append(start + np.flatnonzero(column.is_null().to_numpy()))
        for chunk in column.chunks:
            self._values.extend(chunk.to_numpy(zero_copy_only=False).data)

    def build(self) -> Any:
        if not self._values:
            return pa.chunked_array(self._chunks, self._kind)
        values = np.frombuffer(self._values, f"f{self._kind.byte_width}")
        is_null = np.zeros(len(values), bool)
        for rows in self._null_rows:
            is_null[rows] = True
        return pa.chunked_array([pa.array(values, mask=is_null if self._null_rows else None)])


def classify_numbers(head: np.ndarray) -> Kind:
    head = head[np.isfinite(head)]
    if 4 * np.count_nonzero(head[1:] < head[:-1]) <= len(head) or np.abs(head).max() > 2**24:
        return "rising"
    return "fraction" if np.mod(head, 1).any() else "integer"


def describe_array(channel: Channel, head: Any) -> Column:
    """Describe a column of which `head`, an Arrow array, has the first rows."""
    types = pa.types
    if any(test(head.type) for test in (types.is_floating, types.is_integer, types.is_decimal)):
        values = head.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Column(channel, classify_numbers(values))
    if types.is_nested(head.type) or types.is_null(head.type):
        return Column(channel, "other")
    first = next((value for value in head.to_pylist() if value), None)
    is_temporal = types.is_temporal(head.type) or (isinstance(first, str) and is_date(first))
    return Column(channel, "date" if is_temporal else "text")


def convert_to_numbers(column: Any, dtype: type[np.floating]) -> np.ndarray:
    """A missing value becomes NaN. The result may be read-only."""
    pa.default_memory_pool().release_unused()  # what the previous column held
    chunks = column.cast(pa.from_numpy_dtype(dtype), safe=False).chunks
    arrays = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.empty(0, dtype), *arrays])


def convert_to_annotations(column: Any) -> Annotations:
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    column = column.combine_chunks()
    indices = column.indices.cast(pa.int32())
    texts = ["" if v is None or v != v else str(v).strip() for v in column.dictionary.to_pylist()]
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    names = [name for name in dict.fromkeys(texts) if name]
    by_name = {name: code for code, name in enumerate(names)}
    codes = np.array([*(by_name.get(text, -1) for text in texts), -1], np.int32)
    return Annotations(
        codes[(indices.fill_null(-1) if indices.null_count else indices).to_numpy()], names
    )
