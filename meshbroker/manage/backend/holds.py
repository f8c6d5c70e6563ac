"""Messages that were taken over HTTP and wait for their ack, as there is no channel to hold them."""

import secrets
from dataclasses import dataclass

from meshbroker.broker.base.message import ACK, INTERRUPT, Entry

HOLD_S = 60.0
MOST_HOLDS = 64


@dataclass
class Hold:
    user: str
    until: float
    entries: list[Entry]


class Holds:
    """Whatever settles runs in a turn."""

    def __init__(self) -> None:
        self.by_id: dict[str, Hold] = {}

    def open(self, user: str, now: float, entries: list[Entry]) -> str:
        hold_id = secrets.token_urlsafe(16)
        self.by_id[hold_id] = Hold(user, now + HOLD_S, entries)
        return hold_id

    def settle(self, hold_id: str, acks: int) -> None:
        """The rest go back flagged, as the caller saw them, but count towards no delivery limit."""
        for index, entry in enumerate(self.by_id.pop(hold_id).entries):
            entry.settle(ACK if index < acks else INTERRUPT)

    def lapse(self, now: float) -> None:
        for hold_id in [key for key, hold in self.by_id.items() if hold.until <= now]:
            self.settle(hold_id, 0)
