"""The embedded store: one SQLite file in the node's data folder."""

import sqlite3
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from meshbroker.store.formats import FORMAT, check_format
from meshbroker.store.interface import (
    BackupError,
    Batch,
    Changes,
    CommitError,
    Contents,
    Snapshot,
    StoreError,
)
from meshbroker.store.reserve import LEAST_BYTES, Reserve
from meshbroker.store.rows import TABLES, Row, Rows, batch_ids, batch_row, snapshot_of, verified

FILE_NAME = "store.sqlite3"

_PAGE_BYTES = 8192
_SPARE_BYTES = 8 << 20  # what the file and its log may each keep for reuse
_SPARE_PAGES = _SPARE_BYTES // _PAGE_BYTES
_BACKUP_STEP_PAGES = (1 << 20) // _PAGE_BYTES
_FIT_EVERY_BYTES = LEAST_BYTES // 8
_ROW_BYTES = 64  # about what a row adds to its values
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


class SqliteStore:
    """Used by one thread at a time. It holds the file's lock for as long as it is open."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._log_path = folder / f"{FILE_NAME}-wal"
        self._found_no_room = False
        self._reserve = Reserve(folder)
        self._unreserved_bytes = _FIT_EVERY_BYTES  # written since the reserve last had its full size
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        except OSError as error:
            raise StoreError(f"cannot use the data folder {folder}: {error.strerror}") from error
        with self._trusted():
            self._db = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def _prepare(self) -> None:
        db = self._db
        db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = self._pragma("user_version")
        check_format(version, self._path)
        self._outdated = 0 < version < FORMAT
        if version == 0:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache
        db.execute("PRAGMA secure_delete = OFF")
        db.execute(f"PRAGMA journal_size_limit = {_SPARE_BYTES}")
        # SQLite drops the errors of its own checkpoints, a failed sync among them.
        db.execute("PRAGMA wal_autocheckpoint = 0")
        if version == 0:
            db.executescript(_SCHEMA)

    def load(self) -> Snapshot:
        with self._trusted():
            definitions = self._db.execute("SELECT key, value FROM definitions").fetchall()
            pages = self._db.execute("SELECT * FROM pages ORDER BY id").fetchall()
        snapshot = snapshot_of(definitions, pages, self._path)
        for page in snapshot.damaged:
            with suppress(CommitError), self._transaction():  # without room, the next start does it
                self._keep_aside(*batch_ids(page))
                self._db.execute("DELETE FROM pages WHERE id = ?", (page,))
        return snapshot

    def commit(self, changes: Changes) -> None:
        try:
            self._commit(changes)
        except CommitError:
            self._reserve.spend(self._log_path)
            if changes.batches:
                # New messages wait for the next try, by when publishers know that the room is not for them.
                self._checkpoint()
                raise
            self._commit(changes)  # even with no reserve, as it can now reuse the log

    def _commit(self, changes: Changes) -> None:
        # The first commit after a checkpoint cuts the log back to its limit.
        if self._found_no_room or _size_of(self._log_path) > _SPARE_BYTES:
            self._checkpoint()
        self._mark_format()
        db = self._db
        with self._transaction():
            if changes.definitions:
                items = changes.definitions.items()
                db.executemany("DELETE FROM definitions WHERE key = ?", [(k,) for k, v in items if v is None])
                db.executemany(
                    "REPLACE INTO definitions VALUES (?, ?)", [i for i in items if i[1] is not None]
                )
            if changes.dropped_pages:
                db.executemany("DELETE FROM pages WHERE id = ?", [(p,) for p in changes.dropped_pages])
                db.executemany(
                    "DELETE FROM batches WHERE id BETWEEN ? AND ?", map(batch_ids, changes.dropped_pages)
                )
            if changes.batches:
                db.executemany(
                    "INSERT INTO batches VALUES (?, ?, ?, ?)", map(self._batch_row, changes.batches)
                )
            if changes.states:
                states = [(page, zlib.crc32(state), state) for page, state in changes.states]
                db.executemany("REPLACE INTO pages VALUES (?, ?, ?)", states)
            values = [*changes.definitions, *changes.definitions.values(), *[s for _, s in changes.states]]
            self._unreserved_bytes += sum([_ROW_BYTES + len(value) for value in values if value])
            if self._unreserved_bytes >= _FIT_EVERY_BYTES and not self._fit_reserve() and changes.batches:
                self._require_room_for_checkpoint()

    def _batch_row(self, batch: Batch) -> Row:
        row = batch_row(batch)
        self._unreserved_bytes += _ROW_BYTES + len(row[-1])
        return row

    def _require_room_for_checkpoint(self) -> None:
        """A log that cannot be emptied cannot be reused, and soon not even an ack or a start would fit."""
        if not self._reserve.covers(self._unwritten_bytes()):
            self._db.rollback()
            self._found_no_room = True
            raise CommitError(f"cannot write to {self._path}: the disk is full")

    def _fit_reserve(self) -> bool:
        is_full_size = self._reserve.fit(self._used_bytes(), self._unwritten_bytes())
        self._unreserved_bytes = 0 if is_full_size else _FIT_EVERY_BYTES
        return is_full_size

    def _used_bytes(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * _PAGE_BYTES

    def _unwritten_bytes(self) -> int:
        """By how much the next checkpoint makes the file grow."""
        return max(0, self._pragma("page_count") * _PAGE_BYTES - _size_of(self._path))

    def read(self, page: int) -> Contents:
        def keep_aside(batch: int) -> None:
            with suppress(CommitError), self._transaction():
                self._keep_aside(batch, batch)

        with self._trusted():
            rows = self._db.execute(
                "SELECT * FROM batches WHERE id BETWEEN ? AND ?", batch_ids(page)
            ).fetchall()
        return verified(page, rows, keep_aside)

    def tidy(self) -> bool:
        """Give free space back to the file system."""
        with self._trusted():
            if self._pragma("freelist_count") <= _SPARE_PAGES:
                self._fit_reserve()
                return False
        try:
            with self._writing():
                self._db.executescript(f"PRAGMA incremental_vacuum({_SPARE_PAGES // 2})")
        except CommitError:
            return self._reserve.spend(self._log_path)
        self._checkpoint()
        return True

    def backup(self, path: Path, between_steps: Callable[[], None]) -> None:
        """SQLite carries this connection's own commits into the part that is already copied."""
        try:
            with closing(sqlite3.connect(path, timeout=0)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                copy.execute("PRAGMA synchronous = OFF")
                self._db.backup(copy, pages=_BACKUP_STEP_PAGES, progress=lambda *_: between_steps())
        except sqlite3.Error as error:
            raise BackupError(f"cannot copy {self._path} to {path.parent}: {error}") from error

    def rows(self, table: str) -> Generator[Row, None, None]:
        with self._trusted():
            yield from self._db.execute(f"SELECT * FROM {table}")

    def replace(self, rows: Rows) -> None:
        self._mark_format()
        with self._transaction():
            _fill(self._db, rows)
        self._checkpoint()

    def close(self) -> None:
        self._db.close()
        self._reserve.keep_for_next_start()

    def _mark_format(self) -> None:
        if self._outdated:
            with self._transaction():
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
            self._outdated = False

    def _keep_aside(self, first: int, last: int) -> None:
        self._db.execute("INSERT INTO damaged SELECT * FROM batches WHERE id BETWEEN ? AND ?", (first, last))
        self._db.execute("DELETE FROM batches WHERE id BETWEEN ? AND ?", (first, last))

    def _checkpoint(self) -> None:
        with suppress(CommitError), self._writing():
            self._db.execute("PRAGMA wal_checkpoint").fetchall()
            self._found_no_room = False
            self._unreserved_bytes = _FIT_EVERY_BYTES

    def _pragma(self, name: str) -> int:
        value: int = self._db.execute(f"PRAGMA {name}").fetchone()[0]
        return value

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._writing():
            self._db.execute("BEGIN")
            yield
            self._db.execute("COMMIT")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A write that found no room changed nothing. After any other failure, nobody knows."""
        with self._trusted():
            try:
                yield
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode not in _NO_ROOM:
                    raise
                self._db.rollback()
                self._found_no_room = True  # a checkpoint lets the next try reuse the log's room
                raise CommitError(f"cannot write to {self._path}: {error}") from error

    @contextmanager
    def _trusted(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise StoreError(
                    f"the data folder {self._path.parent} is in use by another process; "
                    "stop that node, or give this one its own node.data_dir"
                ) from error
            raise StoreError(f"{self._path}: {error} ({error.sqlite_errorname})") from error


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError as error:
        raise StoreError(f"{path}: {error.strerror}") from error


def definitions_at_rest(folder: Path) -> dict[bytes, bytes] | None:
    """It takes no lock and writes nothing. None if they cannot be known so, as while the store has a log."""
    path = folder.absolute() / FILE_NAME
    with suppress(OSError, sqlite3.Error):
        if not path.exists():
            return {}
        if not path.with_name(f"{FILE_NAME}-wal").exists():
            with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
                if db.execute("PRAGMA user_version").fetchone()[0] <= FORMAT:
                    return dict(db.execute("SELECT key, value FROM definitions"))
    return None


def write_file(path: Path, rows: Rows) -> None:
    """A backup of another kind of store. The caller syncs it."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as db:
            db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("PRAGMA journal_mode = OFF")
            db.execute("PRAGMA synchronous = OFF")
            db.executescript(_SCHEMA)
            _fill(db, rows)
            db.commit()
    except sqlite3.Error as error:
        raise BackupError(f"cannot write a copy in {path.parent}: {error}") from error


def _fill(db: sqlite3.Connection, rows: Rows) -> None:
    for table, columns in TABLES.items():
        db.execute(f"DELETE FROM {table}")
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows(table))
