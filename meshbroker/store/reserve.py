"""A file that holds some of the disk back, since even deleting messages takes room for the log."""

import os
from contextlib import suppress
from pathlib import Path

FILE_NAME = "reserve"
MOST_BYTES = 32 << 20
_STEP_BYTES = 4 << 20


def _size_for(store_bytes: int) -> int:
    """Half of what the store holds, so a small store keeps none."""
    return min(MOST_BYTES, store_bytes // 2 // _STEP_BYTES * _STEP_BYTES)


def file_bytes(path: Path) -> int:
    """0 for none. It does not ask first, as the store's thread may remove the file at any moment."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def owed_bytes(store: Path) -> int:
    """Free space that is not for new messages, as the reserve beside this file has been spent."""
    return 2 * max(0, _size_for(file_bytes(store)) - file_bytes(store.with_name(FILE_NAME)))


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._size_bytes = -1

    def fit(self, store_bytes: int) -> None:
        """It grows only on a disk with room to spare."""
        size_bytes = _size_for(store_bytes)
        if size_bytes == self._size_bytes:
            return
        with suppress(OSError):  # it is tried again at the next checkpoint
            disk = os.statvfs(self._path.parent)
            if not size_bytes:
                self._path.unlink(missing_ok=True)
            elif size_bytes > self._size_bytes and disk.f_bavail * disk.f_frsize < 2 * size_bytes:
                return
            else:
                self._path.touch(mode=0o600)
                with self._path.open("ab") as file:
                    if file.tell() > size_bytes:
                        file.truncate(size_bytes)
                    while file.tell() < size_bytes:
                        file.write(bytes(_STEP_BYTES // 16))
            self._size_bytes = size_bytes

    def spend(self) -> bool:
        """Returns whether there was any."""
        self._size_bytes = 0
        try:
            self._path.unlink()
        except OSError:
            return False
        return True
