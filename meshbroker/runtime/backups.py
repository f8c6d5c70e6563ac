"""A backup file: the label that says whose it is, and the check that it is whole."""

import sqlite3
import time
import zlib
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from meshbroker.broker.storage import definitions
from meshbroker.store.formats import check_format, is_plausible
from meshbroker.store.interface import BackupError, StoreDamaged, StoreError
from meshbroker.store.payloads import missing_files, take_in
from meshbroker.store.remains import check_log
from meshbroker.store.rows import UNFINISHED
from meshbroker.wire.values.tables import encode_table

LABEL_KIND = "backup"
LABEL_KEY = encode_table({"kind": LABEL_KIND})

_STEPS_PER_CALL = 100_000  # of SQLite's, between calls of `tick`


class Unsound(Exception):
    """A file is damaged, or is no store at all."""


def label(path: Path, node: str) -> None:
    """The caller syncs it."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("PRAGMA journal_mode = DELETE")  # so its header says that no log is its own
            stored = dict(db.execute("SELECT key, value FROM definitions"))
            value = {
                "node": node,
                "taken_at": int(time.time()),
                "boots": node_record(stored).get("boots", 0),
                "checksum": _checksum(stored),
            }
            db.execute("REPLACE INTO definitions VALUES (?, ?)", (LABEL_KEY, encode_table(value)))
            db.commit()
    except (sqlite3.Error, StoreError) as error:
        raise BackupError(f"cannot finish the copy in {path.parent}: {error}") from error


def node_record(stored: dict[bytes, bytes]) -> dict[str, Any]:
    value = stored.get(definitions.NODE_KEY)
    return {} if value is None else dict(definitions.read(definitions.NODE_KEY, value))


def label_in(stored: dict[bytes, bytes]) -> dict[str, Any]:
    """Empty if there is none, or if a node has run on the file since, having been given it by hand."""
    fields = definitions.read(LABEL_KEY, stored[LABEL_KEY]) if LABEL_KEY in stored else {}
    return fields if fields.get("boots") == node_record(stored).get("boots") else {}


def verify(path: Path, original: Path, tick: Callable[[], None]) -> None:
    """Read all of a copy, which takes in any payload files beside its original.

    Raises Unsound, or StoreError for a format that is too new.
    """
    try:
        check_log(path)
        with closing(sqlite3.connect(path, timeout=0)) as db:
            db.set_progress_handler(tick, _STEPS_PER_CALL)
            [(version,)] = db.execute("PRAGMA user_version")
            if not version or not is_plausible(version):
                raise Unsound("it has no store's header")
            check_format(version, original)
            if db.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise Unsound("its structure is broken")
            _verify_definitions(dict(db.execute("SELECT key, value FROM definitions")))
            if missing := missing_files(db, original):
                raise Unsound(missing)
            take_in(db, original, tick)
            for query in ("SELECT checksum, state FROM pages", "SELECT checksum, payload FROM batches"):
                for checksum, content in db.execute(query):
                    tick()
                    if not isinstance(content, bytes) or zlib.crc32(content) != checksum:
                        raise Unsound("some of its messages fail their checksum")
    except sqlite3.Error as error:
        raise Unsound(str(error)) from None
    except StoreDamaged:
        raise Unsound("its log or its definitions are unreadable") from None


def _verify_definitions(stored: dict[bytes, bytes]) -> None:
    if UNFINISHED in stored:
        raise Unsound("it is a copy that was interrupted")
    for key, value in stored.items():
        definitions.read(key, value)
    if not node_record(stored):
        raise Unsound("it has no record of a node")
    if (fields := label_in(stored)) and fields["checksum"] != _checksum(stored):
        raise Unsound("its definitions fail their checksum")


def _checksum(stored: dict[bytes, bytes]) -> int:
    """Definitions have none of their own."""
    return sum(zlib.crc32(key + value) for key, value in stored.items() if key != LABEL_KEY)
