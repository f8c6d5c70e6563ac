"""A want as the borrower keeps it: one audience's dealings with one link."""

import math
from collections import deque
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.message import GIVE_BACK
from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.protocol.loans import LoanTerms
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.pieces import add_piece
from meshbroker.wire.values import properties as props

if TYPE_CHECKING:
    from meshbroker.federation.borrow.audience import Audience
    from meshbroker.federation.borrow.link import Link

WINDOW_BYTES: Final = 16 << 20  # for one want's unhanded loans
ALL_WINDOWS_BYTES: Final = 64 << 20  # for all of a link's
GET_WAIT_S: Final = 2.0  # of silence
UNKNOWN_BACKLOG: Final = 1 << 40  # until the home has answered
_PATIENCE_S: Final = 1.0
MAX_MARGIN: Final = 50_000
_SLACK_S: Final = 0.02  # for the turns that both nodes take, on top of the network's round trip


class Window:
    """Estimates how many messages the consumers get through in two round trips.

    Two, so that a window which holds consumers back grows by itself until it no longer does.
    """

    def __init__(self) -> None:
        self._level = 0.0
        self._consumed = 0
        self._at = 0.0

    def restart(self, consumed: int) -> None:
        self._level = 0.0
        self._consumed = consumed

    def margin(self, consumed: int, now: float, round_trip_s: float, busy_links: int) -> int:
        """`consumed` is a running total. Each busy link takes turns of its own, and gets only a share."""
        cover_s = 2 * round_trip_s + _SLACK_S * max(busy_links, 1)
        self._level = self._level * math.exp((self._at - now) / cover_s) + (consumed - self._consumed)
        self._consumed = consumed
        self._at = now
        # One message alone shows no rate, so a slow worker borrows nothing ahead.
        return max(0, min(MAX_MARGIN, int(self._level - 0.5)))


class OutgoingWant:
    def __init__(self, audience: "Audience", link: "Link") -> None:
        self.audience = audience
        self.link = link
        self.priority: int = link.settings.priority
        self.open = False  # whether the home knows that the queue is wanted
        self.status = Status.UNANSWERED
        self.single_active = False  # as the home last said
        self.grouped = False  # likewise
        self.overtaking = (
            False  # a loan has gone back, and later ones of its group may be here or on their way
        )
        self.held: deque[Loan] = deque()
        self.held_bytes = 0
        self.arriving: Loan | None = None  # it follows those, and its body is on its way
        self.window = Window()
        self.served_at = 0.0  # when its last loan arrived
        self.consumers = 0  # as the home was last told
        self.received = 0
        self.received_bytes = 0
        # These are the source's own.
        self.rewinds = 0  # not yet answered
        self.terms: tuple[tuple[int, bytes, bool, bool, int, int], LoanTerms] | None = None  # the latest
        self.id = 0
        self.count_limit = 0
        self.byte_limit = 0
        self._clock = link.clock
        self._memory = link.context.memory
        self._backlog = 0
        self._awaited_ticket = 0
        self._has_credit = False
        self._waiting_since = 0.0
        self._silent = False  # it left credit unused, and has said nothing since

    @property
    def backlog(self) -> int:
        """What the home has for it, and has not brought here yet."""
        return self._backlog if self.arriving is None else max(self._backlog, 1)

    @property
    def believed_until(self) -> float:
        """A home that has a backlog and credit sends at once. One that does not has gone silent."""
        source = self.link.source
        since = self.heard_at if self.link.native else self._waiting_since  # others' counts go stale
        return since + _PATIENCE_S + (0.0 if source is None else 4 * source.round_trip_s)

    @property
    def heard_at(self) -> float:
        """While the link carries bulk, its next loan may be part of that or behind it."""
        endpoint = self.link.endpoint
        return max(self._waiting_since, 0.0 if endpoint is None else endpoint.busy_at)

    def may_release(self) -> bool:
        """A request waits until its way home is stored, and a sole consumer's loan for the home's word."""
        loan = self.held[0]
        route, source, journal = loan.reply_route, self.link.source, self.link.context.journal
        if route is not None and not journal.has_tried(route.ticket):
            if self._awaited_ticket != route.ticket:
                self._awaited_ticket = route.ticket
                journal.when_tried(route.ticket, self.audience.wake)
            return False
        return not loan.terms.sole or source is None or source.is_sure(self)

    def believed_backlog(self) -> int:
        waiting = self._has_credit or self._silent or self.status == Status.UNANSWERED
        return 0 if waiting and self._clock.now >= self.believed_until else self.backlog

    def want(self) -> None:
        source = self.link.source
        if source is not None and not self.open and (self.link.native or not self.audience.selector):
            self.open = True
            self._backlog = UNKNOWN_BACKLOG
            self.consumers = 0
            self.received = self.received_bytes = self.count_limit = self.byte_limit = self.rewinds = 0
            self.terms = None
            self._waiting_since = self._clock.now
            self.window.restart(self.audience.consumed())
            source.want(self)

    def unwant(self) -> None:
        source = self.link.source
        if source is not None and self.open:
            source.unwant(self)
            self.closed()

    def recount(self, consumers: int) -> None:
        source = self.link.source
        if consumers != self.consumers and source is not None and self.open:
            self.consumers = consumers
            source.recount(self)

    def offer(self, count: int) -> None:
        source = self.link.source
        if source is None or not self.open:
            return
        if self._has_credit and self._clock.now >= self.believed_until:
            self._silent = True
        if count > 0 and not self._has_credit and not self._silent:
            self._waiting_since = self._clock.now
        self._has_credit = count > 0
        room_bytes = max(WINDOW_BYTES - self.held_bytes, 0)
        if self.link.held_bytes >= self._memory.allowance(ALL_WINDOWS_BYTES):
            room_bytes = 0 if self.held else 1
        source.credit(self, max(count, 0), room_bytes)

    def release(self) -> Loan:
        loan = self.held.popleft()
        self._account(loan, -1)
        loan.grouped_by = self if self.grouped else None
        return loan

    # For the source

    def hold(self, loan: Loan) -> None:
        """Follow a batch of these with `audience.wake`."""
        self.held.append(loan)
        self.served_at = loan.arrived_at
        self.count(loan.size_bytes)
        self.link.borrowed += 1
        loan.upstream = self.link.name
        self._account(loan, 1)
        message = loan.message
        if message is not None and props.has(message.properties, props.REPLY_TO):
            route = loan.reply_route = self.link.replies.learn(message, self.link.name)
            if route is not None:
                self.audience.expects_reply(route)

    def add_piece(self, data: bytes) -> None:
        loan = self.arriving
        body = None if loan is None or loan.message is None else loan.message.body
        if loan is None or not isinstance(body, PagedBody):
            return  # it was given back
        add_piece(body, data)
        if not body.missing_bytes:
            self.arriving = None
            loan.arrived_at = self._clock.now
            self.hold(loan)
            self.audience.wake()

    def count(self, size_bytes: int) -> None:
        """A loan has arrived, whether or not it is held."""
        self.received += 1
        self.received_bytes += size_bytes
        self._waiting_since = self._clock.now
        self._silent = False

    def report(self, status: Status, backlog: int, single_active: bool, grouped: bool = False) -> None:
        if status != self.status and not self.audience.brief:
            self.link.log_status("queue", self.audience.queue_name, status, self.status)
        self.status = status
        self._backlog = backlog
        self._silent = False
        self._waiting_since = self._clock.now
        if single_active != self.single_active or grouped != self.grouped:
            self.single_active, self.grouped = single_active, grouped
            self.audience.sharing_changed()
        self.audience.review()

    def rewind(self) -> None:
        """All go home together, or the later ones would overtake."""
        self.overtaking = False
        while self.held:
            self.release().settle(GIVE_BACK)
        loan, self.arriving = self.arriving, None
        if loan is not None:
            self.count(loan.size_bytes)
            loan.settle(GIVE_BACK)
        source = self.link.source
        if source is not None and self.open:
            source.rewind(self)
        self.audience.review()

    def recalled(self) -> None:
        self.rewind()
        self.audience.recalled()

    def closed(self) -> None:
        self.open = self._has_credit = self._silent = False
        self._backlog = 0
        self.status = Status.UNANSWERED
        self.recalled()

    def _account(self, loan: Loan, sign: int) -> None:
        self.held_bytes += sign * loan.size_bytes
        self.link.held_bytes += sign * loan.size_bytes
        self._memory.held_bytes += sign * loan.memory_bytes
