"""Loads the columns of a table that a job needs, and gives each its role."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ..job import Job
from ..labels import check_classes
from ..titles import get_title_role, has_hint, normalize_name
from ..windowing import Annotations
from .columns import Kind, Table, convert_to_annotations, convert_to_numbers
from .outliers import find_totals_row
from .roles import (
    ROLE_NAMES,
    DeclaredRoles,
    Role,
    find_declared_roles,
    infer_numeric_role,
    infer_text_role,
    is_row_number_title,
    is_sensor_column,
)


@dataclass
class Content:
    """The mappings are by column index."""

    table: Table
    declared: DeclaredRoles
    candidates: list[int]  # the numeric columns that no title or option rules out as signals
    roles: dict[int, Role]
    offered: list[int] = field(default_factory=list)  # the columns among which channels are picked
    numbers: dict[int, np.ndarray] = field(default_factory=dict)
    texts: dict[int, Annotations] = field(default_factory=dict)
    times: dict[int, Any] = field(default_factory=dict)  # Arrow arrays that may be clocks
    is_blank: np.ndarray | None = None  # for each row, whether no candidate has a cell in it
    labels: Annotations | None = None
    subjects: Annotations | None = None

    def list_columns(self, role: Role) -> list[int]:
        return [index for index in sorted(self.roles) if self.roles[index] == role]

    def get_codes(self, index: int) -> np.ndarray:
        return self.texts[index].codes if index in self.texts else self.numbers[index]


def load_content(table: Table, job: Job) -> Content:
    declared, columns = find_declared_roles(table, job), table.columns
    roles: dict[int, Role] = dict.fromkeys(range(len(columns)), "ignored")
    roles |= {index: ROLE_NAMES[key] for key, index in declared.indices.items()}
    free = [index for index in roles if roles[index] == "ignored"]
    numeric = [i for i in free if columns[i].is_numeric and i not in declared.spare]
    if any(columns[index].channel.name for index in numeric):
        titled = [i for i in numeric if not is_row_number_title(columns[i].channel.name)]
        numeric = titled or numeric
    content = Content(table, declared, sorted({*numeric, *declared.named}), roles)
    is_complete = 0 < len(job.list_expected_names()) <= len(declared.named)
    is_complete = is_complete and not job.list_requested_indices(
        map(table.get_title, declared.named)
    )
    required = declared.named if is_complete else set(content.candidates)
    kinds: dict[int, Kind] = {
        index: columns[index].kind
        for index in free
        if columns[index].kind not in ("fraction", "other")
        and get_title_role(table.get_title(index)) != "label"
    }
    kinds |= {i: columns[i].kind if columns[i].is_numeric else "fraction" for i in required}
    for key, index in declared.indices.items():
        if key == "time":
            kinds[index] = "rising" if columns[index].is_numeric else "date"
            required = required | {index}
        elif key == "group" or job.labelled:
            kinds[index] = "text"
    _convert_columns(content, table.load(kinds, required), kinds)
    _remove_totals(content, job)
    _infer_roles(content, job)
    return content


def _convert_columns(content: Content, data: dict[int, Any], kinds: dict[int, Kind]) -> None:
    cells = [data[index] for index in content.candidates if index in data]
    if cells and all(column.null_count for column in cells):
        content.is_blank = np.logical_and.reduce([each.is_null().to_numpy() for each in cells])
    del cells
    for index, kind in kinds.items():
        column, role = data.pop(index), content.roles[index]
        if role == "label":
            content.labels = convert_to_annotations(column)
            check_classes(len(content.labels.names), content.table.origin)
        elif role == "subject":
            content.subjects = convert_to_annotations(column)
        elif kind == "text":
            content.texts[index] = convert_to_annotations(column)
        elif role == "clock" or kind == "date":
            content.times[index] = column
        elif kind == "rising":
            content.times[index] = column
            content.numbers[index] = convert_to_numbers(column, np.float64)
        else:
            content.numbers[index] = convert_to_numbers(column, np.float32)
        del column
    pa.default_memory_pool().release_unused()


def _remove_totals(content: Content, job: Job) -> None:
    columns = [content.numbers[i] for i in content.candidates if i in content.numbers]
    measured = [
        v for i, v in content.numbers.items() if i in content.candidates and i not in content.times
    ]
    if (row := find_totals_row(measured or columns)) is None:
        return
    job.note("Skipped a last row of totals")

    def truncate(annotations: Annotations) -> Annotations:
        return annotations._replace(codes=annotations.codes[:row])

    content.numbers = {index: values[:row] for index, values in content.numbers.items()}
    content.times = {index: column[:row] for index, column in content.times.items()}
    content.texts = {index: truncate(each) for index, each in content.texts.items()}
    content.labels = content.labels and truncate(content.labels)
    content.subjects = content.subjects and truncate(content.subjects)
    content.is_blank = None if content.is_blank is None else content.is_blank[:row]


def _infer_roles(content: Content, job: Job) -> None:
    table, roles, is_series = content.table, content.roles, not job.is_table
    roles |= dict.fromkeys(content.candidates, "signal")
    for index in sorted(content.numbers.keys() - content.declared.named):
        channel = table.columns[index].channel
        role = infer_numeric_role(channel, content.numbers[index], is_series=is_series)
        is_spare = role == "signal" and index not in content.candidates
        roles[index] = "ignored" if is_spare else role
    roles |= {index: "clock" for index in content.times if index not in content.numbers}
    for index, (codes, _) in content.texts.items():
        roles[index] = infer_text_role(table.columns[index].channel.name, codes)
    if table.rate and len(table.columns) == 1:  # the stated rate is that of this column
        roles |= dict.fromkeys(content.candidates, "signal")
    clock = content.declared.indices.get("time")
    if clock is not None and _numbers_epochs(content, clock):
        content.numbers[clock] = convert_to_numbers(content.times[clock], np.float64)
        roles[clock] = "identifier"
    if job.columns["time"] == "none" and "time" not in content.declared.indices:
        roles |= dict.fromkeys(content.list_columns("clock"), "ignored")
    if is_series and (sensor := _find_sensor_column(content)) is not None:
        roles[sensor] = "sensor"


def _numbers_epochs(content: Content, index: int) -> bool:
    """Whether a column titled `epoch` numbers trials, and is no Unix time."""
    if content.declared.is_clock_given or normalize_name(content.table.get_title(index)) != "epoch":
        return False
    head = content.times[index][:8].to_pylist()
    return len(set(head)) == 1 and isinstance(head[0], int | float) and head[0] < 1e8


def _find_sensor_column(content: Content) -> int | None:
    signals = [content.numbers[i] for i in content.list_columns("signal") if i in content.numbers]
    clocks = content.list_columns("clock") if content.texts else []
    times = content.times[clocks[0]][:4096] if clocks else pa.array([])
    has_nanoseconds = getattr(times.type, "unit", None) == "ns"  # which `datetime` cannot hold
    times = (times.cast(pa.int64()) if has_nanoseconds else times).to_pylist()
    for index in sorted({*content.texts, *content.numbers} - content.declared.named):
        name, codes = content.table.columns[index].channel.name, content.get_codes(index)
        if content.roles[index] == "identifier" and has_hint(name, "sensor"):
            if 1 < len(np.unique(codes)) <= 16 and _restarts_clock(content, codes):
                return index
        elif content.roles[index] != "clock":
            others = [each[:4096] for each in signals[:8] if each is not codes]
            if others and is_sensor_column(
                name, codes, others, times, is_text=index in content.texts
            ):
                return index
    return None


def _restarts_clock(content: Content, codes: np.ndarray) -> bool:
    """Whether each sensor's block of rows covers the same time."""
    if not (clocks := content.list_columns("clock")):
        return False
    row, times = int(np.flatnonzero(np.diff(codes))[0]), content.times[clocks[0]]
    before, after = times[row].as_py(), times[row + 1].as_py()
    return before is not None and after is not None and after < before
