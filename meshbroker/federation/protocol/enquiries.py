"""An *enquiry*: an operator's request to one place, which gets one answer by the way that it came.

The links carry the request and the answer unread. Each node on the way can only narrow what is told.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.pieces import RECORDS_BYTES, Joiner, split
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

MOST_REQUEST_BYTES: Final = 56 << 10  # with the longest path, it fits a frame
MOST_ANSWER_BYTES: Final = 1 << 20
MOST_OPEN: Final = 64  # on one connection

# Outcomes. With any but the first, the answer is a reason in words.
ANSWERED: Final = 0
UNREACHABLE: Final = 1
REFUSED: Final = 2

Heard = Callable[[int, bytes], None]


class Enquiry:
    def __init__(self, route: list[str], queue: str, request: bytes, heard: Heard) -> None:
        self.route = route  # the upstreams that it has yet to go through
        self.queue = queue  # that it is about, if any
        self.request = request
        self.heard = heard
        self.path: Table = {}  # before this node
        self.observes = True  # whether it may be told figures of queues that would not be lent
        self.borrows = True  # whether each relay so far would pass on loans of `queue`

    def fail(self, outcome: int, reason: str) -> None:
        self.heard(outcome, to_bytes(reason))


class Awaited:
    """The enquiries that a borrower has sent on one link."""

    def __init__(self, here: str, upstream: str) -> None:
        self._here = here
        self._upstream = upstream
        self._open: dict[int, Enquiry] = {}
        self._last = 0
        self._joiner = Joiner(MOST_ANSWER_BYTES)

    def add(self, enquiry: Enquiry) -> protocol.Enquire | None:
        """What to send, unless it has failed already."""
        if len(self._open) >= MOST_OPEN:
            enquiry.fail(UNREACHABLE, f"{self._upstream} has yet to answer {MOST_OPEN} earlier enquiries")
            return None
        route = to_bytes(" ".join(enquiry.route[1:]))
        if len(enquiry.request) + len(route) > MOST_REQUEST_BYTES:
            enquiry.fail(REFUSED, "the request is too large for a link")
            return None
        self._last += 1
        self._open[self._last] = enquiry
        return protocol.Enquire(
            enquiry=self._last,
            route=route,
            queue=enquiry.queue,
            path=enquiry.path | {self._here: True},
            observes=enquiry.observes,
            borrows=enquiry.borrows,
            request=enquiry.request,
        )

    def hear(self, part: protocol.EnquireOk) -> None:
        answer = self._joiner.add(part.answer, part.more)
        if answer is None or part.enquiry not in self._open:
            return
        enquiry = self._open.pop(part.enquiry)
        if answer:
            enquiry.heard(part.outcome, answer)
        else:
            enquiry.fail(REFUSED, f"the answer from {self._upstream} is empty or too large")

    def cut(self) -> None:
        self._joiner = Joiner(MOST_ANSWER_BYTES)
        enquiries, self._open = self._open, {}
        for enquiry in enquiries.values():
            enquiry.fail(UNREACHABLE, f"the link to {self._upstream} was cut")


def parts_of(number: int, outcome: int, answer: bytes) -> list[protocol.EnquireOk]:
    return [
        protocol.EnquireOk(enquiry=number, outcome=outcome, more=more, answer=piece)
        for piece, more in split(answer, RECORDS_BYTES)
    ]
