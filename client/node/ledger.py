"""The files that a node has processed and the outputs that it wrote, kept across restarts."""

import os
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from ...common.errors import InputError, NewerFormatError, SourcefreeError

FORMAT = 2

# The script at index N migrates format N to N + 1.
_MIGRATIONS = (
    """
    CREATE TABLE files (
        path BLOB PRIMARY KEY, stamp TEXT NOT NULL, state TEXT NOT NULL, terms TEXT NOT NULL,
        tries INTEGER NOT NULL
    );
    """,
    """
    ALTER TABLE files RENAME COLUMN tries TO crash_count;
    UPDATE files SET crash_count = 0;  -- format 1 also counted ordinary stops
    CREATE TABLE outputs (
        path BLOB PRIMARY KEY, digest TEXT NOT NULL, input_size INTEGER NOT NULL,
        input_digest TEXT NOT NULL, options TEXT NOT NULL
    );
    """,
)


class FileRecord(NamedTuple):
    stamp: str  # modification time and size when the file was read
    # `unread` is a rejection for a transient cause.
    state: Literal["begun", "pending", "done", "rejected", "unread"]
    terms: str = ""  # the conditions under which the state holds; empty for a format 1 result
    crash_count: int = 0


class OutputRecord(NamedTuple):
    digest: str  # SHA-256 of the content that was written
    input_size: int = 0  # of the data file of a result
    input_digest: str = ""
    options: str = ""  # with which the data file was read


def get_stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_mtime_ns:020} {stat.st_size}"


def read_file_records(path: Path) -> dict[str, FileRecord]:
    """Read the ledger at `path`, which a worker may have open, without creating or migrating it."""
    if not (path.exists() and path.stat().st_size):
        return {}
    try:
        with closing(sqlite3.connect(path)) as db:
            return _select_files(db)
    except sqlite3.Error as error:
        raise SourcefreeError(f"Cannot read {path}: {error}", "Check the disk") from error


def _select_files(db: sqlite3.Connection) -> dict[str, FileRecord]:
    rows = db.execute("SELECT * FROM files")
    return {os.fsdecode(name): FileRecord(*rest) for name, *rest in rows}


class Ledger:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(0o600)
        self._db = sqlite3.connect(path)
        self._migrate(path)
        self.files = _select_files(self._db)
        rows = self._db.execute("SELECT * FROM outputs")
        self.outputs = {os.fsdecode(name): OutputRecord(*rest) for name, *rest in rows}

    def put_file(self, name: str, record: FileRecord) -> None:
        self._execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", name, *record)
        self.files[name] = record

    def retain_files(self, names: Collection[str]) -> None:
        for name in self.files.keys() - names:
            self._execute("DELETE FROM files WHERE path = ?", name)
            del self.files[name]

    def put_output(self, name: str, record: OutputRecord) -> None:
        self._execute("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?, ?)", name, *record)
        self.outputs[name] = record

    def delete_output(self, name: str) -> None:
        if self.outputs.pop(name, None):
            self._execute("DELETE FROM outputs WHERE path = ?", name)

    def _execute(self, statement: str, name: str, *values: object) -> None:
        with self._db:
            self._db.execute(statement, (os.fsencode(name), *values))

    def _migrate(self, path: Path) -> None:
        not_a_ledger = InputError(
            f"{path} is not a node's ledger, or is damaged", "Move it away, or use another --out"
        )
        try:
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            tables = {name for (name,) in self._db.execute("SELECT name FROM sqlite_schema")}
        except sqlite3.OperationalError:  # a transient failure, such as a lock
            raise
        except sqlite3.DatabaseError as error:
            raise not_a_ledger from error
        if tables and not (version and "files" in tables):
            raise not_a_ledger
        if version > FORMAT:
            raise NewerFormatError(f"{path} was written by a later release")
        if scripts := "".join(_MIGRATIONS[version if tables else 0 :]):
            self._db.executescript(f"BEGIN; {scripts} PRAGMA user_version = {FORMAT}; COMMIT;")
