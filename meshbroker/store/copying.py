"""Copying all that one store holds into another."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from meshbroker.store.interface import Changes, StoreError
from meshbroker.store.rows import TABLES, UNFINISHED, Copyable, Row

_MARK = (UNFINISHED, b"")


@dataclass
class Tally:
    rows: int = 0
    size_bytes: int = 0
    digest: int = 0  # a sum, as the order of rows differs between stores

    def add(self, table: str, row: Row) -> None:
        digest = hashlib.sha256(table.encode())
        for value in row:
            if isinstance(value, bytes):
                self.size_bytes += len(value)
                digest.update(b"b%d:" % len(value))
                digest.update(value)
            else:
                digest.update(b"i%d:" % value)
        self.rows += 1
        self.digest += int.from_bytes(digest.digest())


def copy(source: Copyable, target: Copyable, tick: Callable[[], None] = lambda: None) -> Tally:
    """The caller holds both stores' locks. No node starts on the target until it has been read back."""
    if _is_unfinished(source):
        raise StoreError("the source is itself a copy that was interrupted; copy in the other direction")
    if _is_empty(source):
        raise StoreError("the source holds nothing; check node.name, node.data_dir and the direction")
    if not _is_unfinished(target) and not _is_empty(target):
        raise StoreError("the target already holds data; empty it first, as docs/guides/failover.md shows")
    sent, found = Tally(), Tally()

    def rows(table: str) -> Iterator[Row]:
        if table == "definitions":
            sent.add(table, _MARK)
            yield _MARK
        with closing(source.rows(table)) as stream:
            for row in stream:
                tick()
                sent.add(table, row)
                yield row

    target.commit(Changes(dict([_MARK])))
    target.replace(rows)
    for table in TABLES:
        for row in target.rows(table):
            tick()
            found.add(table, row)
    if found != sent:
        raise StoreError("the target does not hold what was written to it; no node will start on it")
    target.commit(Changes({UNFINISHED: None}))
    return Tally(sent.rows - 1, sent.size_bytes - len(UNFINISHED))


def _is_unfinished(store: Copyable) -> bool:
    return sum(key == UNFINISHED for key, _ in store.rows("definitions")) > 0


def _is_empty(store: Copyable) -> bool:
    for table in TABLES:
        with closing(store.rows(table)) as rows:
            if next(rows, None) is not None:
                return False
    return True
