"""Which files are the sensors of one session, and what each sensor is called."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ...errors import InputError
from .discovery import DiscoveredFile
from .job import Job
from .windowing import Part

type Session = dict[str, DiscoveredFile]  # by the prefix of each file's channel names

_MAX_SENSORS = 64


def group_sessions(files: Sequence[DiscoveredFile], job: Job) -> list[Session]:
    """With `--join`, a session is the files of one directory whose fields agree."""
    if not job.options.get("join"):
        return [{"": file} for file in files]
    groups: dict[object, list[DiscoveredFile]] = defaultdict(list)
    for file in files:
        fields = [file.fields.get(name) for name in ("session", "subject", "label")]
        groups[fields[0] is None and file.path.parent, *fields].append(file)
    return [_name_sensors(group) for group in groups.values()]


def _name_sensors(files: Sequence[DiscoveredFile]) -> Session:
    """A sensor is named by the words that not every file name of the session has."""
    words = [re.split(r"[-_. ]+", file.path.name.partition(".")[0]) for file in files]
    counts = Counter(word for each in words for word in set(each))
    names = [
        file.fields.get("sensor") or "_".join(word for word in own if counts[word] < len(files))
        for file, own in zip(files, words, strict=True)
    ]
    if len(files) == 1:
        return {names[0] and f"{names[0]}_": files[0]}
    is_grid = any(1 < count < len(files) for count in counts.values())
    is_given = all("sensor" in file.fields for file in files)
    if len(set(names)) < len(files) or len(files) > _MAX_SENSORS or (is_grid and not is_given):
        raise InputError(
            f"The names of {files[0].path} and {len(files) - 1:,} more files do not tell which "
            "are the sensors of one session",
            "Name the parts with --pattern, as in '{session}_{sensor}.csv' or '{sensor}.csv'",
        )
    pairs = sorted(zip(names, files, strict=True), key=lambda pair: pair[0].casefold())
    return {name and f"{name}_": file for name, file in pairs}


def describe_overlaps(
    files: Sequence[DiscoveredFile], parts: Sequence[Part], job: Job
) -> list[str]:
    """Return a note if two files of one directory seem to be sensors of one session."""
    subjects = {part.origin.file: part.origin.subject for part in parts}
    spans = defaultdict(list)
    for file in files:
        state = job.files.get(str(file.path))
        if state and state.clock_span:
            key = file.path.parent, subjects.get(str(file.path)), file.fields.get("label")
            spans[key].append((*state.clock_span, file.path))
    for group in spans.values():
        for (start, end, first), (later_start, later_end, second) in pairwise(sorted(group)):
            overlap = (min(end, later_end) - later_start) / (max(end, later_end) - start)
            # Numbered takes all start at zero, and so only seem to overlap.
            is_take = re.sub(r"\d", "", first.name) == re.sub(r"\d", "", second.name)
            if overlap > (0.5 if start > 1e8 else 1 if is_take else 0.9):
                return [
                    f"{str(first)!r} and {str(second)!r} overlap in time, and were read as "
                    "separate recordings. If they are sensors of one session, pass --join"
                ]
    return []
