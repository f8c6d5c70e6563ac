"""Taking messages from a queue: as a consumer, or one at a time."""

from collections.abc import Callable
from typing import Final

from meshbroker.auth.access import READ
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import GIVE_BACK, Entry
from meshbroker.broker.context import Context
from meshbroker.broker.queues.consumers import Consumer, LocalConsumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.operations.actor import Actor, require_usable
from meshbroker.wire.values.errors import AmqpError, Code

UNACKED_BYTES: Final = 200  # what stays of a delivery once its page has left memory
_BUDGET_PER_UNACKED_BYTES: Final = 1024
_TIGHT_CHECK_S: Final = 1.0


class UnackedBound:
    """On one channel's or session's deliveries. Nobody says when others have let go, so it looks again."""

    def __init__(self, context: Context, look_again: Callable[[], None]) -> None:
        self.timer = Timer(context.clock, look_again)
        self._context = context
        self._most: int = context.limits.memory_bytes // _BUDGET_PER_UNACKED_BYTES

    def has_room(self, count: int, named: bool) -> bool:
        """A worker that has `named` a prefetch may ack nothing until it has that many."""
        if count >= self._most:
            return False
        if named or count < self._context.memory.allowance(self._most):
            return True
        self.timer.by(self._context.clock.now + _TIGHT_CHECK_S)
        return False


def require_readable(actor: Actor, name: str) -> None:
    actor.access.require(READ, "queue", name)


def readable_queue(actor: Actor, name: str) -> Queue:
    require_readable(actor, name)
    return actor.queue(name)


def start_consumer(consumer: Consumer, connection: int) -> None:
    queue = consumer.queue
    what, sole = queue.vhost.describe("queue", queue.name), queue.consumers.sole
    require_usable(queue, connection)
    if consumer.sole and queue.options.single_active:
        raise AmqpError(Code.ACCESS_REFUSED, f"{what} has a single active consumer, so none is exclusive")
    taken = (sole is not None and sole.sole) or (consumer.sole and len(queue.consumers.all) > 0)
    if taken and isinstance(consumer, LocalConsumer):
        raise AmqpError(Code.ACCESS_REFUSED, f"{what} in exclusive use")
    queue.attach(consumer)


class Get:
    """Takes a queue's first message, or borrows one if it has none. The caller settles `entry`.

    It has its answer at once, unless it is `reading` or `borrowing`.
    """

    def __init__(
        self, getter: Consumer, again: Callable[[], None], answered: Callable[["Get"], None]
    ) -> None:
        queue = self.queue = getter.queue
        self._getter = getter
        self.entry: Entry | None = None
        self.reading = False  # the store must read something back, and then `again` is called
        self.borrowing = False  # `answered` is called within a bounded time
        self._answered: Callable[[Get], None] | None = None
        self._supply = queue.supply
        self._on_loan: Callable[[Entry | None], None] | None = None
        if self._take(queue.dispatcher.get(getter)):
            return
        if queue.dispatcher.has_for(getter):
            self.reading = True
            queue.dispatcher.when_readable(again)
        elif self._supply is not None:
            on_loan: Callable[[Entry | None], None] = self._borrowed  # one object, to be found again
            self._on_loan = on_loan
            self.borrowing = self._supply.borrow_one(getter, on_loan)
            self._answered = answered if self.borrowing else None

    def abandon(self) -> None:
        self._answered = None
        if self.borrowing and self._supply is not None and self._on_loan is not None:
            self._supply.forget_get(self._on_loan)

    def _take(self, entry: Entry | None) -> bool:
        self.entry = entry
        if entry is not None:
            self.queue.count_delivery(entry)
        return entry is not None

    def _borrowed(self, loan: Entry | None) -> None:
        self.borrowing = False
        answered = self._answered
        self._answered = None  # or its caller's messages would wait for the collector
        if answered is not None:
            self._take(loan or self.queue.dispatcher.get(self._getter))
            answered(self)
            self.entry = None  # nor may this one, whose large body would stay in the store till then
        elif loan is not None:
            loan.settle(GIVE_BACK)
