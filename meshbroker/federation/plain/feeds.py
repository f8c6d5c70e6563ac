"""Deliveries from another kind of broker, turned into loans."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Chore
from meshbroker.broker.message import ACK, GIVE_BACK, Message
from meshbroker.broker.routers import has_travelled
from meshbroker.federation import methods as link
from meshbroker.federation.plain.intake import Intake, Receipt
from meshbroker.federation.subscription import WINDOW_BYTES, Subscription
from meshbroker.federation.trail import Trail
from meshbroker.wire.errors import Code

if TYPE_CHECKING:
    from meshbroker.federation.plain.upstream import PlainSource

log: Final = logging.getLogger("meshbroker")

_OVERRUN_BYTES: Final = 4 * WINDOW_BYTES  # a prefetch counts messages, which may turn out large


class Feed(Intake):
    def __init__(self, source: "PlainSource", queue_name: str) -> None:
        super().__init__(source.channels, queue_name, f"federation-link-{source.link.agent.broker.name}")
        self.source = source
        self.subscription: Subscription | None = None
        self._complaint = ""
        self._wake = Chore(self.clock.soon, self._wake_borrowing)

    def arrived(self, message: Message, receipt: Receipt) -> None:
        subscription = self.subscription
        if subscription is None or subscription.held_bytes > _OVERRUN_BYTES:
            receipt.settle(GIVE_BACK)
        else:
            subscription.hold(self.source.loan_of(message, receipt))
            self._wake.schedule()

    def passed_over(self, flaw: str) -> None:
        self.complain(f"a message stays there, as {flaw}")

    def interrupted(self, code: int, text: str) -> None:
        if code != Code.NOT_FOUND:
            self.complain(repr(text))

    def complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            self._complaint = complaint
            log.warning("queue %r at %s: %s", self.queue_name, self.source.link.name, complaint)

    def _wake_borrowing(self) -> None:
        if self.subscription is not None:
            self.subscription.borrowing.wake()


class QueueFeed(Feed):
    """It outlasts its subscription until the loans are settled, and meanwhile may be given another."""

    def __init__(self, source: "PlainSource", queue_name: str) -> None:
        super().__init__(source, queue_name)
        self._for_get = False  # then no consumer is started, whose end could delete an auto-delete queue
        self._asked = False

    def serve(self, subscription: Subscription) -> None:
        self.subscription = subscription
        priority = min(subscription.priority, subscription.borrowing.priority)
        # Below 0, or RabbitMQ would take the link for a local consumer and borrow on its behalf.
        self.arguments = {"x-priority": priority - link.PRIORITY_BIAS}
        self._for_get = subscription.borrowing.brief
        self._asked = False
        if not self._for_get:
            self.look()

    def offer(self, count: int, room_bytes: int) -> None:
        if not self._for_get:
            super().offer(count, room_bytes)
        elif count and not self._asked:
            self._asked = True
            self.get()

    def retire(self) -> None:
        self.subscription = None
        self.withdraw()
        self._end_if_done()

    def counted(self, ready: int) -> None:
        self.source.round_trip_s = self.channels.round_trip_s
        if self.subscription is not None:
            self.subscription.report(link.SERVING, ready, False)

    def arrived(self, message: Message, receipt: Receipt) -> None:
        super().arrived(message, receipt)
        if self.subscription is not None and not self._for_get:
            self.look_soon()  # nothing else tells how many more are waiting

    def settle(self, receipt: Receipt, outcome: int) -> None:
        super().settle(receipt, outcome)
        self._end_if_done()

    def interrupted(self, code: int, text: str) -> None:
        super().interrupted(code, text)
        subscription = self.subscription
        if subscription is not None:
            subscription.recalled()
            subscription.report(link.MISSING if code == Code.NOT_FOUND else link.NOT_LENT, 0, False)
        self._end_if_done()

    def _end_if_done(self) -> None:
        if self.subscription is None and not self.prefetch.unsettled:
            self.close()
            self.source.feed_ended(self)


class CopyFeed(Feed):
    """Empties the buffer of one exchange."""

    def __init__(self, source: "PlainSource", queue_name: str, exchange: str) -> None:
        super().__init__(source, queue_name)
        self._exchange = exchange

    def arrived(self, message: Message, receipt: Receipt) -> None:
        max_hops = self.source.link.export_hops
        if has_travelled(message, max_hops, self.source.link.agent.broker.name):
            receipt.settle(ACK)
            return
        crossed = message.headers().get("x-received-from") if max_hops > 1 else None
        trail = Trail("", 0, max_hops - 1 - (len(crossed) if isinstance(crossed, list) else 0))
        trail.exchanges = [self._exchange]
        trail.extra_keys = message.cc_keys()
        message.trail = trail.encode()
        super().arrived(message, receipt)
