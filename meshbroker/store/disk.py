"""What the store, and those who copy it, ask of the disk."""

import fcntl
import os
import sys
from pathlib import Path


def sync(path: Path) -> None:
    """A file or a folder, but never a store that this process has open."""
    file = os.open(path, os.O_RDONLY)
    try:
        os.fsync(file)
    finally:
        os.close(file)


def start_writing(file: int, at: int) -> None:
    """From there to its end, without waiting. Linux takes this advice so, and keeps the unwritten pages."""
    if sys.platform == "linux":
        os.posix_fadvise(file, at, 0, os.POSIX_FADV_DONTNEED)


def sync_data(file: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(file, fcntl.F_FULLFSYNC)  # a plain sync stops at the drive's cache
    else:
        os.fdatasync(file)


def free_bytes(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize
