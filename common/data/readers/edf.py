"""EDF, EDF+ and BDF, through edfio. The patient fields are never read."""

import datetime
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import edfio
import numpy as np

from ...errors import InputError
from .hypnograms import Hypnogram, Span, select_labels
from .job import Job
from .streams import Recording, Stream
from .text import decode_text
from .titles import Channel
from .windowing import Segment

_PLACEHOLDER_YEARS = (1900, 1970, 1985, 2000)  # anonymisers set the date to 1 January of these
_ANNOTATION_LIST = re.compile(r"([+-][\d.]+)(?:\x15([\d.]+))?\x14([^\x00]*)")


def _open_edf(path: Path) -> tuple[Any, bool]:
    """Return the file's whole records, and whether its header promised others."""
    read_file = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            edf = read_file(path, header_encoding="latin-1")
    except Exception as error:
        raise InputError(
            f"{path} is truncated, or is not {path.suffix[1:].upper()}", "Copy or export it again"
        ) from error
    if not edf.num_data_records:
        raise InputError(f"{path} is truncated before its first record", "Copy or export it again")
    # A count of -1 leaves the length open.
    return edf, any("indicates -1" not in str(each.message) for each in caught)


def read(path: Path, job: Job) -> Iterator[Recording]:
    edf, is_cut_short = _open_edf(path)
    if is_cut_short:
        job.note(
            f"{str(path)!r} does not have the length that its header states, as after an unclean "
            f"stop; its {edf.num_data_records:,} whole records were read"
        )
    signals = _list_signals(edf, job)
    onsets, timestamp = _read_record_onsets(edf), _get_start_timestamp(edf)
    gaps = np.flatnonzero(np.abs(np.diff(onsets) - edf.data_record_duration) > 1e-4) + 1
    time_of_day = _get_time_of_day(edf)
    channels = list(_describe_signals(signals))

    def load_segments(indices: Sequence[int]) -> list[Segment]:
        for index in (index for index in indices if not _is_calibrated(signals[index])):
            job.note(f"{channels[index].name!r} has no calibration, so its values are raw counts")
        with warnings.catch_warnings(action="ignore"):
            values = [signals[i].data.astype(np.float32).reshape(len(onsets), -1) for i in indices]
        return [
            Segment(
                [each[first:end].ravel() for each in values],
                [signals[index].sampling_frequency for index in indices],
                float(onsets[first]),
                file_timestamp=timestamp,
                clock_origin=time_of_day if timestamp is None else timestamp,
            )
            for first, end in pairwise([0, *gaps, len(onsets)])
        ]

    spans = select_labels(_read_annotations(edf)) if job.labelled else ()
    # A night or a session is one person's. Sleep-EDF's names tell whose.
    match = re.match(r"S[CT]\d{3}(?=\d\w\w-PSG)", path.name)
    subject = (match[0] if match else str(path)) if job.labelled and not job.for_model else None
    yield Recording(str(path), [Stream(channels, load_segments)], spans, time_of_day, subject)


def read_edf_hypnogram(path: Path) -> Hypnogram | None:
    """Return None if the file has signals."""
    with path.open("rb") as file:
        count = file.read(256)[252:].strip()
        labels = file.read(16 * int(count)) if count.isdigit() else b"?"
    if re.sub(rb"[EB]DF Annotations ", b"", labels):
        return None
    edf, is_cut_short = _open_edf(path)
    if is_cut_short:
        raise InputError(f"{path} is truncated", "Copy or export it again")

    def build_spans(duration: float | None, time_of_day: float | None) -> list[Span]:
        # By the clock, since dates are often blanked.
        start = _get_time_of_day(edf)
        offset = 0 if time_of_day is None else math.remainder(start - time_of_day, 86_400)
        spans = _read_annotations(edf)
        return select_labels([Span(a + offset, b + offset, text) for a, b, text in spans])

    return build_spans


def _list_signals(edf: Any, job: Job) -> list[Any]:
    """BioSemi's `Status` holds trigger codes, and is a signal only if it is asked for."""
    is_requested = "status" in map(str.casefold, job.list_channel_names())
    is_biosemi = isinstance(edf, edfio.Bdf) and not is_requested
    return [each for each in edf.signals if not (is_biosemi and each.label == "Status")]


def _describe_signals(signals: Sequence[Any]) -> Iterator[Channel]:
    counts: Counter[str] = Counter()
    for signal in signals:
        counts[signal.label] += 1
        number = counts[signal.label]
        name = f"{signal.label} #{number}" if number > 1 and signal.label else signal.label
        yield Channel(name, signal.physical_dimension if _is_calibrated(signal) else None)


def _is_calibrated(signal: Any) -> bool:
    try:
        return (
            signal.physical_min != signal.physical_max and signal.digital_min != signal.digital_max
        )
    except ValueError:  # an empty field
        return False


def _get_time_of_day(edf: Any) -> float:
    return edf.starttime.hour * 3600 + edf.starttime.minute * 60 + edf.starttime.second


def _get_start_timestamp(edf: Any) -> float | None:
    """Return the start as Unix time, or None if it is anonymised. EDF has no zone: assume UTC."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the header's two dates may differ
            start = edf.startdatetime
    except ValueError:  # includes AnonymizedDateError
        return None
    is_placeholder = (start.month, start.day) == (1, 1) and (
        start.year in _PLACEHOLDER_YEARS or start.time() == datetime.time()
    )
    return None if is_placeholder else start.replace(tzinfo=datetime.UTC).timestamp()


# edfio has no public access to the onsets of records, and refuses annotations that are not UTF-8.
def _read_record_onsets(edf: Any) -> np.ndarray:
    """Return when each record starts, in seconds."""
    if not edf.reserved.startswith(("EDF+D", "BDF+D")):
        return np.arange(edf.num_data_records) * edf.data_record_duration
    records = edf._timekeeping_signal.digital.reshape(edf.num_data_records, -1)
    onsets = np.array([float(record.tobytes().partition(b"\x14")[0]) for record in records])
    return onsets - onsets[0]


def _read_annotations(edf: Any) -> list[Span]:
    content = b"\0".join(signal.digital.tobytes() for signal in edf._annotation_signals)
    lines = re.sub(rb"\0+", b"\n", content)
    matches = _ANNOTATION_LIST.findall(decode_text(lines).replace("\x14\n", "\0"))
    first = float(matches[0][0]) if matches else 0.0  # the onset of the first record
    return sorted(
        Span(float(onset) - first, float(onset) - first + float(duration or 0), text.strip())
        for onset, duration, texts in matches
        for text in texts.split("\x14")
        if text.strip()
    )
