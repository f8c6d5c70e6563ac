"""The rows that both stores keep, in the form in which they pass from one to the other."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, Protocol

from zlib_ng.zlib_ng import crc32

from meshbroker.store.interface import Batch, Changes, Contents, Snapshot, StoreError

Row = tuple[Any, ...]
Rows = Callable[[str], Iterable[Row]]  # by table

TABLES = {
    "definitions": ("key", "value"),
    "pages": ("id", "checksum", "state"),
    "batches": ("id", "last", "checksum", "payload"),
    "damaged": ("batch", "last", "checksum", "payload"),
}
_SLOT_BITS = 16  # a batch's id is its page, then its first slot
PAGE_OF_BATCH = f"batches.id >> {_SLOT_BITS}"  # in SQL
UNFINISHED = b"\0unfinished copy"  # a definition that the target of a copy has until it is verified


class Copyable(Protocol):
    def rows(self, table: str) -> Generator[Row, None, None]:
        """In any order, and never all in memory."""

    def replace(self, rows: Rows) -> None:
        """Hold these rows and no others, all at once."""

    def commit(self, changes: Changes) -> None: ...


def batch_ids(page: int) -> tuple[int, int]:
    return page << _SLOT_BITS, ((page + 1) << _SLOT_BITS) - 1


def place_of_batch(batch: int) -> tuple[int, int]:
    """Its page and its first slot."""
    return divmod(batch, 1 << _SLOT_BITS)


def batch_id(batch: Batch) -> int:
    return batch.page << _SLOT_BITS | batch.first


def batch_row(batch: Batch) -> Row:
    payload = b"".join(batch.parts)
    return batch_id(batch), batch.last, crc32(payload), payload


def verified(page: int, rows: Iterable[Row], keep_aside: Callable[[int], None]) -> Contents:
    """What a page's batches hold. `keep_aside` gets the id of each that fails its checksum."""
    contents = Contents()
    for batch, last, checksum, payload in rows:
        if crc32(payload) == checksum:
            contents.payloads.append(payload)
        else:
            contents.damaged.append((batch - (page << _SLOT_BITS), last))
            keep_aside(batch)
    return contents


def snapshot_of(definitions: Iterable[Row], pages: Iterable[Row], place: object) -> Snapshot:
    """The pages come in order. The caller keeps the damaged ones aside."""
    snapshot = Snapshot(dict(definitions))
    if UNFINISHED in snapshot.definitions:
        raise StoreError(
            f"{place} holds a copy that was interrupted; run `meshbroker store copy` or `restore` again"
        )
    for page, checksum, state in pages:
        if crc32(state) == checksum:
            snapshot.states.append((page, state))
        else:
            snapshot.damaged.append(page)
    return snapshot
