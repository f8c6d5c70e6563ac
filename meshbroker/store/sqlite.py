"""The embedded store: one SQLite file in the node's data folder."""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from meshbroker.log import log
from meshbroker.store.blocks import BLOCK_BYTES, Blocks
from meshbroker.store.folder_lock import in_use, locked
from meshbroker.store.formats import FORMAT, check_format
from meshbroker.store.interface import (
    BackupError,
    Batch,
    Changes,
    CommitError,
    Contents,
    Snapshot,
    StoreDamaged,
    StoreError,
)
from meshbroker.store.remains import Remains, log_of, reading, sync
from meshbroker.store.reserve import LEAST_BYTES, Reserve, free_bytes
from meshbroker.store.rows import TABLES, Row, Rows, batch_ids, batch_row, snapshot_of, verified

_T = TypeVar("_T")

FILE_NAME = "store.sqlite3"

_PAGE_BYTES = BLOCK_BYTES
_SPARE_BYTES = 8 << 20  # what the file and its log may each keep for reuse
_SPARE_PAGES = _SPARE_BYTES // _PAGE_BYTES
_BACKUP_STEP_PAGES = (1 << 20) // _PAGE_BYTES
_FIT_EVERY_BYTES = LEAST_BYTES // 8
_ROW_BYTES = 64  # about what a row adds to its values
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
_NO_ROOM = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE}

_DROP_BATCHES = "DELETE FROM batches WHERE id BETWEEN ? AND ?"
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
    """Used by one thread at a time. It holds the folder's lock for as long as it is open."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._log_path = log_of(self._path)
        self._new_path = folder / f"{FILE_NAME}.new"
        self._damaged = self._said_unmended = False
        self._backing_up = False
        self._mend_with_bytes = _SPARE_BYTES  # the room that must be left beside a mended copy
        self._undropped: set[int] = set()  # pages that are dropped, but for batches that damage holds
        self._spoiled: set[int] = set()  # pages with a batch that fails its checksum
        self._file: int | None = None  # for reading past damage
        self._found_no_room = False
        self._reserve = Reserve(folder)
        self._unreserved_bytes = _FIT_EVERY_BYTES  # written since the reserve last had its full size
        with ExitStack() as stack:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(locked(folder))
                if not self._path.exists():
                    self._reserve.remove()
                elif self._reserve.exists and not self._path.stat().st_size:
                    raise StoreDamaged(f"{self._path} has been cut to nothing")  # SQLite would start afresh
                self._path.touch(mode=0o600)
            except OSError as error:
                raise StoreError(f"cannot use the data folder {folder}: {error.strerror}") from error
            _with_a_second_try(self._open)
            self._lock = stack.pop_all()
        with suppress(OSError):
            self._new_path.unlink()  # of a run that ended while mending

    def _open(self) -> None:
        with self._trusted():
            self._db = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
            self._db.text_factory = bytes  # damage may pass for text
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
        self._page_bytes = self._pragma("page_size")  # another, in a store made from an SQL dump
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
        def fetch(query: str) -> list[Row]:
            with self._trusted():
                return self._db.execute(query).fetchall()

        definitions = _with_a_second_try(lambda: fetch("SELECT key, value FROM definitions"))
        pages = _with_a_second_try(lambda: fetch("SELECT * FROM pages ORDER BY id"))
        self._require_shape(definitions, bytes, bytes)
        self._require_shape(pages, int, int, bytes)
        snapshot = snapshot_of(definitions, pages, self._path)
        for page in snapshot.damaged:
            with self._if_possible(), self._transaction():  # or else the next start does it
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
                self.checkpoint()
                raise
            self._commit(changes)  # even with no reserve, as it can now reuse the log

    def _commit(self, changes: Changes) -> None:
        self._mend()
        if self._undropped:  # a page may be filled again after it was dropped
            again = self._undropped & {batch.page for batch in changes.batches}
            changes = replace(changes, dropped_pages=[*changes.dropped_pages, *again])
        if not self._spoiled.isdisjoint(changes.dropped_pages):
            self._write_around_damage(changes)
            return
        try:
            self._tried_twice(lambda: self._write(changes, changes.dropped_pages))
        except StoreDamaged:
            if self._mend():
                self._write(changes, changes.dropped_pages)
            else:
                self._write_around_damage(changes)

    def _write(self, changes: Changes, emptied_pages: list[int]) -> None:
        # The first commit after a checkpoint cuts the log back to its limit.
        if self._found_no_room or _size_of(self._log_path) > _SPARE_BYTES:
            self.checkpoint()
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
                db.executemany(_DROP_BATCHES, map(batch_ids, emptied_pages))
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
        self._undropped.difference_update(emptied_pages)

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
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._page_bytes

    def _unwritten_bytes(self) -> int:
        """By how much the next checkpoint makes the file grow."""
        return max(0, self._pragma("page_count") * self._page_bytes - _size_of(self._path))

    def read(self, page: int) -> Contents:
        try:
            rows = self._tried_twice(lambda: self._batches_of(page))
        except StoreDamaged:
            with suppress(CommitError, StoreDamaged):
                self._empty_log()
            with self._blocks() as blocks:
                if blocks.log_broken:
                    raise StoreDamaged(f"{self._log_path} is damaged") from None
                rows = sorted(blocks.rows("batches", batch_ids(page)))
        # Mending sets a spoiled batch aside. Deleting it could free blocks that belong to others.
        contents = verified(page, rows, lambda _: self._spoiled.add(page))
        if contents.damaged:
            self._note_damage()
        return contents

    def _batches_of(self, page: int) -> list[Row]:
        ids = batch_ids(page)
        with self._trusted():
            rows = self._db.execute("SELECT * FROM batches WHERE id BETWEEN ? AND ?", ids).fetchall()
            # A row of zeros misleads the search without any error, and the search then ends just after it.
            before = self._db.execute(
                "SELECT last FROM batches WHERE id < ? ORDER BY id DESC LIMIT 1", ids[:1]
            ).fetchall()
        self._require_shape(rows, int, int, int, bytes)
        self._require_shape(before, int)
        return rows

    def tidy(self) -> bool:
        """Give free space back to the file system."""
        self._mend()
        with self._trusted():
            if self._pragma("freelist_count") <= _SPARE_PAGES:
                self._fit_reserve()
                return False
        try:
            self._tried_twice(self._vacuum)
        except StoreDamaged:
            return self._mend()
        except CommitError:
            return self._reserve.spend(self._log_path)
        self.checkpoint()
        return True

    def _vacuum(self) -> None:
        with self._writing():
            self._db.executescript(f"PRAGMA incremental_vacuum({_SPARE_PAGES // 2})")

    def backup(self, path: Path, between_steps: Callable[[], None]) -> None:
        """SQLite carries this connection's own commits into the part that is already copied."""
        self._backing_up = True
        try:
            with closing(sqlite3.connect(path, timeout=0)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                copy.execute("PRAGMA synchronous = OFF")
                self._db.backup(copy, pages=_BACKUP_STEP_PAGES, progress=lambda *_: between_steps())
        except sqlite3.Error as error:
            raise BackupError(f"cannot copy {self._path} to {path.parent}: {error}") from error
        finally:
            self._backing_up = False

    def rows(self, table: str) -> Generator[Row, None, None]:
        with self._trusted():
            yield from self._db.execute(f"SELECT * FROM {table}")

    def replace(self, rows: Rows) -> None:
        self._mark_format()
        with self._transaction():
            _fill(self._db, rows)
        self.checkpoint()

    def close(self) -> None:
        with self._lock:
            self._close()
            self._reserve.keep_for_next_start()

    def _close(self) -> None:
        self._db.close()
        if self._file is not None:
            os.close(self._file)
            self._file = None

    # Damage

    def _tried_twice(self, action: Callable[[], _T]) -> _T:
        """SQLite reports a read that the disk failed as damage. Real damage is there at a second try."""
        try:
            return action()
        except StoreDamaged:
            pass
        try:
            result = action()
        except StoreDamaged:
            self._note_damage()
            raise
        if self._damaged:
            return result
        raise StoreError(f"{self._path}: a read failed, and then did not; check the disk")

    def _note_damage(self) -> None:
        if not self._damaged:
            log.error("%s is damaged; all that is readable is still served", self._path)
        self._damaged = True

    def _empty_log(self) -> None:
        """This connection knows every commit in it, but a new reader would stop at its first fault."""
        with self._writing():
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    @contextmanager
    def _if_possible(self) -> Iterator[None]:
        try:
            yield
        except StoreDamaged:
            self._damaged = True
        except CommitError:
            pass

    def _require_shape(self, rows: list[Row], *shape: type) -> None:
        if any(tuple(map(type, row)) != shape for row in rows):
            raise StoreDamaged(f"{self._path}: a row is damaged")

    def _blocks(self) -> AbstractContextManager[Blocks]:
        if self._file is None:
            try:
                self._file = os.open(self._path, os.O_RDONLY)
            except OSError as error:
                raise StoreError(f"cannot read {self._path}: {error.strerror}") from error
        return reading(self._path, self._file)

    def _mend(self) -> bool:
        """Replace a damaged file with a copy of what is readable, if there is room. Returns whether it did.

        SQLite cannot repair its trees and lists, so nothing less makes a file with such damage sound.
        """
        if not self._damaged or self._backing_up:
            return False
        try:
            with self._trusted():
                used_bytes = self._used_bytes()
            spare_bytes = free_bytes(self._path.parent) - used_bytes
            if spare_bytes < self._mend_with_bytes:
                self._say_unmended(f"it needs {used_bytes + self._mend_with_bytes} bytes of free disk")
                return False
            try:
                self._replace_file()
            except (BackupError, CommitError) as error:
                self._mend_with_bytes = spare_bytes + _SPARE_BYTES
                self._say_unmended(str(error))
                return False
            finally:
                self._new_path.unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"cannot mend {self._path}: {error.strerror}") from error
        return True

    def _say_unmended(self, why: str) -> None:
        if not self._said_unmended:
            self._said_unmended = True
            log.warning("%s cannot be mended yet: %s", self._path, why)

    def _replace_file(self) -> None:
        """A crash at any point leaves one whole store under the usual name."""
        self._empty_log()
        sync(self._log_path)  # the old file's log must never be applied to the new one
        self._new_path.unlink(missing_ok=True)
        self._new_path.touch(mode=0o600)
        with self._blocks() as blocks:
            remains = Remains(blocks, self._undropped)
            write_file(self._new_path, remains.rows)
        if blocks.faults["definitions"] or blocks.faults["pages"]:
            raise StoreDamaged(f"{self._path}: the record of its queues is damaged")
        sync(self._new_path)
        aside = self._path.with_name(f"{FILE_NAME}.damaged-{time.time_ns() // 1_000_000}")
        try:
            os.link(self._path, aside)
        except OSError as error:
            raise BackupError(f"cannot keep the damaged file as {aside}: {error.strerror}") from error
        os.replace(self._new_path, self._path)
        self._close()
        sync(self._path.parent)
        self._open()
        self._damaged = self._said_unmended = False
        self._mend_with_bytes = _SPARE_BYTES
        self._undropped.clear()
        self._spoiled.clear()
        log.warning(
            "%s is mended; the damaged file is kept as %s until you delete it", self._path, aside.name
        )

    def _write_around_damage(self, changes: Changes) -> None:
        """Until the file is mended, batches that cannot be deleted stay behind, with no page to name them."""
        rewritten = {batch.page for batch in changes.batches}
        try:
            self._write(changes, [page for page in changes.dropped_pages if page in rewritten])
        except StoreDamaged as error:
            raise CommitError(f"cannot write to {self._path} before it is mended") from error
        left = [page for page in changes.dropped_pages if page not in rewritten]
        self._undropped.update(left)
        self._drop_batches([page for page in left if page not in self._spoiled])

    def _drop_batches(self, pages: list[int]) -> None:
        """Of all those pages that damage does not hold."""
        try:
            with suppress(CommitError):
                self._write(Changes(dropped_pages=pages), pages)
        except StoreDamaged:
            if len(pages) > 1:
                self._drop_batches(pages[: len(pages) // 2])
                self._drop_batches(pages[len(pages) // 2 :])

    # Writing

    def _mark_format(self) -> None:
        if self._outdated:
            with self._transaction():
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
            self._outdated = False

    def _keep_aside(self, first: int, last: int) -> None:
        self._db.execute("INSERT INTO damaged SELECT * FROM batches WHERE id BETWEEN ? AND ?", (first, last))
        self._db.execute(_DROP_BATCHES, (first, last))

    def checkpoint(self) -> None:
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
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF in _DAMAGE:
                    self._db.rollback()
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
                raise in_use(self._path.parent) from error
            if error.sqlite_errorcode & 0xFF in _DAMAGE:
                raise StoreDamaged(f"{self._path}: {error}") from error
            raise StoreError(f"{self._path}: {error} ({error.sqlite_errorname})") from error


def _with_a_second_try(action: Callable[[], _T]) -> _T:
    """SQLite reports a read that the disk failed as damage."""
    try:
        return action()
    except StoreDamaged:
        return action()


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
        if not log_of(path).exists():
            with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
                if db.execute("PRAGMA user_version").fetchone()[0] <= FORMAT:
                    return dict(db.execute("SELECT key, value FROM definitions"))
    return None


def write_file(path: Path, rows: Rows) -> None:
    """A backup of another kind of store, or a copy of a damaged one. The caller syncs it."""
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
        db.executemany(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(columns))})", rows(table))
