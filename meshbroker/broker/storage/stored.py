"""An entry at its home: a message's slot in a page, and what has happened to it."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.message import DURABLE, Entry, Message
from meshbroker.broker.base.notes import joined
from meshbroker.broker.storage import states

if TYPE_CHECKING:
    from meshbroker.broker.storage.page import Page

ENTRY_BYTES: Final = 320  # about what a message's objects add to its size in memory
SEVERAL: Final = "*"  # later messages may have gone ahead of it, to any region


class Stored(Entry):
    def __init__(self, message: Message, page: "Page", slot: int, durable: bool) -> None:
        super().__init__(message)
        if message.trail:
            self.body_bytes = page.lane.backlog.weigh(message)
        self.page = page
        self.slot = slot
        self.durable = durable
        self.cost_bytes = message.memory_bytes + ENTRY_BYTES
        self.rejected = False
        self.declined_by = ""  # the region that it was lent for and that gave it back unseen, or SEVERAL
        self.due_at = 0.0  # until then it backs off
        self.group = b""  # while it is out, or backs off
        self.ticket = 0  # the commit that it may not leave before
        self.saved = False  # in the store, or on its way there

    @property
    def position(self) -> int:
        """Its place in its lane, which no other message of this store ever has."""
        return self.page.position_of(self.slot)

    @property
    def rank(self) -> tuple[int, int]:
        """The least is the first in its queue."""
        return -self.page.lane.priority, self.position

    @property
    def lane_id(self) -> int:
        return self.page.lane.id

    @property
    def identity(self) -> int:
        return self.position << 1 | (DURABLE if self.durable else 0)

    @property
    def history(self) -> int:
        return (
            self.returns
            | (states.REJECTED if self.rejected else 0)
            | (states.RELEASED if self.released else 0)
        )

    @property
    def notes(self) -> bytes:
        notes = self.page.notes
        return b"" if notes is None else notes.get(self.slot, b"")

    def annotate(self, notes: bytes) -> None:
        if not self.page.dropped:
            self.page.annotate(self.slot, joined(self.notes, notes))

    def settle(self, outcome: int) -> None:
        if not self.page.dropped:
            self.page.lane.owner.settle(self, outcome)
