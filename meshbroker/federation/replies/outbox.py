"""The replies that a borrower has for one upstream, until that has answered each."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import REFUSED
from meshbroker.broker.storage.records import write_record
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.methods import MAX_OPEN_REPLIES
from meshbroker.federation.protocol.pieces import split
from meshbroker.wire.values.tables import Table

_PIECE_BYTES: Final = 48 << 10  # leaves room for the longest path


class _Reply:
    def __init__(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        self.message = message
        self.path = path
        self.done = done
        self.flagged = message.redelivered


class ReplyOutbox:
    def __init__(self) -> None:
        self.open: dict[int, _Reply] = {}
        self._last = 0
        self._sent_through = 0

    def add(self, message: Message, path: Table, done: Callable[[int], None]) -> list[protocol.Reply]:
        """Returns the orders that carry it."""
        if self._last + 1 - next(iter(self.open), self._last + 1) > MAX_OPEN_REPLIES:
            done(REFUSED)
            return []
        return self._number(_Reply(message, path, done))

    def sent(self) -> None:
        self._sent_through = self._last

    def answered(self, number: int, result: int) -> None:
        reply = self.open.pop(number, None)
        if reply is not None:
            reply.done(result)

    def restart(self) -> list[protocol.Reply]:
        """For a new session. One that was sent in the last may have arrived, so it goes flagged."""
        replies, self.open = self.open, {}
        for number, reply in replies.items():
            reply.flagged = reply.flagged or number <= self._sent_through
        self._last = self._sent_through = 0
        return [order for reply in replies.values() for order in self._number(reply)]

    def refuse_all(self) -> None:
        for number in list(self.open):
            self.answered(number, REFUSED)

    def _number(self, reply: _Reply) -> list[protocol.Reply]:
        self._last += 1
        self.open[self._last] = reply
        parts: list[bytes] = []
        write_record(parts, 0, reply.message, reply.flagged, reply.message.ttl_s, 0.0)
        oldest_open = next(iter(self.open))
        return [
            protocol.Reply(
                reply=self._last, oldest_open=oldest_open, path=reply.path, more=more, record=piece
            )
            for piece, more in split(b"".join(parts), _PIECE_BYTES)
        ]
