"""How the embedded store reads and writes past damage, until its file can be mended."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from meshbroker.log import log
from meshbroker.store.blocks import ALL_IDS, Blocks
from meshbroker.store.disk import sync
from meshbroker.store.interface import Changes, CommitError, Contents, StoreDamaged, StoreError
from meshbroker.store.mending import Mender
from meshbroker.store.payload_space import PayloadSpace
from meshbroker.store.payloads import HAS_EXTENT, extent_in, payload_file
from meshbroker.store.remains import log_of, reading
from meshbroker.store.rows import Row, batch_ids, place_of_batch, verified
from meshbroker.store.sqlite_file import DROP_BATCHES, SqliteFile

_T = TypeVar("_T")

# One transaction. Of the pages that it drops, only those in the list lose their batches.
Write = Callable[[Changes, list[int]], None]


class Damage:
    def __init__(self, file: SqliteFile, mender: Mender, space: PayloadSpace) -> None:
        self._space = space
        self._file = file
        self._path = file.path
        self._mender = mender
        self._found = False
        self._undropped: set[int] = set()  # pages that are dropped, but for batches that damage holds
        self._spoiled: set[int] = set()  # pages with a batch that fails its checksum
        self._descriptor: int | None = None  # for reading past damage

    def tried_twice(self, action: Callable[[], _T], starting: bool = False) -> _T:
        """SQLite reports a read that the disk failed as damage. Real damage is there at a second try.

        A start has served nothing yet, so the second try alone decides it.
        """
        with suppress(StoreDamaged):
            return action()
        try:
            result = action()
        except StoreDamaged:
            if not starting:
                self._note()
            raise
        if starting or self._found:
            return result
        raise StoreError(f"{self._path}: a read failed, and then did not; check the disk")

    def require_shape(self, rows: list[Row], *shape: type) -> None:
        if any(tuple(map(type, row)) != shape for row in rows):
            raise StoreDamaged(f"{self._path}: a row is damaged")

    def mend(self) -> bool:
        """Returns whether the file was damaged, and is now sound."""
        if not self._found or not self._mender.mend(self._blocks, self._undropped):
            return False
        self.close()
        self._file.open()
        self._found = False
        self._undropped.clear()
        self._spoiled.clear()
        self.count_payloads()
        return True

    def close(self) -> None:
        """Only after the file, since this gives up the process's lock on it."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _note(self) -> None:
        if not self._found:
            log.error("%s is damaged; all that is readable is still served", self._path)
        self._found = True

    # Reading

    def read(self, page: int, batches: list[Row]) -> Contents:
        rows = {row[0]: row for row in batches}
        return verified(
            page, map(self._space.reader.whole, rows.values()), lambda batch: self.set_aside(rows[batch])
        )

    def batches_of(self, page: int) -> list[Row]:
        try:
            return self.tried_twice(lambda: self._batches_of(page, page))
        except StoreDamaged:
            return sorted(self._batches_past_damage(batch_ids(page)))

    def batches_of_run(self, pages: list[int]) -> dict[int, list[Row]]:
        """Their ids are in a row. If anything is amiss each is read alone, so damage costs no neighbour."""
        if len(pages) > 1:
            with suppress(StoreDamaged):
                rows = self.tried_twice(lambda: self._batches_of(pages[0], pages[-1]))
                found = [
                    (page, list(some)) for page, some in groupby(rows, lambda r: place_of_batch(r[0])[0])
                ]
                if [page for page, _ in found] == pages:
                    return dict(found)
        return {page: self.batches_of(page) for page in pages}

    def count_payloads(self) -> None:
        """Find out how much of each payload file is needed."""

        def count() -> None:
            self._space.find_files()
            with self._file.trusted():
                self._space.count(self._file.db.execute(f"SELECT * FROM batches WHERE {HAS_EXTENT}"))

        self._space.find_files()
        if not self._space.files:
            return
        try:
            with suppress(FileNotFoundError):
                sync(log_of(self._path))  # a run that was killed may have left its last commit unsynced
        except OSError as error:
            raise StoreError(f"cannot sync {log_of(self._path)}: {error.strerror}") from error
        try:
            self.tried_twice(count, starting=True)
        except StoreDamaged:
            self._note()
            self._space.find_files()
            self._space.count(self._batches_past_damage(ALL_IDS))

    def _batches_past_damage(self, ids: tuple[int, int]) -> Iterator[Row]:
        with suppress(CommitError, StoreDamaged):
            self._file.empty_log()
        with self._blocks() as blocks:
            if blocks.log_broken:
                raise StoreDamaged(f"{log_of(self._path)} is damaged") from None
            yield from blocks.rows("batches", ids)

    def _batches_of(self, first_page: int, last_page: int) -> list[Row]:
        ids = batch_ids(first_page)[0], batch_ids(last_page)[1]
        with self._file.trusted():
            rows = self._file.db.execute("SELECT * FROM batches WHERE id BETWEEN ? AND ?", ids).fetchall()
            # A row of zeros misleads the search without any error, and the search then ends just after it.
            before = self._file.db.execute(
                "SELECT last FROM batches WHERE id < ? ORDER BY id DESC LIMIT 1", ids[:1]
            ).fetchall()
        self.require_shape(rows, int, int, int, bytes)
        self.require_shape(before, int)
        return rows

    def _blocks(self) -> AbstractContextManager[Blocks]:
        if self._descriptor is None:
            try:
                self._descriptor = os.open(self._path, os.O_RDONLY)
            except OSError as error:
                raise StoreError(f"cannot read {self._path}: {error.strerror}") from error
        return reading(self._path, self._descriptor)

    # Writing

    def keep_aside(self, page: int) -> None:
        """For one whose state is damaged. If that cannot be done now, the next start does it."""
        self._move_to_damaged(batch_ids(page), page)

    def set_aside(self, row: Row) -> None:
        """A batch that fails its checksum."""
        if extent := extent_in(row):
            log.error("%s is damaged or missing", payload_file(self._path, extent.file))
            self._move_to_damaged((row[0], row[0]))
        else:  # mending does it. Deleting the row could free blocks that belong to others
            self._spoiled.add(place_of_batch(row[0])[0])
            self._note()

    def _move_to_damaged(self, ids: tuple[int, int], page: int | None = None) -> None:
        db = self._file.db
        try:
            with self._file.transaction():
                rows = db.execute("SELECT * FROM batches WHERE id BETWEEN ? AND ?", ids).fetchall()
                db.executemany("INSERT INTO damaged VALUES (?, ?, ?, ?)", map(self._space.reader.whole, rows))
                db.execute(DROP_BATCHES, ids)
                db.execute("DELETE FROM pages WHERE id = ?", (page,))
            self._space.release(rows)
        except CommitError:
            pass
        except StoreDamaged:
            self._found = True

    def commit(self, changes: Changes, write: Write) -> None:
        def write_and_note(changes: Changes, emptied_pages: list[int]) -> None:
            write(changes, emptied_pages)
            self._undropped.difference_update(emptied_pages)

        self._commit(changes, write_and_note)

    def _commit(self, changes: Changes, write: Write) -> None:
        self.mend()
        if self._undropped:  # a page may be filled again after it was dropped
            again = self._undropped & {batch.page for batch in changes.batches}
            changes = replace(changes, dropped_pages=[*changes.dropped_pages, *again])
        if not self._spoiled.isdisjoint(changes.dropped_pages):
            self._write_around(changes, write)
            return
        try:
            self.tried_twice(lambda: write(changes, changes.dropped_pages))
        except StoreDamaged:
            if self.mend():
                write(changes, changes.dropped_pages)
            else:
                self._write_around(changes, write)

    def _write_around(self, changes: Changes, write: Write) -> None:
        """Until the file is mended, batches that cannot be deleted stay behind, with no page to name them."""
        rewritten = {batch.page for batch in changes.batches}
        try:
            write(changes, [page for page in changes.dropped_pages if page in rewritten])
        except StoreDamaged as error:
            raise CommitError(f"cannot write to {self._path} before it is mended") from error
        left = [page for page in changes.dropped_pages if page not in rewritten]
        self._undropped.update(left)
        self._drop_batches([page for page in left if page not in self._spoiled], write)

    def _drop_batches(self, pages: list[int], write: Write) -> None:
        """Of all those pages that damage does not hold."""
        try:
            with suppress(CommitError):
                write(Changes(dropped_pages=pages), pages)
        except StoreDamaged:
            if len(pages) > 1:
                self._drop_batches(pages[: len(pages) // 2], write)
                self._drop_batches(pages[len(pages) // 2 :], write)
