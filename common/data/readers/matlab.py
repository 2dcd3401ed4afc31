"""MATLAB files: which variables are the signals, and what the others say of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .arrays import from_windows, resolve_keys
from .job import Job
from .matlab_variables import Variables, load_recordings
from .streams import Recording, Stream
from .tables.columns import HEAD_ROWS, Table, describe_array
from .tables.table import read_table
from .titles import (
    Channel,
    get_title_role,
    is_label_like,
    is_rate_title,
    normalize_name,
    parse_title,
)
from .windowing import Part, Segment

_NAMES = ("channels", "channelnames", "columns", "names")


def read(path: Path, job: Job) -> Iterator[Part | Recording]:
    """Several recordings are laid end to end in time, so that each window has its own start."""
    recordings, ends = load_recordings(path), [0.0]
    if len(recordings) > 1:
        job.note(f"{str(path)!r} holds {len(recordings):,} recordings")

    def load_shifted(stream: Stream, offset: float, indices: Sequence[int]) -> list[Segment]:
        segments = [replace(s, start=s.start + offset) for s in stream.load(indices)]
        ends.extend(segment.start + segment.get_duration() for segment in segments)
        return segments

    for variables in recordings:
        for item in _read_variables(variables, job, str(path), is_only=len(recordings) == 1):
            if isinstance(item, Recording) and len(recordings) > 1:
                loaders = [
                    s._replace(load=partial(load_shifted, s, ends[-1])) for s in item.streams
                ]
                item = item._replace(streams=loaders)
            yield item


def _read_variables(
    content: Variables, job: Job, origin: str, *, is_only: bool
) -> Iterator[Part | Recording]:
    # Beside `fs`, a `rate` is that of something else, such as a shaft.
    rate_keys = sorted(filter(is_rate_title, content), key=lambda key: key.casefold() == "rate")
    rates = [content[key] for key in rate_keys if content[key].size == 1]
    titles = next((v.ravel() for k, v in content.items() if normalize_name(k) in _NAMES), ())
    titles = [str(title).strip() for title in titles]
    name, largest = max(
        content.items(), key=lambda item: item[1].size * (item[1].dtype.kind in "fiu")
    )
    if largest.ndim > 2 or (
        name == "samples" and largest.ndim == 2 and _rows_are_windows(largest, job)
    ):
        defaults = {f"{role}s": key for key in content if (role := get_title_role(key))}
        keys = resolve_keys([key for key in content if key != name], job, defaults)
        arrays: dict[str, Any] = {key: content[variable] for key, variable in keys.items()}
        arrays |= {"samples": largest, "channels": titles, "rate": rates[0] if rates else None}
        yield from from_windows(arrays, job, origin)
        return
    steps = max(largest.shape)
    if not is_only:  # one label or subject may hold for a whole recording
        named = (
            job.columns["label"],
            job.options.get("label_column"),
            job.options.get("group_column"),
        )
        content = content | {
            key: np.full(steps, value.item())
            for key, value in content.items()
            if value.size == 1 and (get_title_role(key) in ("label", "group") or key in named)
        }
    shorter = [k for k, v in content.items() if v.size > 99 and max(v.shape) < steps]
    if shorter and not (job.names or job.options.get("channels")):
        job.note(f"Left out the variables {shorter}, which are shorter than {name!r}")
    job.label_candidates += [
        f"the variable {key!r}"
        for key, value in content.items()
        if is_label_like(key) and max(value.shape, default=1) < steps
    ]
    channels, values = zip(*_iterate_columns(content, steps, titles), strict=True)
    chunked = dict(enumerate(pa.chunked_array([each]) for each in values))
    columns = [describe_array(each, chunked[i][:HEAD_ROWS]) for i, each in enumerate(channels)]
    rate = float(rates[0].item()) if rates else None
    yield from read_table(Table(origin, columns, lambda *_: dict(chunked), rate), job)


def _rows_are_windows(samples: np.ndarray, job: Job) -> bool:
    if job.is_table:
        return True
    return job.shape == (1, samples.shape[1]) if job.shape else not job.options.get("window")


def _iterate_columns(
    content: Variables, steps: int, titles: list[str]
) -> Iterator[tuple[Channel, np.ndarray]]:
    """Yield every variable that is as long as the recording, a column at a time."""
    long = {k: v for k, v in content.items() if v.ndim in (1, 2) and max(v.shape) == steps}
    is_lone = sum(get_title_role(name) is None for name in long) == 1
    for name, value in long.items():
        rows, has_role = (
            np.atleast_2d(value.T if value.shape[0] == steps else value),
            get_title_role(name),
        )
        for index, row in enumerate(rows):
            if len(rows) == len(titles) and not has_role:
                channel = parse_title(titles[index])
            elif is_lone and not has_role:
                channel = Channel()  # the name of a lone variable differs from file to file
            else:
                channel = Channel(name if len(rows) == 1 else f"{name}_{index}")
            yield channel, row + 0 if row.dtype.kind in "fiub" else row.astype(str)
