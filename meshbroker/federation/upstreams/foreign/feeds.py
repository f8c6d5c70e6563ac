"""Takes from one of another broker's queues, for one want."""

from collections.abc import Callable
from typing import Final

from meshbroker.amqp091.client.intake import Delivery, Intake
from meshbroker.broker.base.clock import Chore, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, INTERRUPT, Message
from meshbroker.broker.routing.exchange import Pending, Unavailable
from meshbroker.broker.routing.routers import has_travelled
from meshbroker.dialing.standoff import Sample, Standoff, taker_of
from meshbroker.federation.borrow.source import Loan, LoanSource
from meshbroker.federation.borrow.want import WINDOW_BYTES, OutgoingWant
from meshbroker.federation.exchanges.copy_publisher import CopyPublisher
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.loans import NO_TERMS
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.trail import Trail
from meshbroker.federation.upstreams.foreign.declaration import status_for
from meshbroker.federation.upstreams.foreign.loans import FeedSource, ForeignLoan, hold_s_of
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Code

_OVERRUN_BYTES: Final = 4 * WINDOW_BYTES  # a prefetch counts messages, which may turn out large


class Feed(Intake):
    def __init__(self, source: FeedSource, queue_name: str) -> None:
        context = source.link.context
        self._standoffs = source.link.dials.standoffs
        self._key = (source.link.vhost.name, taker_of(source.link.settings), queue_name)
        standoff = self._standoffs.get(self._key) or Standoff(context, self._key)
        super().__init__(source.channels, queue_name, f"federation-link-{context.name}", standoff)
        self.source = source
        self.want: OutgoingWant | None = None
        self._complaint = ""
        self._wake = Chore(self.clock.soon, self._wake_audience)

    def close(self) -> None:
        super().close()
        if self.standoff.reason or self.standoff.wary or self.standoff.wary_after_restart:
            self._standoffs[self._key] = self.standoff
        elif self._standoffs.get(self._key) is self.standoff:
            del self._standoffs[self._key]

    def counted(self, ready: int) -> None:
        if self.standoff.reason:
            self.complain(f"nothing is taken for now: {self.standoff.reason}")

    def arrived(self, message: Message, delivery: Delivery) -> None:
        want = self.want
        if want is None or want.held_bytes > _OVERRUN_BYTES:
            delivery.settle(GIVE_BACK)
        else:
            want.hold(self.source.loan_of(message, delivery))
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

    def _wake_audience(self) -> None:
        if self.want is not None:
            self.want.audience.wake()


class QueueFeed(Feed):
    """It outlasts its want until the loans are settled, and meanwhile may be given another."""

    def __init__(self, source: FeedSource, queue_name: str, ended: Callable[["QueueFeed"], None]) -> None:
        super().__init__(source, queue_name)
        self._ended = ended
        self._for_get = False  # then no consumer is started, whose end could delete an auto-delete queue
        self._asked = False
        self._late: tuple[Message, Delivery] | None = None  # the answer to a get that had given up
        self._late_timer = Timer(self.clock, self._pass_on_late)

    def serve(self, want: OutgoingWant) -> None:
        self.want = want
        priority = min(want.priority, want.audience.priority)
        # Below 0, or RabbitMQ would take the link for a local consumer and borrow on its behalf.
        self.arguments = {"x-priority": priority - protocol.PRIORITY_BIAS}
        self._for_get = want.audience.brief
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
        self.want = None
        self.withdraw()
        self._end_if_done()

    def counted(self, ready: int) -> None:
        super().counted(ready)
        self.source.round_trip_s = self.channels.round_trip_s
        if self.want is not None:
            self.want.report(Status.SERVING, 0 if self.standoff.reason else max(ready, 0), False)
        self._end_if_done()

    def arrived(self, message: Message, delivery: Delivery) -> None:
        if self.want is None and delivery.consumer_tag is None:
            self._late = (message, delivery)  # or each get would fetch it, and give it back
            self._late_timer.after(hold_s_of(delivery))
            return
        super().arrived(message, delivery)
        if self.want is not None and not self._for_get:
            self.look_soon()  # nothing else tells how many more are waiting

    def settle(self, delivery: Delivery, outcome: int) -> None:
        if outcome == INTERRUPT and delivery.returns:
            self._wait_for_dead_letters()
        super().settle(delivery, outcome)
        self._end_if_done()

    def interrupted(self, code: int, text: str) -> None:
        super().interrupted(code, text)
        want = self.want
        if want is not None:
            want.recalled()
            want.report(status_for(code), 0, False)
        self._end_if_done()

    def close(self) -> None:
        super().close()
        self._late = None
        self._late_timer.cancel()

    def _wait_for_dead_letters(self) -> None:
        """A reject that cannot be dead-lettered here goes back, and would come again at once."""
        queue = self.source.link.vhost.queues.get(self.queue_name)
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
        if self.want is None and not self.prefetch.unsettled and not self.getting:
            self.close()
            self._ended(self)


class CopyFeed(Feed):
    """Empties the buffer of one exchange."""

    def __init__(self, source: FeedSource, queue_name: str, exchange: str) -> None:
        super().__init__(source, queue_name)
        self.exchange = exchange
        self.empty_counts = 0  # in a row, with nothing unsettled
        self.caught_up = False  # whether all that could be taken from it has been
        self.fed_until = 0.0  # before then, that it is empty says nothing
        self._stuck: tuple[str, Sample] | None = None  # a copy that waits here, and is counted there

    def offer(self, count: int, room_bytes: int) -> None:
        if self.want is not None:
            self._note_stuck(self.want)
        super().offer(count, room_bytes)

    def counted(self, ready: int) -> None:
        if self.standoff.reason and any(self._would_fit(each.message) for each in self.standoff.samples):
            self.standoff.end()
            self.standoff.samples = []
        super().counted(ready)
        self.empty_counts = self.empty_counts + 1 if not ready and self.idle else 0
        self.set_caught_up(not ready and not self.prefetch.unsettled and self.clock.now >= self.fed_until)

    def set_caught_up(self, caught_up: bool) -> None:
        if caught_up != self.caught_up and self.want is not None:
            self.want.audience.review()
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
        want = self.want
        if want is not None:
            for _ in range(len(want.held)):
                loan = want.held[0]
                if isinstance(loan, ForeignLoan) and not loan.delivery.channel.open:
                    want.release().settle(GIVE_BACK)
                else:
                    want.held.rotate(-1)
            want.audience.review()

    def arrived(self, message: Message, delivery: Delivery) -> None:
        max_hops = self.source.link.export_hops
        if has_travelled(message, max_hops, self.source.link.context.name):
            delivery.settle(ACK)
            return
        crossed = message.headers().get("x-received-from") if max_hops > 1 else None
        trail = Trail("", 0, max_hops - 1 - (len(crossed) if isinstance(crossed, list) else 0))
        trail.exchanges = [self.exchange]
        trail.extra_keys = message.cc_keys()
        message.trail = trail.encode()
        super().arrived(message, delivery)

    def _note_stuck(self, want: OutgoingWant) -> None:
        """Only a buffer that has yet to be replaced by a classic queue counts deliveries."""
        obstacle = self.source.link.copies_obstacle
        loan = want.held[0] if obstacle and want.held else None
        self._stuck = None
        if isinstance(loan, ForeignLoan) and loan.message is not None:
            delivery = loan.delivery
            if delivery.intake is self and delivery.channel.open and delivery.returns:
                self._stuck = (obstacle, Sample(loan.message, delivery.routing_key, delivery.returns))
        self.foresee(*(self._stuck or ("", None)))

    def _would_fit(self, copy: Message) -> bool:
        try:
            publisher = CopyPublisher(self.source.link, self.source.exchanges)
            return not publisher.admit(Loan(copy, LoanSource(), 0, self.clock.now, NO_TERMS), True)
        except Pending as pending:
            self.standoff.ask(pending)
            return False
        except AmqpError as error:
            return not isinstance(error, Unavailable)  # any other gets it dropped, and holds up nothing
