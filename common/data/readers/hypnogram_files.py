"""Pairs each recording with the file that holds its sleep stages."""

import re
from collections import defaultdict
from pathlib import Path

from ...errors import InputError
from .discovery import DiscoveredFile, get_reader_name
from .hypnograms import Hypnogram
from .job import Job

_WORDS = r"hypno(gram)?([-_. ]?(aasm|r&k))?|hyp|(sleep[-_. ]?)?(stag(es?|ing)|scoring)"


def get_recording_key(path: Path) -> str:
    """What a recording's name and its hypnogram's share. In Sleep-EDF the last letter differs."""
    stem = re.sub(r"(\.(txt|csv|tsv|edf|bdf|gz))+$|\.\w+$", "", path.name.lower())
    stem = re.sub(rf"[-_. ]*(psg|{_WORDS})$|^({_WORDS})[-_. ]*", "", stem)
    return stem[:7] if re.fullmatch(r"s[ct]\d{4}\w\w", stem) else stem


def pair_hypnograms(
    files: list[DiscoveredFile], job: Job
) -> tuple[list[DiscoveredFile], dict[Path, Hypnogram]]:
    """Return the files that have signals, and the hypnogram of each that has one."""
    edf_keys = {get_recording_key(file.path) for file in files if file.kind == "edf"}
    given = {
        file.path: hypnogram
        for file in files
        if (hypnogram := _open_hypnogram(file.path, edf_keys, job))
    }
    files = [file for file in files if file.path not in given]
    if not files:
        raise InputError(
            f"{min(given)} has annotations and no signal", "Give the recording that it belongs to"
        )
    if not job.labelled:
        return files, {}
    by_key: dict[str, list[Path]] = defaultdict(list)
    for path in given:
        by_key[get_recording_key(path)].append(path)
    paths = {file.path for file in files}
    for directory in {file.path.parent for file in files if file.kind == "edf"}:
        for path in sorted(set(directory.iterdir()) - paths - given.keys()):
            if get_recording_key(path) in edf_keys and not path.name.startswith("."):
                by_key[get_recording_key(path)].append(path)
    hypnograms, used = {}, set()
    for path in (file.path for file in files):
        candidates = by_key.get(get_recording_key(path), [])
        if not candidates and len(given) == len(files) == 1:
            candidates = [_accept_only_hypnogram(min(given), path, job)]
        for each in sorted(candidates, key=lambda each: each.parent != path.parent):
            if hypnogram := given.get(each) or _open_hypnogram(each, edf_keys, job):
                hypnograms[path] = hypnogram
                used.add(each)
                break
    if unpaired := given.keys() - used:
        job.notes.append(f"No recording has a name like that of {sorted(map(str, unpaired))}")
        job.label_candidates.append(f"the unmatched hypnogram {min(unpaired)}")
    return files, hypnograms


def _accept_only_hypnogram(hypnogram: Path, recording: Path, job: Job) -> Path:
    if all(re.fullmatch(r"s[ct]\d{4}\w", get_recording_key(p)) for p in (hypnogram, recording)):
        raise InputError(f"{hypnogram} is another night's hypnogram", f"Give that of {recording}")
    job.notes.append(f"Took {str(hypnogram)!r} for the hypnogram of {str(recording)!r}")
    return hypnogram


def _open_hypnogram(path: Path, edf_keys: set[str], job: Job) -> Hypnogram | None:
    """Text is a hypnogram only if its name says so, or is that of an EDF file."""
    kind = get_reader_name(path)
    if kind == "edf":
        from .edf import read_edf_hypnogram

        return read_edf_hypnogram(path)
    is_named = bool(re.search(r"hypno|\.hyp$", path.name.lower()))
    if not path.is_file() or (kind != "tables.delimited" and path.suffix.lower() != ".hyp"):
        return None
    if not (is_named or get_recording_key(path) in edf_keys):
        return None
    from .text_hypnograms import read_text_hypnogram

    is_alias = bool(re.search(_WORDS, path.name.lower()))
    return read_text_hypnogram(path, job, allow_codes=is_named or is_alias)
