"""What the broker asks of a store.

A store holds *definitions* (keys and values) and *pages*. A page is a stretch of one queue: some
*batches* of messages, written once, and a small *state* that says which of them are settled.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


class StoreError(Exception):
    """The store cannot be opened, or can no longer be trusted. The node must stop."""


class SessionLost(StoreError):
    """The database cannot be reached, or another process may lead. A new node may start later."""


class StoreDamaged(StoreError):
    """What the store holds makes no sense."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}; `meshbroker store salvage` copies what is readable into a new store")


class CommitError(Exception):
    """A commit was not applied, for lack of room, and may be tried again."""


class BackupError(Exception):
    """A copy could not be made. The store itself is unharmed."""


@dataclass(slots=True)
class Batch:
    page: int
    first: int  # the slots of its first and last message; no two batches of a page share `first`
    last: int
    parts: list[bytes]  # the payload. A store joins them one batch at a time, as queues share bodies


@dataclass(slots=True)
class Changes:
    """One transaction. Pages are dropped before anything is written, so one can be rewritten."""

    definitions: dict[bytes, bytes | None] = field(default_factory=dict)  # None deletes
    dropped_pages: list[int] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    states: list[tuple[int, bytes]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.definitions or self.dropped_pages or self.batches or self.states)


@dataclass(slots=True)
class Snapshot:
    """Everything but the batches."""

    definitions: dict[bytes, bytes] = field(default_factory=dict)
    states: list[tuple[int, bytes]] = field(default_factory=list)  # by page
    damaged: list[int] = field(default_factory=list)  # pages whose state failed its checksum, now kept aside


@dataclass(slots=True)
class Contents:
    """A page's batches."""

    payloads: list[bytes] = field(default_factory=list)
    damaged: list[tuple[int, int]] = field(default_factory=list)  # first and last slot of each bad one


class Store(Protocol):
    def load(self) -> Snapshot: ...

    def commit(self, changes: Changes) -> None:
        """Apply all or nothing, and return once it would survive a power cut."""

    def read(self, page: int) -> Contents:
        """Batches that fail their checksum are kept aside, and their payloads never returned."""

    def read_all(self, pages: list[int]) -> dict[int, Contents]:
        """As `read` for each, but it may be quicker."""

    def tidy(self) -> bool:
        """Do a little housekeeping between jobs. Returns whether more remains."""

    def backup(self, path: Path, between_steps: Callable[[], None]) -> None:
        """Write a copy that the embedded store can open, as of some moment during this call.

        `between_steps` is called often. It may commit and read, and what it raises ends the copy.
        The caller syncs the file, or removes it after an error.
        """

    def close(self) -> None: ...


@dataclass(slots=True)
class Result:
    refusal: str | None = None  # why the changes were not committed
    pages: dict[int, Contents] = field(default_factory=dict)


@dataclass(slots=True)
class Job:
    """One round trip to the store."""

    changes: Changes
    reads: list[int]

    def run(self, store: Store) -> Result:
        result = Result()
        if self.changes:
            try:
                store.commit(self.changes)
            except CommitError as error:
                result.refusal = str(error)
        result.pages = store.read_all(self.reads) if self.reads else {}
        return result
