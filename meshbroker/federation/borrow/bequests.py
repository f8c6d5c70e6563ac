"""What a retiring node asks of an upstream that is to be its heir."""

from collections.abc import Callable
from typing import Final

from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.pieces import RECORDS_BYTES, split
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values.scalars import to_text

SURVEY: Final = 0  # a table of what the heir must have
PARCEL: Final = 1  # message records
BODY: Final = 2  # the start of a large body, for the next parcel
MORE_BODY: Final = 3

# It gets the last transfer id that the heir has committed, or 0, and what is in the way.
Answered = Callable[[int, list[str]], None]


class Bequests:
    def __init__(self, upstream: str) -> None:
        self.send: Callable[[Method], None] | None = None  # while a node is attached
        self._down = f"the link to {upstream} is not up, or that is no meshbroker node"
        self._awaited: dict[int, Answered] = {}
        self._last = 0

    def ask(self, kind: int, data: bytes, answered: Answered, body_bytes: int = 0) -> None:
        send = self.send
        if send is None:
            answered(0, [self._down])
            return
        self._last += 1
        self._awaited[self._last] = answered
        for piece, more in split(data, RECORDS_BYTES):
            send(
                protocol.Bequest(request=self._last, kind=kind, body_bytes=body_bytes, more=more, data=piece)
            )

    def hear(self, answer: protocol.BequestOk) -> None:
        if answer.request in self._awaited:
            self._awaited.pop(answer.request)(answer.through, to_text(answer.obstacles).splitlines())

    def cut(self) -> None:
        self.send = None
        awaited, self._awaited = self._awaited, {}
        for answered in awaited.values():
            answered(0, [self._down])
