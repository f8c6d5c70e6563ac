"""The borrower's end of a link's connection: wants and credit go out, loans come in."""

import logging
from collections import deque
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Chore
from meshbroker.broker.message import GIVE_BACK
from meshbroker.broker.records import RecordReader
from meshbroker.federation import methods as link
from meshbroker.federation.borrowing import Loan, Subscription
from meshbroker.federation.settlements import Settlements
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.methods import Method
from meshbroker.wire.outbox import Outbox

if TYPE_CHECKING:
    from meshbroker.federation.link import Link

log: Final = logging.getLogger("meshbroker")

_PING_EVERY_S: Final = 1.0
_ROUND_TRIP_SAMPLES: Final = 8
_MAX_BATCH_BYTES: Final = 513 << 20  # the largest message that any node can be set to accept, and some


class Borrower:
    def __init__(self, owner: "Link", outbox: Outbox) -> None:
        self.round_trip_s = 0.0
        self._link = owner
        self._outbox = outbox
        self.clock = owner.clock
        self._ended = False
        self._subscriptions: dict[int, Subscription] = {}
        self._last_subscription = 0
        self._last_loan = 0
        self._settlements = Settlements()
        self._at_end_of_turn = Chore(self.clock.last, self._flush)
        self._partial = bytearray()
        self._pinged_at = self.clock.now
        self._awaiting_pong = True  # the attach is the first ping
        self._round_trips: deque[float] = deque(maxlen=_ROUND_TRIP_SAMPLES)
        outbox.method(0, link.Attach(node=owner.node_name))

    def handle(self, method: Method) -> None:
        if isinstance(method, link.Lend):
            self._on_lend(method)
        elif isinstance(method, link.Status | link.Recall):
            subscription = self._subscriptions.get(method.subscription)
            if subscription is None:
                return  # it crossed our unwant
            if isinstance(method, link.Status):
                self._on_status(subscription, method)
            else:
                subscription.give_back()
        elif isinstance(method, link.Pong | link.AttachOk):
            self._awaiting_pong = False
            self._round_trips.append(self.clock.now - self._pinged_at)
            # The least, or loans that queue on the wire would lengthen it and so ask for more loans.
            self.round_trip_s = min(self._round_trips)
            if isinstance(method, link.AttachOk):
                self._link.attached(self)
        else:
            raise AmqpError(Code.COMMAND_INVALID, f"unexpected {method.NAME}")

    def want(self, subscription: Subscription) -> None:
        self._last_subscription += 1
        self._subscriptions[self._last_subscription] = subscription
        subscription.opened(self._last_subscription)
        want = link.Want(
            subscription=subscription.id,
            queue=subscription.borrowing.queue.name,
            biased_priority=subscription.priority + link.PRIORITY_BIAS,
            overflow=self._link.settings.overflow,
            sole=subscription.borrowing.sole is not None,
        )
        self._outbox.method(0, want)

    def unwant(self, subscription: Subscription) -> None:
        del self._subscriptions[subscription.id]
        self._outbox.method(0, link.Unwant(subscription=subscription.id))
        subscription.closed()

    def credit(self, subscription_id: int, count_limit: int, byte_limit: int) -> None:
        self._flush()  # what was given back must be in its place before the home lends more
        credit = link.Credit(subscription=subscription_id, count_limit=count_limit, byte_limit=byte_limit)
        self._outbox.method(0, credit)

    def settle(self, loan: int, outcome: int) -> None:
        if not self._ended:
            self._settlements.add(loan, outcome)
            self._at_end_of_turn.schedule()

    def end(self, goodbye: bool) -> None:
        """With a goodbye, the home can take back unflagged all that no consumer was handed."""
        if self._ended:
            return
        for subscription in self._subscriptions.values():
            subscription.closed()
        self._subscriptions = {}
        if goodbye:
            self._flush()
            self._outbox.method(0, link.Detach(last_loan=self._last_loan))
        self._ended = True

    def _flush(self) -> None:
        if not self._ended:
            for runs in self._settlements.take():
                self._outbox.method(0, link.Settle(runs=runs))

    def _on_status(self, subscription: Subscription, status: link.Status) -> None:
        name = subscription.borrowing.queue.name
        if status.status != subscription.status:
            if status.status == link.MISSING:
                log.info("waiting for queue %r to be declared at %s", name, self._link.name)
            elif status.status == link.NOT_LENT:
                log.warning("%s does not lend queue %r", self._link.name, name)
            elif subscription.status >= 0:
                log.info("%s now has queue %r", self._link.name, name)
        subscription.status = status.status
        subscription.backlog = status.backlog
        subscription.borrowing.review()

    def _on_lend(self, lend: link.Lend) -> None:
        records: bytes = lend.records
        if lend.more or len(self._partial):
            self._partial += records
            if len(self._partial) > _MAX_BATCH_BYTES:
                raise AmqpError(Code.RESOURCE_ERROR, "a batch of loans has no end")
            if lend.more:
                return
            records = bytes(self._partial)
            self._partial = bytearray()
        subscription = self._subscriptions.get(lend.subscription)
        now = self.clock.now
        reader = RecordReader(records, now)
        while (message := reader.read()) is not None:
            self._last_loan += 1
            if subscription is None:
                self.settle(self._last_loan, GIVE_BACK)
                continue
            message.publisher = 0
            loan = Loan(message, self, self._last_loan, now)
            loan.redelivered = reader.redelivered
            loan.returns = reader.number
            loan.expires_at = reader.expires_at
            if not lend.dead_letters:
                loan.dead_letters = subscription.borrowing.queue.dead_letters
            subscription.hold(loan)
        if subscription is not None:
            subscription.borrowing.queue.wake()
        if not self._awaiting_pong and now >= self._pinged_at + _PING_EVERY_S:
            self._awaiting_pong = True
            self._pinged_at = now
            self._outbox.method(0, link.Ping())
