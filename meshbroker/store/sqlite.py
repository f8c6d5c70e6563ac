"""The embedded store: one SQLite file, and files of large payloads beside it, in the node's data folder."""

import os
import sqlite3
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from pathlib import Path

from zlib_ng.zlib_ng import crc32

from meshbroker.store.belonging import refuse_foreign_files, require_own_files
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
from meshbroker.store.payload_space import PayloadSpace
from meshbroker.store.payloads import HAS_EXTENT, extent_in, take_in
from meshbroker.store.remains import check_log, log_of
from meshbroker.store.reserve import LEAST_BYTES, Reserve
from meshbroker.store.rows import Row, Rows, batch_ids, batch_row, place_of_batch, snapshot_of
from meshbroker.store.sqlite_file import DROP_BATCHES, SPARE_BYTES, SqliteFile, fill

FILE_NAME = "store.sqlite3"
UNFINISHED_RESTORE = "unfinished-restore"  # a folder that is there while the store's files are exchanged

_EXTENTS_BETWEEN = (
    f"SELECT batches.* FROM ({{}}) CROSS JOIN batches ON id BETWEEN column1 AND column2 AND {HAS_EXTENT}"
)
_SPARE_PAGES = SPARE_BYTES // BLOCK_BYTES
_BACKUP_STEP_PAGES = (1 << 20) // BLOCK_BYTES
_FIT_EVERY_BYTES = LEAST_BYTES // 8
_MOVE_STEP_BYTES = 2 << 20
_ROW_BYTES = 64  # about what a row adds to its values


class SqliteStore:
    """Used by one thread at a time. It holds the folder's lock for as long as it is open."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._log_path = log_of(self._path)
        self._file = SqliteFile(self._path)
        self._mender = Mender(self._file)
        self._space = PayloadSpace(self._path)
        self._damage = Damage(self._file, self._mender, self._space)
        self._reserve = Reserve(folder)
        self._unreserved_bytes = _FIT_EVERY_BYTES  # written since the reserve last had its full size
        self._reserved_files = 0  # how many payload files there were then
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
                refuse_foreign_files(self._path)
                self._path.touch(mode=0o600)
            except OSError as error:
                raise StoreError(f"cannot use the data folder {folder}: {error.strerror}") from error
            check_log(self._path)
            self._damage.tried_twice(self._file.open, starting=True)
            stack.callback(self._close_files)
            require_own_files(self._file)
            self._damage.count_payloads()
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
        spare_log_bytes = self._prepare_to_write()
        db, ended, before_bytes = self._file.db, [], self._unreserved_bytes
        with self._space.storing(changes.batches) as (rows, others), self._file.transaction():
            if changes.definitions:
                items = changes.definitions.items()
                db.executemany("DELETE FROM definitions WHERE key = ?", [(k,) for k, v in items if v is None])
                db.executemany(
                    "REPLACE INTO definitions VALUES (?, ?)", [i for i in items if i[1] is not None]
                )
            if changes.dropped_pages:
                db.executemany("DELETE FROM pages WHERE id = ?", [(p,) for p in changes.dropped_pages])
                if self._space.files:
                    ended = self._file.for_rows(_EXTENTS_BETWEEN, list(map(batch_ids, set(emptied_pages))))
                db.executemany(DROP_BATCHES, map(batch_ids, emptied_pages))
            self._add_batches("INSERT", rows, others)
            if changes.states:
                states = [(page, crc32(state), state) for page, state in changes.states]
                self._file.for_rows("REPLACE INTO pages {}", states)
            values = [*changes.definitions, *changes.definitions.values(), *[s for _, s in changes.states]]
            self._unreserved_bytes += sum([_ROW_BYTES + len(value) for value in values if value])
            log_growth_bytes = max(0, self._unreserved_bytes - before_bytes - spare_log_bytes)
            if len(self._space.files) != self._reserved_files:
                self._unreserved_bytes = _FIT_EVERY_BYTES
            if self._unreserved_bytes >= _FIT_EVERY_BYTES and not self._fit_reserve() and changes.batches:
                self._require_room_for_checkpoint(log_growth_bytes)
        self._space.release(ended)

    def _prepare_to_write(self) -> int:
        """Returns how much the log can surely take without growing."""
        log_bytes = _size_of_log(self._log_path)
        is_due = self._file.found_no_room or log_bytes > SPARE_BYTES
        if is_due:
            self.checkpoint()  # the first commit after it cuts the log back to its limit
        self._file.mark_format()
        return log_bytes if is_due and not self._file.found_no_room else 0

    def _add_batches(self, verb: str, rows: list[Row], others: list[Batch]) -> None:
        self._file.for_rows(f"{verb} INTO batches {{}}", rows)
        self._unreserved_bytes += _ROW_BYTES * len(rows)
        if others:
            self._file.db.executemany(
                f"{verb} INTO batches VALUES (?, ?, ?, ?)", map(self._batch_row, others)
            )

    def _batch_row(self, batch: Batch) -> Row:
        row = batch_row(batch)
        self._unreserved_bytes += _ROW_BYTES + len(row[-1])
        return row

    def _require_room_for_checkpoint(self, log_growth_bytes: int) -> None:
        """A log that cannot be emptied cannot be reused, and soon not even an ack or a start would fit."""
        if not self._reserve.covers(self._unwritten_bytes() + log_growth_bytes):
            self._file.db.rollback()
            self._file.found_no_room = True
            raise CommitError(f"cannot write to {self._path}: the disk is full")

    def _fit_reserve(self) -> bool:
        store_bytes = self._file.used_bytes() + self._space.size_bytes
        is_full_size = self._reserve.fit(store_bytes, self._unwritten_bytes())
        self._reserved_files = len(self._space.files)
        self._unreserved_bytes = 0 if is_full_size else _FIT_EVERY_BYTES
        return is_full_size

    def _unwritten_bytes(self) -> int:
        """By how much the next checkpoint makes the file grow."""
        return max(0, self._file.pragma("page_count") * self._file.page_bytes - _size_of(self._path))

    def read(self, page: int) -> Contents:
        return self.read_all([page])[page]

    def read_all(self, pages: list[int]) -> dict[int, Contents]:
        """A body's pieces have ids in a row. One query for them all saves many waits for the GIL."""
        found: dict[int, list[Row]] = {}
        for _, run in groupby(enumerate(pages), lambda each: each[1] - each[0]):
            found |= self._damage.batches_of_run([page for _, page in run])
        return {page: self._damage.read(page, rows) for page, rows in found.items()}

    def tidy(self) -> bool:
        """Give free space back to the file system."""
        self._damage.mend()
        if self._space.remove_unneeded():
            return True
        sparse_file = self._space.sparsest()
        with self._file.trusted():
            has_free_blocks = self._file.pragma("freelist_count") > _SPARE_PAGES
            if not has_free_blocks and sparse_file is None:
                self._fit_reserve()
                return False
        try:
            if not has_free_blocks and sparse_file is not None:
                return self._shorten(sparse_file)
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

    def _shorten(self, number: int) -> bool:
        """Store the last payloads of a file anew. Working from its end takes little room on a full disk."""
        self._space.seal(number)
        rows = [row for page in set(self._space.files[number].pages) for row in self._damage.batches_of(page)]
        found = sorted(
            [(extent, row) for row in rows if (extent := extent_in(row)) and extent.file == number]
        )
        ended, batches, moved_bytes = [], [], 0
        while found and moved_bytes < _MOVE_STEP_BYTES:
            extent, row = found.pop()
            payload = self._space.reader.whole(row)[-1]
            if crc32(payload) != extent.checksum:
                self._damage.set_aside(row)
                return row not in self._damage.batches_of(place_of_batch(row[0])[0])
            ended.append(row)
            batches.append(Batch(*place_of_batch(row[0]), row[1], [payload]))
            moved_bytes += len(payload)

        def write() -> None:
            self._prepare_to_write()
            with self._space.storing(batches[::-1]) as (moved, others), self._file.transaction():
                self._add_batches("REPLACE", moved, others)

        self._damage.tried_twice(write)
        self._space.release(ended)
        self._space.cut(number, found[-1][0].at + found[-1][0].size_bytes if found else 0)
        return True

    def backup(self, path: Path, between_steps: Callable[[], None]) -> None:
        """SQLite carries this connection's own commits into the part that is already copied."""
        self._mender.postponed = self._space.pinned = True
        try:
            with closing(sqlite3.connect(path, timeout=0)) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                copy.execute("PRAGMA synchronous = OFF")
                self._file.db.backup(copy, pages=_BACKUP_STEP_PAGES, progress=lambda *_: between_steps())
                take_in(copy, self._path, between_steps)
        except (sqlite3.Error, OSError) as error:
            raise BackupError(f"cannot copy {self._path} to {path.parent}: {error}") from error
        finally:
            self._mender.postponed = self._space.pinned = False

    def rows(self, table: str) -> Generator[Row, None, None]:
        with self._file.trusted():
            rows = self._file.db.execute(f"SELECT * FROM {table}")
            yield from map(self._space.reader.whole, rows) if table == "batches" else rows

    def replace(self, rows: Rows) -> None:
        self._file.mark_format()
        with self._file.transaction():
            fill(self._file.db, rows)
        self._damage.count_payloads()
        self.checkpoint()

    def close(self) -> None:
        with self._lock:
            self._close_files()
            self._reserve.keep_for_next_start()

    def _close_files(self) -> None:
        self._file.close()
        self._damage.close()
        self._space.close()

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


def _size_of_log(path: Path) -> int:
    """After a stat, Linux gives the next write a new timestamp, which slows its sync."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:  # clients may have taken every descriptor
        return _size_of(path)
    try:
        return os.lseek(descriptor, 0, os.SEEK_END)
    finally:
        os.close(descriptor)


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
