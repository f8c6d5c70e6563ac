"""A file that holds some of the disk back, since even starting or deleting messages takes room."""

import os
from contextlib import suppress
from pathlib import Path

from meshbroker.store.disk import free_bytes
from meshbroker.store.payloads import each_payload_file

FILE_NAME = "reserve"
LEAST_BYTES = 1 << 20
MOST_BYTES = 32 << 20
_STEP_BYTES = 4 << 20
_PIECE_BYTES = 64 << 10


def _size_for(store_bytes: int, unwritten_bytes: int = 0) -> int:
    """Half of what the store holds, and at least enough to empty the log and then write to it."""
    half_bytes = store_bytes // 2 // _STEP_BYTES * _STEP_BYTES
    return min(MOST_BYTES, max(half_bytes, LEAST_BYTES + round(unwritten_bytes / LEAST_BYTES) * LEAST_BYTES))


def file_bytes(path: Path) -> int:
    """0 for none. It does not ask first, as the store's thread may remove the file at any moment."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def owed_bytes(store: Path) -> int:
    """Free space that is not for new messages, as the reserve beside this file has been spent."""
    store_bytes = file_bytes(store)
    with suppress(OSError):  # clients may have taken every descriptor
        for _, path in each_payload_file(store):
            if store_bytes >= 2 * MOST_BYTES:  # more makes no difference, and there may be thousands
                break
            store_bytes += file_bytes(path)
    return 2 * max(0, _size_for(store_bytes) - file_bytes(store.with_name(FILE_NAME)))


def _extend(path: Path, size_bytes: int) -> None:
    """With zeros. On a disk that runs out it keeps what it got, and raises."""
    path.touch(mode=0o600)
    with path.open("ab", buffering=0) as file:
        with suppress(AttributeError, OSError):  # not every system can do it without writing
            os.posix_fallocate(file.fileno(), 0, size_bytes)
        while (missing_bytes := size_bytes - file.seek(0, os.SEEK_END)) > 0:
            file.write(bytes(min(missing_bytes, _PIECE_BYTES)))


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME

    @property
    def exists(self) -> bool:
        return self._path.exists()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def fit(self, store_bytes: int, unwritten_bytes: int) -> bool:
        """It grows only on a disk with room to spare. Returns whether it has its full size.

        `unwritten_bytes` is how much the store's file must grow to take in what is in the log.
        """
        size_bytes = _size_for(store_bytes, unwritten_bytes)
        try:
            held_bytes = file_bytes(self._path)
            if size_bytes < held_bytes:
                os.truncate(self._path, size_bytes)
            elif size_bytes > held_bytes:
                if free_bytes(self._path.parent) < 2 * (size_bytes - held_bytes):
                    return False
                _extend(self._path, size_bytes)
        except OSError:
            return False
        return True

    def covers(self, size_bytes: int) -> bool:
        """Whether so much could be written once it is spent."""
        try:
            return size_bytes <= file_bytes(self._path) + free_bytes(self._path.parent)
        except OSError:
            return False

    def spend(self, log: Path) -> bool:
        """Returns whether there was any. The log takes its share at once, before another program can."""
        try:
            self._path.unlink()
        except OSError:
            return False
        with suppress(OSError):
            _extend(log, LEAST_BYTES // 2)
        return True

    def keep_for_next_start(self) -> None:
        """Take the room that the log has just left, however little else there is."""
        with suppress(OSError):
            _extend(self._path, LEAST_BYTES)
