"""Deliveries from another kind of broker, turned into loans."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.amqp091.client.intake import Intake, Receipt
from meshbroker.broker.base.clock import Chore, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, INTERRUPT, Message
from meshbroker.broker.routing.exchange import Pending, Unavailable
from meshbroker.broker.routing.routers import has_travelled
from meshbroker.dialing.standoff import Sample, Standoff
from meshbroker.federation.borrow.source import HOLD_S, Loan, Source
from meshbroker.federation.borrow.want import WINDOW_BYTES, Subscription
from meshbroker.federation.exchanges.copy_publisher import CopyPublisher
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.trail import Trail
from meshbroker.federation.upstreams.foreign.ledger import taker_of
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.federation.upstreams.foreign.source import PlainSource

log: Final = logging.getLogger("meshbroker")

_OVERRUN_BYTES: Final = 4 * WINDOW_BYTES  # a prefetch counts messages, which may turn out large
_MOST_DOUBLINGS: Final = 8


def _hold_s(receipt: Receipt) -> float:
    """How long a message waits here for a consumer: the longer, the more of its deliveries are used up."""
    return HOLD_S * (1 << min(receipt.returns, _MOST_DOUBLINGS))


class PlainLoan(Loan):
    def __init__(self, message: Message, source: Source, number: int, receipt: Receipt) -> None:
        now = receipt.intake.clock.now
        super().__init__(message, source, number, now)
        self.receipt = receipt
        self.redelivered = receipt.redelivered
        self.expires_at = now + message.ttl_s
        self.hold_s = _hold_s(receipt)


class Feed(Intake):
    def __init__(self, source: "PlainSource", queue_name: str) -> None:
        agent = source.link.agent
        self._standoffs = agent.ledger.standoffs
        self._key = (source.link.site.vhost.name, taker_of(source.link.settings), queue_name)
        standoff = self._standoffs.get(self._key) or Standoff(agent.broker, self._key)
        super().__init__(source.channels, queue_name, f"federation-link-{agent.broker.name}", standoff)
        self.source = source
        self.subscription: Subscription | None = None
        self._complaint = ""
        self._wake = Chore(self.clock.soon, self._wake_borrowing)

    def close(self) -> None:
        super().close()
        if self.standoff.reason or self.standoff.wary or self.standoff.wary_after_restart:
            self._standoffs[self._key] = self.standoff
        elif self._standoffs.get(self._key) is self.standoff:
            del self._standoffs[self._key]

    def counted(self, ready: int) -> None:
        if self.standoff.reason:
            self.complain(f"nothing is taken for now: {self.standoff.reason}")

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
        self._late: tuple[Message, Receipt] | None = None  # the answer to a get that had given up
        self._late_timer = Timer(self.clock, self._pass_on_late)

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
        if count and self._late is not None:
            self._asked = True
            self._pass_on_late()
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
        super().counted(ready)
        self.source.round_trip_s = self.channels.round_trip_s
        if self.subscription is not None:
            self.subscription.report(link.SERVING, 0 if self.standoff.reason else ready, False)
        self._end_if_done()

    def arrived(self, message: Message, receipt: Receipt) -> None:
        if self.subscription is None and receipt.consumer_tag is None:
            self._late = (message, receipt)  # or each get would fetch it, and give it back
            self._late_timer.after(_hold_s(receipt))
            return
        super().arrived(message, receipt)
        if self.subscription is not None and not self._for_get:
            self.look_soon()  # nothing else tells how many more are waiting

    def settle(self, receipt: Receipt, outcome: int) -> None:
        if outcome == INTERRUPT and receipt.returns:
            self._wait_for_dead_letters()
        super().settle(receipt, outcome)
        self._end_if_done()

    def interrupted(self, code: int, text: str) -> None:
        super().interrupted(code, text)
        subscription = self.subscription
        if subscription is not None:
            subscription.recalled()
            subscription.report(link.MISSING if code == Code.NOT_FOUND else link.NOT_LENT, 0, False)
        self._end_if_done()

    def close(self) -> None:
        super().close()
        self._late = None
        self._late_timer.cancel()

    def _wait_for_dead_letters(self) -> None:
        """A reject that cannot be dead-lettered here goes back, and would come again at once."""
        queue = self.source.link.site.vhost.queues.get(self.queue_name)
        letters = None if queue is None else queue.dead_letters
        if letters is not None and not letters.can_adopt():
            self.standoff.begin("this node has no room for more dead letters", [], letters.can_adopt)
            self.look_soon()

    def _pass_on_late(self) -> None:
        late, self._late = self._late, None
        self._late_timer.cancel()
        if late is not None:
            super().arrived(late[0], late[1])

    def _end_if_done(self) -> None:
        if self.subscription is None and not self.prefetch.unsettled and not self.getting:
            self.close()
            self.source.feed_ended(self)


class CopyFeed(Feed):
    """Empties the buffer of one exchange."""

    def __init__(self, source: "PlainSource", queue_name: str, exchange: str) -> None:
        super().__init__(source, queue_name)
        self.exchange = exchange
        self.empty_counts = 0  # in a row, with nothing unsettled
        self.caught_up = False  # whether all that could be taken from it has been
        self.fed_until = 0.0  # before then, that it is empty says nothing
        self._stuck: tuple[str, Sample] | None = None  # a copy that waits here, and is counted there
        self._asking = False  # an exchange, about a sample

    def offer(self, count: int, room_bytes: int) -> None:
        if self.subscription is not None:
            self._note_stuck(self.subscription)
        super().offer(count, room_bytes)

    def counted(self, ready: int) -> None:
        if self.standoff.reason and any(self._would_fit(each.message) for each in self.standoff.samples):
            self.standoff.end()
            self.standoff.samples = []
        super().counted(ready)
        self.empty_counts = self.empty_counts + 1 if not ready and self.idle else 0
        self.set_caught_up(not ready and not self.prefetch.unsettled and self.clock.now >= self.fed_until)

    def set_caught_up(self, caught_up: bool) -> None:
        if caught_up != self.caught_up and self.subscription is not None:
            self.subscription.borrowing.review()
        self.caught_up = caught_up

    def close(self) -> None:
        stuck, self._stuck = self._stuck, None
        if stuck is not None:
            self.standoff.begin(stuck[0], [stuck[1]])
        self.standoff.wary = self.standoff.wary or self.prefetch.unsettled > 0
        self.empty_counts = 0
        self.caught_up = False
        super().close()

    def interrupted(self, code: int, text: str) -> None:
        """The copies that wait here will come again."""
        super().interrupted(code, text)
        subscription = self.subscription
        if subscription is not None:
            for _ in range(len(subscription.held)):
                loan = subscription.held[0]
                if isinstance(loan, PlainLoan) and not loan.receipt.channel.open:
                    subscription.release().settle(GIVE_BACK)
                else:
                    subscription.held.rotate(-1)
            subscription.borrowing.review()

    def arrived(self, message: Message, receipt: Receipt) -> None:
        max_hops = self.source.link.export_hops
        if has_travelled(message, max_hops, self.source.link.agent.broker.name):
            receipt.settle(ACK)
            return
        crossed = message.headers().get("x-received-from") if max_hops > 1 else None
        trail = Trail("", 0, max_hops - 1 - (len(crossed) if isinstance(crossed, list) else 0))
        trail.exchanges = [self.exchange]
        trail.extra_keys = message.cc_keys()
        message.trail = trail.encode()
        super().arrived(message, receipt)

    def _note_stuck(self, subscription: Subscription) -> None:
        """Only a buffer that has yet to be replaced by a classic queue counts deliveries."""
        copies = self.source.link.copies
        obstacle = "" if copies is None else copies.obstacle
        loan = subscription.held[0] if obstacle and subscription.held else None
        self._stuck = None
        if isinstance(loan, PlainLoan) and loan.message is not None:
            receipt = loan.receipt
            if receipt.intake is self and receipt.channel.open and receipt.returns:
                self._stuck = (obstacle, Sample(loan.message, receipt.routing_key, receipt.returns))
        self.foresee(*(self._stuck or ("", None)))

    def _would_fit(self, copy: Message) -> bool:
        try:
            return not CopyPublisher(self.source.link).admit(Loan(copy, Source(), 0, self.clock.now), True)
        except Pending as pending:
            if not self._asking:
                self._asking = True
                pending.then(self._answered)
            return False
        except AmqpError as error:
            return not isinstance(error, Unavailable)  # any other gets it dropped, and holds up nothing

    def _answered(self) -> None:
        self._asking = False
