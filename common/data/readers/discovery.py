"""Which files the user's paths stand for, and what their names or a listing say of each."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ...serialization.files import require_file
from .file_names import Pattern
from .job import Job
from .text import COMPRESSIONS

_DELIMITED = "tables.delimited"
_KINDS = {
    "arrays": ".npz .pt .npy",
    _DELIMITED: ".csv .tsv .txt",
    "tables.parquet": ".parquet .pq",
    "edf": ".edf .bdf",
    "audio": ".wav .flac",
    "matlab": ".mat",
    "uea": ".ts",
    "images": ".png .jpg .jpeg .bmp .tif .tiff",
}
_BY_SUFFIX = {suffix: kind for kind, suffixes in _KINDS.items() for suffix in suffixes.split()}
_OTHER_TEXT = ".dat", ".data", ".log", ".asc"  # read only where a name or a pattern asks for them
# README.txt, licence.txt and LICENSE-MIT.txt, but not licence_test.txt or any other format.
_DOCUMENTATION = re.compile(r"((?i:readme|licen[cs]e)|(README|LICEN[CS]E)[-_. ].*)(?i:\.txt)")


class DiscoveredFile(NamedTuple):
    path: Path
    kind: str  # the module that reads it
    directory: str | None = None  # its sub-directory of the named directory; or that, of several
    fields: Mapping[str, str] = {}  # from a pattern or a listing


def get_reader_name(path: Path, *, is_requested: bool = False) -> str | None:
    if re.search(r"idx3-ubyte(\.gz)?$", path.name):
        return "idx"
    is_compressed = path.suffix.lower() in COMPRESSIONS
    suffix = Path(path.stem if is_compressed else path.name).suffix.lower()
    kind = _DELIMITED if is_requested and suffix in _OTHER_TEXT else _BY_SUFFIX.get(suffix)
    return kind if kind == _DELIMITED or not is_compressed else None


def is_data(path: Path) -> bool:
    return path.is_dir() or get_reader_name(path, is_requested=True) is not None


def _list_paths(data: object) -> list[Path]:
    """Return nothing if `data` is an array."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    return paths if len(paths) == len(items) else []


def find_files(data: object, job: Job) -> list[DiscoveredFile]:
    """Return the files that `data` names, with directories and listings opened."""
    paths, files = _list_paths(data), []
    pattern = Pattern(text) if (text := job.options.get("pattern")) else None
    for path in paths:
        if path.is_dir():
            found = _list_directory(path, path.name if len(paths) > 1 else None, pattern)
        elif kind := get_reader_name(require_file(path), is_requested=True):
            found = [DiscoveredFile(path, kind)]
        else:
            raise InputError(
                f"{path} is not a known kind of data file",
                f"Unpack it if it is an archive. Use {', '.join(_BY_SUFFIX)} or IDX images",
            )
        files += _open_listings(found, job)
    return files


def list_files(data: object) -> list[Path]:
    """Return every file that reading `data` may open, so that no output replaces one."""
    files = []
    for path in _list_paths(data):
        if path.is_dir():
            files += iterate_data_files(path, is_requested=True)
        else:
            files.append(require_file(path))
            with suppress(InputError):
                files += (each.path for each in find_files(path, Job({}, None, labelled=False)))
    return list(dict.fromkeys(files))


def iterate_data_files(
    root: Path, on_error: Callable[[OSError], None] | None = None, *, is_requested: bool = False
) -> Iterator[Path]:
    """Yield the files under `root` that are data by their names."""
    for directory, directories, names in os.walk(root, onerror=on_error, followlinks=True):
        directories[:] = [name for name in directories if not name.startswith((".", "__MACOSX"))]
        for path in (Path(directory, name) for name in names if not name.startswith((".", "~$"))):
            is_known = get_reader_name(path, is_requested=is_requested)
            if is_known and not _DOCUMENTATION.fullmatch(path.name):
                yield path


def _list_directory(root: Path, own: str | None, pattern: Pattern | None) -> list[DiscoveredFile]:
    def raise_error(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed", "Check its permissions and links")

    files = []
    for path in iterate_data_files(root, raise_error, is_requested=bool(pattern)):
        inner, kind = path.parent.relative_to(root).parts, get_reader_name(path, is_requested=True)
        files.append(DiscoveredFile(require_file(path), kind or "", inner[0] if inner else own))
    if not files:
        raise InputError(f"{root} holds no data files", f"Put in it {', '.join(_BY_SUFFIX)} files")
    return sorted(files, key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(20), str(each.path)))


def _open_listings(files: list[DiscoveredFile], job: Job) -> list[DiscoveredFile]:
    """Where there are listings, the files that they list are the data."""
    from .listing import read_listing

    listed: dict[Path, dict[str, str]] = {}
    listings = set()
    for file in (file for file in files if file.kind == _DELIMITED):
        with suppress(OSError, EOFError):  # the file's reader reports these
            if entries := read_listing(file.path, job.options, _is_data_name):
                listed |= entries
                listings.add(file.path)
    if not listed:
        return files
    if unlisted := {file.path for file in files} - listed.keys() - listings:
        job.notes.append(
            f"Skipped {len(unlisted):,} files that {str(min(listings))!r} does not list, "
            f"such as {str(min(unlisted))!r}"
        )
    job.used_options |= {"label_column", "group_column"}
    return [
        DiscoveredFile(path, get_reader_name(path, is_requested=True) or "", None, fields)
        for path, fields in listed.items()
    ]


def _is_data_name(path: Path) -> bool:
    return get_reader_name(path, is_requested=True) is not None


def apply_pattern(files: list[DiscoveredFile], job: Job) -> list[DiscoveredFile]:
    """Return the files that match `--pattern`, with its fields."""
    if not (text := job.options.get("pattern")):
        return files
    job.used_options.add("pattern")
    pattern, matched, unmatched = Pattern(text), [], []
    for file in files:
        if (fields := pattern.match_fields(file.path)) is None:
            unmatched.append(str(file.path))
        else:
            matched.append(file._replace(fields={**file.fields, **fields}))
    if not matched:
        raise InputError(
            f"--pattern {text} matches no file, such as {unmatched[0]}",
            "Write the end of the path, with * for any text, as in 's{subject}_{label}_*.csv'",
        )
    if unmatched:
        job.notes.append(
            f"Skipped {len(unmatched):,} files that --pattern does not match, "
            f"such as {unmatched[0]!r}"
        )
    job.notes += pattern.validate_matches(file.path for file in matched)
    return matched
