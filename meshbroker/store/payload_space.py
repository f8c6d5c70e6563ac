"""Writes the payload files, and knows how much of each is still needed."""

import errno
import os
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from zlib_ng.zlib_ng import crc32

from meshbroker.store.disk import free_bytes, start_writing, sync, sync_data
from meshbroker.store.interface import Batch, CommitError, StoreDamaged, StoreError
from meshbroker.store.payloads import Extent, PayloadReader, extent_in, payload_file, payload_files
from meshbroker.store.rows import Row, batch_id, place_of_batch
from meshbroker.store.sqlite_file import SPARE_BYTES

FILE_BYTES = 16 << 20  # a commit that finds so much in the latest file starts another
LARGE_BATCH_BYTES = 16 << 10
LARGE_COMMIT_BYTES = 384 << 10  # less is not worth a second sync

_MOST_PARTS = 1024  # in one write
_SMALL_PART_BYTES = 4 << 10  # such parts cost less to join than to handle one by one
_STRETCH_BYTES = 1 << 20
_NO_DESCRIPTOR = {errno.EMFILE, errno.ENFILE}
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, *_NO_DESCRIPTOR}


@dataclass(slots=True)
class _File:
    size_bytes: int = 0
    live_bytes: int = 0  # those that rows name
    pages: "array[int]" = field(default_factory=lambda: array("Q"))  # all that have had a batch in it


class PayloadSpace:
    """It learns of a row's end once that is durable, so it frees nothing that a power cut brings back."""

    def __init__(self, store: Path) -> None:
        self.reader = PayloadReader(store)
        self.pinned = False  # while a backup may need what the store does not
        self.files: dict[int, _File] = {}
        self._store = store
        self._latest = 0
        self._descriptor: int | None = None  # of the latest file, if it may be added to

    @property
    def size_bytes(self) -> int:
        return sum([file.size_bytes for file in self.files.values()])

    def find_files(self) -> None:
        """None of them counts as needed, until `count` is given the store's rows."""
        self.seal(self._latest)
        self.reader.stand_by()
        with self._trusted():
            paths = payload_files(self._store)
            self.files = {number: _File(path.stat().st_size) for number, path in paths.items()}
        self._latest = max([self._latest, *self.files])

    def count(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if (extent := extent_in(row)) and (file := self.files.get(extent.file)):
                file.live_bytes += extent.size_bytes
                file.pages.append(place_of_batch(row[0])[0])

    def release(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if (extent := extent_in(row)) and (file := self.files.get(extent.file)):
                file.live_bytes -= extent.size_bytes

    # Writing

    @contextmanager
    def storing(self, batches: list[Batch]) -> Iterator[tuple[list[Row], list[Batch]]]:
        """The block commits the rows of those now in a file, and the others: small, or without room."""
        large = [batch for batch in batches if _size_of(batch) >= LARGE_BATCH_BYTES]
        large_bytes = sum(map(_size_of, large))
        if large_bytes < LARGE_COMMIT_BYTES or not (rows := self._append(large)):
            yield [], batches
            return
        try:
            yield rows, [batch for batch in batches if _size_of(batch) < LARGE_BATCH_BYTES]
        except (CommitError, StoreDamaged):
            self._take_back()
            raise
        self.files[self._latest].size_bytes += large_bytes
        self.count(rows)

    def _append(self, batches: list[Batch]) -> list[Row]:
        with self._trusted():
            harmless = _NO_ROOM
            try:
                descriptor = self._latest_file()
                rows = self._write(descriptor, batches)
                harmless = _NO_DESCRIPTOR  # a failed sync never is
                sync_data(descriptor)
                if not self.files[self._latest].size_bytes:
                    sync(self._store.parent)
            except OSError as error:
                if error.errno not in harmless:
                    raise
                self._take_back()
                return []
        return rows

    def _write(self, descriptor: int, batches: list[Batch]) -> list[Row]:
        """The disk works on each stretch while its checksums are made and the next is written."""
        rows, at = [], self.files[self._latest].size_bytes
        for stretch in _stretches(batches):
            _write_all(descriptor, [part for batch in stretch for part in batch.parts])
            start_writing(descriptor, at)
            for batch in stretch:
                checksum, size_bytes = 0, _size_of(batch)
                for part in batch.parts:
                    checksum = crc32(part, checksum)
                rows.append(Extent(self._latest, at, size_bytes, checksum).row(batch_id(batch), batch.last))
                at += size_bytes
        return rows

    def _take_back(self) -> None:
        if self._descriptor is not None:
            self.cut(self._latest, self.files[self._latest].size_bytes)

    def _latest_file(self) -> int:
        if self._descriptor is None or self.files[self._latest].size_bytes >= FILE_BYTES:
            self.seal(self._latest)
            self.remove_unneeded()  # so that removal keeps up, however little time housekeeping gets
            # By the time, so that the rows of a file that is lost never name a new one.
            self._latest = max(self._latest + 1, time.time_ns() // 1000)
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
            self._descriptor = os.open(payload_file(self._store, self._latest), flags, 0o600)
            self.files[self._latest] = _File()
        return self._descriptor

    def seal(self, number: int) -> None:
        """Nothing more is added to it."""
        if number == self._latest and self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    # Giving room back

    def remove_unneeded(self) -> bool:
        """One file, if there is any."""
        number = next((number for number, file in self.files.items() if not file.live_bytes), None)
        if number is None or self.pinned:
            return False
        self.cut(number, 0)
        return True

    def sparsest(self) -> int | None:
        """The file to empty next, if too much is wasted for the size of the store or of the free disk."""
        live_bytes = sum([file.live_bytes for file in self.files.values()])
        wasted_bytes = self.size_bytes - live_bytes
        with self._trusted():
            bearable_bytes = min(live_bytes // 4, free_bytes(self._store.parent) // 16)
        if wasted_bytes <= max(SPARE_BYTES, bearable_bytes):
            return None
        return min(self.files, key=lambda n: self.files[n].live_bytes / max(self.files[n].size_bytes, 1))

    def cut(self, number: int, size_bytes: int) -> None:
        """No row may name what follows."""
        path = payload_file(self._store, number)
        with self._trusted():
            self.seal(number)
            self.reader.stand_by()  # an open file keeps its room
            if size_bytes and path.exists():
                os.truncate(path, min(size_bytes, path.stat().st_size))
                self.files[number].size_bytes = size_bytes
            else:
                path.unlink(missing_ok=True)
                del self.files[number]

    def close(self) -> None:
        self.seal(self._latest)
        self.reader.close()

    @contextmanager
    def _trusted(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"cannot keep payloads in {self._store.parent}: {error.strerror}") from error


def _size_of(batch: Batch) -> int:
    return sum(map(len, batch.parts))


def _stretches(batches: list[Batch]) -> Iterator[list[Batch]]:
    stretch, stretch_bytes = [], 0
    for batch in batches:
        size_bytes = _size_of(batch)
        has_small_parts = size_bytes < len(batch.parts) * _SMALL_PART_BYTES
        stretch.append(replace(batch, parts=[b"".join(batch.parts)]) if has_small_parts else batch)
        stretch_bytes += size_bytes
        if stretch_bytes >= _STRETCH_BYTES or batch is batches[-1]:
            yield stretch
            stretch, stretch_bytes = [], 0


def _write_all(descriptor: int, parts: list[bytes]) -> None:
    for first in range(0, len(parts), _MOST_PARTS):
        some = parts[first : first + _MOST_PARTS]
        if os.writev(descriptor, some) < sum(map(len, some)):
            raise OSError(errno.ENOSPC, "a write was cut short")
