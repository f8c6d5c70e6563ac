"""The rows that both stores keep, in the form in which they pass from one to the other."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, Protocol

from meshbroker.store.interface import Changes, Snapshot, StoreError

Row = tuple[Any, ...]
Rows = Callable[[str], Iterable[Row]]  # by table

TABLES = {
    "definitions": ("key", "value"),
    "pages": ("id", "checksum", "state"),
    "batches": ("id", "last", "checksum", "payload"),
    "damaged": ("batch", "last", "checksum", "payload"),
}
SLOT_BITS = 16  # a batch's id is its page, then its first slot
UNFINISHED = b"\0unfinished copy"  # a definition that the target of a copy has until it is verified


class Copyable(Protocol):
    def rows(self, table: str) -> Generator[Row, None, None]:
        """In any order, and never all in memory."""

    def replace(self, rows: Rows) -> None:
        """Hold these rows and no others, all at once."""

    def commit(self, changes: Changes) -> None: ...


def batch_ids(page: int) -> tuple[int, int]:
    return page << SLOT_BITS, ((page + 1) << SLOT_BITS) - 1


def check_whole(snapshot: Snapshot, place: object) -> None:
    if UNFINISHED in snapshot.definitions:
        raise StoreError(f"{place} holds a copy that was interrupted; run `meshbroker store copy` again")
