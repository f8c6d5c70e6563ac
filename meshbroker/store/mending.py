"""Replaces a damaged file with a copy of what is readable.

SQLite cannot repair its trees and lists, so nothing less makes a file with such damage sound.
"""

import os
import time
from collections.abc import Callable, Container
from contextlib import AbstractContextManager, suppress

from meshbroker.log import log
from meshbroker.store.blocks import Blocks
from meshbroker.store.disk import free_bytes, sync
from meshbroker.store.interface import BackupError, CommitError, StoreDamaged, StoreError
from meshbroker.store.remains import Remains, log_of
from meshbroker.store.sqlite_file import SPARE_BYTES, SqliteFile, write_file

Reader = Callable[[], AbstractContextManager[Blocks]]


class Mender:
    def __init__(self, file: SqliteFile) -> None:
        self.postponed = False
        self._file = file
        self._path = file.path
        self._new_path = file.path.with_name(f"{file.path.name}.new")
        self._said_unmended = False
        self._mend_with_bytes = SPARE_BYTES  # the room that must be left beside a mended copy

    def remove_leftovers(self) -> None:
        """Of a run that ended while mending."""
        with suppress(OSError):
            self._new_path.unlink()

    def mend(self, read: Reader, dropped_pages: Container[int]) -> bool:
        """Returns whether it did, which takes room. The caller must then open the file again."""
        if self.postponed:
            return False
        try:
            with self._file.trusted():
                used_bytes = self._file.used_bytes()
            spare_bytes = free_bytes(self._path.parent) - used_bytes
            if spare_bytes < self._mend_with_bytes:
                self._say_unmended(f"it needs {used_bytes + self._mend_with_bytes} bytes of free disk")
                return False
            try:
                self._replace_file(read, dropped_pages)
            except (BackupError, CommitError) as error:
                self._mend_with_bytes = spare_bytes + SPARE_BYTES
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

    def _replace_file(self, read: Reader, dropped_pages: Container[int]) -> None:
        """A crash at any point leaves one whole store under the usual name."""
        self._file.empty_log()
        sync(log_of(self._path))  # the old file's log must never be applied to the new one
        self._new_path.unlink(missing_ok=True)
        self._new_path.touch(mode=0o600)
        with read() as blocks:
            remains = Remains(blocks, dropped_pages)
            write_file(self._new_path, remains.rows)
        if blocks.faults["definitions"] or blocks.faults["pages"]:
            raise StoreDamaged(f"{self._path}: the record of its queues is damaged")
        sync(self._new_path)
        aside = self._path.with_name(f"{self._path.name}.damaged-{time.time_ns() // 1_000_000}")
        try:
            os.link(self._path, aside)
        except OSError as error:
            raise BackupError(f"cannot keep the damaged file as {aside}: {error.strerror}") from error
        os.replace(self._new_path, self._path)
        self._file.close()
        sync(self._path.parent)
        self._said_unmended = False
        self._mend_with_bytes = SPARE_BYTES
        log.warning(
            "%s is mended; the damaged file is kept as %s until you delete it", self._path, aside.name
        )
