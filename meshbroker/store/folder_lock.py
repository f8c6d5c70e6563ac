"""One process at a time uses a data folder. SQLite's own lock lapses while mending replaces the file."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meshbroker.store.interface import StoreError


def in_use(folder: Path) -> StoreError:
    return StoreError(
        f"the data folder {folder} is in use by another process; "
        "stop that node, or give this one its own node.data_dir"
    )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    file = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise in_use(folder) from None
        except OSError:
            pass  # a network file system may lock only files, which SQLite does
        yield
    finally:
        os.close(file)
