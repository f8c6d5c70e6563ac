"""A federated queue's loans: how many to ask each link for, and which to hand out next."""

from collections import deque
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Chore, Timer
from meshbroker.broker.consumers import Consumer
from meshbroker.broker.dead_letters import DeadLetters
from meshbroker.broker.message import ACK, GIVE_BACK, REJECT, Entry, Message
from meshbroker.broker.queue import Queue, Supply
from meshbroker.federation.window import Window

if TYPE_CHECKING:
    from meshbroker.federation.borrower import Borrower
    from meshbroker.federation.link import Link

HOLD_S: Final = 5.0  # how long a loan waits for a consumer
WINDOW_BYTES: Final = 16 << 20  # for one queue's unhanded loans from one link
ALL_WINDOWS_BYTES: Final = 64 << 20  # for all of a link's
_DECAY_CHECK_S: Final = 0.25
_UNKNOWN: Final = 1 << 40  # a home's backlog until it has answered


class Loan(Entry):
    def __init__(self, message: Message, borrower: "Borrower", number: int, arrived_at: float) -> None:
        super().__init__(message)
        self.size_bytes = message.size_bytes
        self.arrived_at = arrived_at
        self.dead_letters: DeadLetters | None = None  # this node's, where the home has none
        self._borrower = borrower
        self._number = number

    @property
    def borrowed(self) -> bool:
        return True

    def settle(self, outcome: int) -> None:
        if outcome == REJECT and self.dead_letters is not None and self.message is not None:
            self.dead_letters.adopt(self.message, self._adopted)
        else:
            self._borrower.settle(self._number, outcome)

    def _adopted(self) -> None:
        self._borrower.settle(self._number, ACK)


class Subscription:
    """One queue's dealings with one link."""

    def __init__(self, borrowing: "Borrowing", link: "Link") -> None:
        self.borrowing = borrowing
        self.link = link
        self.priority: int = link.settings.priority
        self.id = 0  # while the home knows that the queue is wanted
        self.status = -1
        self.backlog = 0
        self.held: deque[Loan] = deque()
        self.held_bytes = 0
        self.window = Window()
        self._count = 0
        self._size_bytes = 0
        self._count_limit = 0
        self._byte_limit = 0

    def opened(self, subscription_id: int) -> None:
        self.id = subscription_id
        self.backlog = _UNKNOWN
        self._count = self._size_bytes = self._count_limit = self._byte_limit = 0
        self.window.restart(self.borrowing.queue.consumed)

    def closed(self) -> None:
        self.give_back()
        self.id = self.backlog = 0
        self.status = -1

    def hold(self, loan: Loan) -> None:
        self.held.append(loan)
        self._count += 1
        self._size_bytes += loan.size_bytes
        self._account(loan.size_bytes)

    def release(self) -> Loan:
        loan = self.held.popleft()
        self._account(-loan.size_bytes)
        return loan

    def give_back(self) -> None:
        while self.held:
            self.release().settle(GIVE_BACK)
        self.borrowing.review()

    def offer(self, borrower: "Borrower", count: int) -> None:
        """Set the credit. Small changes are not worth a frame."""
        room_bytes = WINDOW_BYTES - self.held_bytes
        if self.link.held_bytes >= ALL_WINDOWS_BYTES:
            room_bytes = 0 if self.held else 1
        if _differs(self._count_limit - self._count, count) or _differs(
            self._byte_limit - self._size_bytes, room_bytes
        ):
            self._count_limit = self._count + max(count, 0)
            self._byte_limit = self._size_bytes + max(room_bytes, 0)
            borrower.credit(self.id, self._count_limit, self._byte_limit)

    def _account(self, delta_bytes: int) -> None:
        self.held_bytes += delta_bytes
        self.link.held_bytes += delta_bytes


def _differs(current: int, wanted: int) -> bool:
    wanted = max(wanted, 0)
    return abs(max(current, 0) - wanted) > wanted // 8


class Borrowing(Supply):
    def __init__(self, queue: Queue, links: list["Link"]) -> None:
        self.queue = queue
        self._clock = queue.vhost.clock
        self._review = Chore(self._clock.last, self._balance)
        self._timer = Timer(self._clock, self.review)
        self.sole: Consumer | None = None  # as the homes were last told
        self.subscriptions = [Subscription(self, link) for link in links]  # by priority
        for subscription in self.subscriptions:
            subscription.link.subscriptions[subscription] = None

    def serve(self) -> None:
        queue = self.queue
        if queue.consumers.sole is not self.sole or (
            queue.lending is not None and queue.lending.excludes_locals()
        ):
            return
        while (subscription := self._best()) is not None:
            loan = subscription.held[0]
            if loan.expires_at < self._clock.now:
                subscription.release().settle(GIVE_BACK)  # only its home expires it
                continue
            consumer = queue.consumers.next()
            if consumer is not None and consumer.picky and loan.message is not None:
                consumer = queue.consumers.next_for(loan.message)
            if consumer is None:
                return
            queue.hand(subscription.release(), consumer)
            if loan.dead_letters is None:
                loan.message = None

    def _best(self) -> Subscription | None:
        best: Subscription | None = None
        for subscription in self.subscriptions:
            if not subscription.held:
                continue
            if best is None or (
                subscription.priority == best.priority
                and subscription.held[0].arrived_at < best.held[0].arrived_at
            ):
                best = subscription
        return best

    def review(self) -> None:
        self._review.schedule()

    def give_back(self) -> None:
        for subscription in self.subscriptions:
            subscription.give_back()

    def end(self) -> None:
        for subscription in self.subscriptions:
            del subscription.link.subscriptions[subscription]
            if subscription.link.borrower is not None and subscription.id:
                subscription.link.borrower.unwant(subscription)
        self.subscriptions = []
        self._timer.cancel()

    def _balance(self) -> None:
        wanted = len(self.queue.consumers.all) > 0
        # A new sole consumer subscribes anew, so that the home waits for what the old one holds.
        renew = self.queue.consumers.sole is not self.sole
        self.sole = self.queue.consumers.sole
        for subscription in self.subscriptions:
            borrower = subscription.link.borrower
            if borrower is not None:
                if subscription.id and (renew or not wanted):
                    borrower.unwant(subscription)
                if wanted and not subscription.id:
                    borrower.want(subscription)
            self._age(subscription)
        if wanted:
            self._share_credit()

    def _age(self, subscription: Subscription) -> None:
        held = subscription.held
        while held and held[0].arrived_at + HOLD_S <= self._clock.now:
            subscription.release().settle(GIVE_BACK)
        if held:
            self._timer.by(held[0].arrived_at + HOLD_S)

    def _share_credit(self) -> None:
        """Offer each link what is left after the queue's own messages and its better links."""
        free = 0
        excess = 0  # what consumers without a limit hold beyond their share
        for consumer in self.queue.consumers.active():
            appetite = consumer.appetite()
            free += max(appetite, 0)
            excess += max(-appetite, 0)
        now = self._clock.now
        for subscription in self.subscriptions:
            borrower = subscription.link.borrower
            if borrower is None:
                continue
            margin = subscription.window.margin(self.queue.consumed, now, borrower.round_trip_s)
            if margin:
                self._timer.by(now + _DECAY_CHECK_S)
            count = free + max(margin - excess, 0) - self.queue.backlog.count
            for other in self.subscriptions:
                if other.priority >= subscription.priority:
                    count -= len(other.held)
                if other.priority > subscription.priority:
                    count -= other.backlog
            subscription.offer(borrower, count)
