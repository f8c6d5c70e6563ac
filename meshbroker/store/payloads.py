"""Large payloads lie in files beside the SQLite file, which would write them twice and in small blocks.

The row of such a batch holds its *extent* in place of its payload, and the complement of the extent's
checksum, which is negative. A file is only added to, and is synced before any row names the new part.
"""

import os
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from meshbroker.store.interface import BackupError, StoreError
from meshbroker.store.rows import PAGE_OF_BATCH, Row

HAS_EXTENT = "checksum < 0"

_EXTENT = struct.Struct(">QQII")
_INFIX = "-payloads-"
_TAKE_IN_STEP_BYTES = 1 << 20


class Extent(NamedTuple):
    file: int
    at: int
    size_bytes: int
    checksum: int

    def row(self, batch: int, last: int) -> Row:
        packed = _EXTENT.pack(*self)
        return batch, last, ~crc32(packed), packed


def extent_in(row: Row) -> Extent | None:
    """None for a batch that has its payload with it, or whose row is damaged."""
    checksum, packed = row[2:]
    if isinstance(packed, bytes) and len(packed) == _EXTENT.size and checksum == ~crc32(packed):
        return Extent(*_EXTENT.unpack(packed))
    return None


def payload_file(store: Path, number: int) -> Path:
    return store.with_name(f"{store.name}{_INFIX}{number}")


def each_payload_file(store: Path) -> Iterator[tuple[int, Path]]:
    prefix = store.name + _INFIX
    for name in os.listdir(store.parent):
        if name.startswith(prefix) and (end := name.removeprefix(prefix)).isdecimal():
            yield int(end), payload_file(store, int(end))


def payload_files(store: Path) -> dict[int, Path]:
    return dict(each_payload_file(store))


def missing_files(db: sqlite3.Connection, store: Path) -> str:
    """In words, those that the database's pages need and that are not beside `store`. Empty if none."""
    query = f"SELECT * FROM batches WHERE {HAS_EXTENT} AND {PAGE_OF_BATCH} IN (SELECT id FROM pages)"
    named = {extent.file for row in db.execute(query) if (extent := extent_in(row))}
    missing = [path for number in sorted(named) if not (path := payload_file(store, number)).exists()]
    if len(missing) > 1:
        return f"the payload files {missing[0]} and {len(missing) - 1} more are missing"
    return f"the payload file {missing[0]} is missing" if missing else ""


class PayloadReader:
    """It keeps the latest file open. An I/O error is raised, unless `past_errors` is set."""

    def __init__(self, store: Path, past_errors: bool = False) -> None:
        self.read_errors = 0
        self._store = store
        self._past_errors = past_errors
        self._open: tuple[int, int] | None = None  # a file's number and its descriptor

    def whole(self, row: Row) -> Row:
        """A batch's row with its payload in it. One that is missing or cut short fails its checksum."""
        extent = extent_in(row)
        return row if extent is None else (*row[:2], extent.checksum, self._read(extent))

    def _read(self, extent: Extent) -> bytes:
        try:
            if self._open is None or self._open[0] != extent.file:
                self.close()
                self._open = extent.file, os.open(payload_file(self._store, extent.file), os.O_RDONLY)
            data = b""
            while len(data) < extent.size_bytes:  # a read stops short of a bad sector, and the next one fails
                part = os.pread(self._open[1], extent.size_bytes - len(data), extent.at + len(data))
                if not part:
                    break
                data += part
            return data
        except FileNotFoundError:
            return b""
        except OSError as error:
            if not self._past_errors or isinstance(error, PermissionError):
                path = payload_file(self._store, extent.file)
                raise StoreError(f"cannot read {path}: {error.strerror}") from error
            self.read_errors += 1
            return b""

    def stand_by(self) -> None:
        """Close the file, but hold a descriptor for the next, as clients may take all the others."""
        self.close()
        with suppress(OSError):
            self._open = -1, os.open(os.devnull, os.O_RDONLY)

    def close(self) -> None:
        if self._open is not None:
            with suppress(OSError):
                os.close(self._open[1])
            self._open = None


def take_in(copy: sqlite3.Connection, store: Path, between_steps: Callable[[], None]) -> None:
    """Make a copy of that store's SQLite file whole by itself. The caller syncs it, or throws it away."""
    if not payload_files(store):
        return
    copy.execute("PRAGMA journal_mode = OFF").fetchall()
    reader, after, step_bytes = PayloadReader(store), -1, 0
    following = f"SELECT * FROM batches WHERE id > ? AND {HAS_EXTENT} ORDER BY id LIMIT 1"
    try:
        while rows := copy.execute(following, (after,)).fetchall():
            try:
                after, _, checksum, payload = reader.whole(rows[0])
            except StoreError as error:  # for lack of a descriptor, say, which is no reason to stop the node
                raise BackupError(str(error)) from error
            copy.execute(
                "UPDATE batches SET checksum = ?, payload = ? WHERE id = ?", (checksum, payload, after)
            )
            step_bytes += len(payload)
            if step_bytes >= _TAKE_IN_STEP_BYTES:
                step_bytes = 0
                between_steps()
        copy.commit()
    finally:
        reader.close()
