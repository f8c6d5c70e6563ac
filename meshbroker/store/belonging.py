"""Checks at a start that the SQLite file and the payload files belong together.

Someone may have moved one without the other, and that can be undone until a node has run on them.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from meshbroker.store.blocks import JOURNAL_AT, NO_LOG
from meshbroker.store.interface import StoreDamaged, StoreError
from meshbroker.store.payloads import HAS_EXTENT, missing_files, payload_files
from meshbroker.store.remains import log_of
from meshbroker.store.sqlite_file import SqliteFile

_FIRST_FORMAT_WITH_FILES = 2


def refuse_foreign_files(store: Path) -> None:
    """Before the store is created or opened. Housekeeping would remove them, as no row names them."""
    if payload_files(store) and _never_had_files(store):
        raise StoreError(
            f"{store} is missing or has been replaced, but its payload files are still there; "
            f"put it back, or move {store.name}-payloads-* out of the folder"
        )


def _never_had_files(store: Path) -> bool:
    """Whether it is new, a backup, or of an older format."""
    if not store.exists() or not store.stat().st_size:
        return True
    if log_of(store).exists():
        return False
    with store.open("rb") as file:
        is_copy = file.read(JOURNAL_AT + 1)[JOURNAL_AT:] == NO_LOG
    uri = f"{store.absolute().as_uri()}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        if is_copy or 0 < db.execute("PRAGMA user_version").fetchone()[0] < _FIRST_FORMAT_WITH_FILES:
            # A file that has just been mended is a copy too.
            return not db.execute(f"SELECT id FROM batches WHERE {HAS_EXTENT} LIMIT 1").fetchall()
    return False


def require_own_files(file: SqliteFile) -> None:
    """A node would drop their messages as damaged. Other damage is left to those who read past it."""
    with suppress(StoreDamaged), file.trusted():
        if missing := missing_files(file.db, file.path):
            raise StoreError(
                f"{missing}; put back every {file.path.name}-payloads-* that was beside {file.path.name}, "
                "or give up those messages with `meshbroker store salvage`"
            )
