"""A message's entry in one queue."""

from typing import Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Message

DURABLE: Final = 1  # set in the identity of a message that its home's restart would keep


class Holder:
    """Whoever has entries that are not settled."""

    def evict(self, entries: list["Entry"], reason: str) -> None:
        """Make it let go of these, if it can be made to."""


class Entry:
    """A message's place in a queue: at home, or on loan from there."""

    def __init__(self, message: Message) -> None:
        self.message: Message | None = message  # None while it is only in the store, or elsewhere
        self.body_bytes = len(message.body)
        self.redelivered = message.redelivered
        self.expires_at = NEVER
        self.returns = 0  # how often consumers have requeued it
        self.holder: Holder | None = None
        self.ack_by = NEVER  # while a client holds it

    @property
    def borrowed(self) -> bool:
        return False

    @property
    def lane_id(self) -> int:
        """With `identity`, this names the message in the whole mesh and across boots. 0 if nothing does."""
        return 0

    @property
    def identity(self) -> int:
        """Those of one lane rise in its order."""
        return 0

    @property
    def ack_timeout_s(self) -> float:
        """What the nodes that it came through allow a consumer."""
        return NEVER

    def settle(self, outcome: int) -> None:
        raise NotImplementedError


def evict(entries: list[Entry], reason: str) -> None:
    by_holder: dict[Holder, list[Entry]] = {}
    for entry in entries:
        if entry.holder is not None:
            by_holder.setdefault(entry.holder, []).append(entry)
    for holder, held in by_holder.items():
        holder.evict(held, reason)
