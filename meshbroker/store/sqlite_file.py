"""The embedded store's SQLite file: its tables, its connection, and what SQLite's errors mean."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path

from meshbroker.store.blocks import BLOCK_BYTES
from meshbroker.store.folder_lock import in_use
from meshbroker.store.formats import FORMAT, check_format, is_plausible
from meshbroker.store.interface import BackupError, CommitError, StoreDamaged, StoreError
from meshbroker.store.rows import TABLES, Row, Rows

SPARE_BYTES = 8 << 20  # what the file and its log may each keep for reuse
DROP_BATCHES = "DELETE FROM batches WHERE id BETWEEN ? AND ?"

_MOST_ROWS = 128
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
_NO_ROOM = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE}
_SCHEMA = f"""
BEGIN;
CREATE TABLE definitions (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE pages (id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, state BLOB NOT NULL);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, last INTEGER NOT NULL, checksum INTEGER NOT NULL, payload BLOB NOT NULL
);
CREATE TABLE damaged (
    batch INTEGER NOT NULL, last INTEGER NOT NULL, checksum INTEGER NOT NULL, payload BLOB NOT NULL
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class SqliteFile:
    """It may be opened again after it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.found_no_room = False

    def open(self) -> None:
        with self.trusted():
            self.db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
            self.db.text_factory = bytes  # damage may pass for text
            try:
                self._prepare()
            except BaseException:
                self.db.close()
                raise

    def _prepare(self) -> None:
        db = self.db
        db.execute(f"PRAGMA page_size = {BLOCK_BYTES}")
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = self.pragma("user_version")
        if not is_plausible(version) or (version == 0 and self.pragma("schema_version")):
            raise StoreDamaged(f"{self.path}: its header is damaged")
        check_format(version, self.path)
        self.page_bytes = self.pragma("page_size")  # another, in a store made from an SQL dump
        self._outdated = 0 < version < FORMAT
        if version == 0:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache
        db.execute("PRAGMA secure_delete = OFF")
        db.execute(f"PRAGMA journal_size_limit = {SPARE_BYTES}")
        # SQLite drops the errors of its own checkpoints, a failed sync among them.
        db.execute("PRAGMA wal_autocheckpoint = 0")
        if version == 0:
            db.executescript(_SCHEMA)

    def close(self) -> None:
        self.db.close()

    def used_bytes(self) -> int:
        return (self.pragma("page_count") - self.pragma("freelist_count")) * self.page_bytes

    def mark_format(self) -> None:
        if self._outdated:
            with self.transaction():
                self.db.execute(f"PRAGMA user_version = {FORMAT}")
            self._outdated = False

    def empty_log(self) -> None:
        """This connection knows every commit in it, but a new reader would stop at its first fault."""
        with self.writing():
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def for_rows(self, statement: str, rows: list[Row]) -> list[Row]:
        """`{}` stands for their VALUES. Many go at once, as the thread must win the GIL back each time."""
        found, first = [], 0
        while first < len(rows):
            count = min(_MOST_ROWS, 1 << (len(rows) - first).bit_length() - 1)  # so there are few to compile
            values = [value for row in rows[first : first + count] for value in row]
            found += self.db.execute(_with_values(statement, count, len(rows[0])), values).fetchall()
            first += count
        return found

    def pragma(self, name: str) -> int:
        value: int = self.db.execute(f"PRAGMA {name}").fetchone()[0]
        return value

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.db.execute("BEGIN")
            yield
            self.db.execute("COMMIT")
        except sqlite3.Error:
            with self.writing():  # only now, as a small commit feels each context that it enters
                raise

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A write that found no room changed nothing. After any other failure, nobody knows."""
        with self.trusted():
            try:
                yield
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF in _DAMAGE:
                    self.db.rollback()
                if error.sqlite_errorcode not in _NO_ROOM:
                    raise
                self.db.rollback()
                self.found_no_room = True  # a checkpoint lets the next try reuse the log's room
                raise CommitError(f"cannot write to {self.path}: {error}") from error

    @contextmanager
    def trusted(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise in_use(self.path.parent) from error
            if error.sqlite_errorcode & 0xFF in _DAMAGE:
                raise StoreDamaged(f"{self.path}: {error}") from error
            raise StoreError(f"{self.path}: {error} ({error.sqlite_errorname})") from error


@lru_cache
def _with_values(statement: str, rows: int, columns: int) -> str:
    return statement.format("VALUES " + ", ".join([f"({', '.join('?' * columns)})"] * rows))


def write_file(path: Path, rows: Rows) -> None:
    """A backup of another kind of store, or a copy of a damaged one. The caller syncs it."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as db:
            db.execute(f"PRAGMA page_size = {BLOCK_BYTES}")
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("PRAGMA journal_mode = OFF")
            db.execute("PRAGMA synchronous = OFF")
            db.executescript(_SCHEMA)
            fill(db, rows)
            db.commit()
    except sqlite3.Error as error:
        raise BackupError(f"cannot write a copy in {path.parent}: {error}") from error


def fill(db: sqlite3.Connection, rows: Rows) -> None:
    for table, columns in TABLES.items():
        db.execute(f"DELETE FROM {table}")
        db.executemany(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(columns))})", rows(table))
