"""The embedded store: one SQLite file in the node's data folder."""

import sqlite3
import zlib
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from meshbroker.store.blocks import BLOCK_BYTES
from meshbroker.store.damage import Damage
from meshbroker.store.folder_lock import locked
from meshbroker.store.formats import FORMAT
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
from meshbroker.store.mending import Mender
from meshbroker.store.remains import check_log, log_of
from meshbroker.store.reserve import LEAST_BYTES, Reserve
from meshbroker.store.rows import Row, Rows, batch_ids, batch_row, snapshot_of
from meshbroker.store.sqlite_file import DROP_BATCHES, SPARE_BYTES, SqliteFile, fill

FILE_NAME = "store.sqlite3"
UNFINISHED_RESTORE = "unfinished-restore"  # a folder that is there while the store's files are exchanged

_SPARE_PAGES = SPARE_BYTES // BLOCK_BYTES
_BACKUP_STEP_PAGES = (1 << 20) // BLOCK_BYTES
_FIT_EVERY_BYTES = LEAST_BYTES // 8
_ROW_BYTES = 64  # about what a row adds to its values


class SqliteStore:
    """Used by one thread at a time. It holds the folder's lock for as long as it is open."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._log_path = log_of(self._path)
        self._file = SqliteFile(self._path)
        self._mender = Mender(self._file)
        self._damage = Damage(self._file, self._mender)
        self._reserve = Reserve(folder)
        self._unreserved_bytes = _FIT_EVERY_BYTES  # written since the reserve last had its full size
        with ExitStack() as stack:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(locked(folder))
                if (folder / UNFINISHED_RESTORE).exists():
                    raise StoreError(
                        f"a restore into {folder} was interrupted; run `meshbroker restore` again"
                    )
                if not self._path.exists():
                    self._reserve.remove()
                elif self._reserve.exists and not self._path.stat().st_size:
                    raise StoreDamaged(f"{self._path} has been cut to nothing")  # SQLite would start afresh
                self._path.touch(mode=0o600)
            except OSError as error:
                raise StoreError(f"cannot use the data folder {folder}: {error.strerror}") from error
            check_log(self._path)
            self._damage.tried_twice(self._file.open, starting=True)
            self._lock = stack.pop_all()
        self._mender.remove_leftovers()

    def load(self) -> Snapshot:
        def fetch(query: str) -> list[Row]:
            with self._file.trusted():
                return self._file.db.execute(query).fetchall()

        definitions = self._damage.tried_twice(
            lambda: fetch("SELECT key, value FROM definitions"), starting=True
        )
        pages = self._damage.tried_twice(lambda: fetch("SELECT * FROM pages ORDER BY id"), starting=True)
        self._damage.require_shape(definitions, bytes, bytes)
        self._damage.require_shape(pages, int, int, bytes)
        snapshot = snapshot_of(definitions, pages, self._path)
        for page in snapshot.damaged:
            self._damage.keep_aside(page)
        return snapshot

    def commit(self, changes: Changes) -> None:
        try:
            self._damage.commit(changes, self._write)
        except CommitError:
            self._reserve.spend(self._log_path)
            if changes.batches:
                # New messages wait for the next try, by when publishers know that the room is not for them.
                self.checkpoint()
                raise
            self._damage.commit(changes, self._write)  # even with no reserve, as it can now reuse the log

    def _write(self, changes: Changes, emptied_pages: list[int]) -> None:
        # The first commit after a checkpoint cuts the log back to its limit.
        if self._file.found_no_room or _size_of(self._log_path) > SPARE_BYTES:
            self.checkpoint()
        self._file.mark_format()
        db = self._file.db
        with self._file.transaction():
            if changes.definitions:
                items = changes.definitions.items()
                db.executemany("DELETE FROM definitions WHERE key = ?", [(k,) for k, v in items if v is None])
                db.executemany(
                    "REPLACE INTO definitions VALUES (?, ?)", [i for i in items if i[1] is not None]
                )
            if changes.dropped_pages:
                db.executemany("DELETE FROM pages WHERE id = ?", [(p,) for p in changes.dropped_pages])
                db.executemany(DROP_BATCHES, map(batch_ids, emptied_pages))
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
            self._file.db.rollback()
            self._file.found_no_room = True
            raise CommitError(f"cannot write to {self._path}: the disk is full")

    def _fit_reserve(self) -> bool:
        is_full_size = self._reserve.fit(self._file.used_bytes(), self._unwritten_bytes())
        self._unreserved_bytes = 0 if is_full_size else _FIT_EVERY_BYTES
        return is_full_size

    def _unwritten_bytes(self) -> int:
        """By how much the next checkpoint makes the file grow."""
        return max(0, self._file.pragma("page_count") * self._file.page_bytes - _size_of(self._path))

    def read(self, page: int) -> Contents:
        return self._damage.read(page)

    def tidy(self) -> bool:
        """Give free space back to the file system."""
        self._damage.mend()
        with self._file.trusted():
            if self._file.pragma("freelist_count") <= _SPARE_PAGES:
                self._fit_reserve()
                return False
        try:
            self._damage.tried_twice(self._vacuum)
        except StoreDamaged:
            return self._damage.mend()
        except CommitError:
            return self._reserve.spend(self._log_path)
        self.checkpoint()
        return True

    def _vacuum(self) -> None:
        with self._file.writing():
            self._file.db.executescript(f"PRAGMA incremental_vacuum({_SPARE_PAGES // 2})")

    def backup(self, path: Path, between_steps: Callable[[], None]) -> None:
        """SQLite carries this connection's own commits into the part that is already copied."""
        self._mender.postponed = True
        try:
            with closing(sqlite3.connect(path, timeout=0)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                copy.execute("PRAGMA synchronous = OFF")
                self._file.db.backup(copy, pages=_BACKUP_STEP_PAGES, progress=lambda *_: between_steps())
        except sqlite3.Error as error:
            raise BackupError(f"cannot copy {self._path} to {path.parent}: {error}") from error
        finally:
            self._mender.postponed = False

    def rows(self, table: str) -> Generator[Row, None, None]:
        with self._file.trusted():
            yield from self._file.db.execute(f"SELECT * FROM {table}")

    def replace(self, rows: Rows) -> None:
        self._file.mark_format()
        with self._file.transaction():
            fill(self._file.db, rows)
        self.checkpoint()

    def close(self) -> None:
        with self._lock:
            self._file.close()
            self._damage.close()
            self._reserve.keep_for_next_start()

    def checkpoint(self) -> None:
        with suppress(CommitError), self._file.writing():
            self._file.db.execute("PRAGMA wal_checkpoint").fetchall()
            self._file.found_no_room = False
            self._unreserved_bytes = _FIT_EVERY_BYTES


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
