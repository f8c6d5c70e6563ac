"""Taking messages from a queue: as a consumer, or one at a time."""

from collections.abc import Callable

from meshbroker.auth.access import READ
from meshbroker.broker.base.message import GIVE_BACK, Entry
from meshbroker.broker.base.selector.expressions import Selector
from meshbroker.broker.base.selector.parsing import parse_selector
from meshbroker.broker.queues.consumers import Consumer, LocalConsumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.operations.actor import Actor, require_usable
from meshbroker.wire.values.errors import AmqpError, Code


def readable_queue(actor: Actor, name: str) -> Queue:
    actor.access.require(READ, "queue", name)
    return actor.queue(name)


def selector_of(text: str) -> Selector | None:
    """As in JMS, an empty one is none."""
    return parse_selector(text) if text.strip() else None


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
        self._on_loan: Callable[[Entry | None], None] = self._borrowed  # one object, to be found again
        if self._take(queue.dispatcher.get(getter)):
            return
        if queue.dispatcher.has_for(getter):
            self.reading = True
            queue.dispatcher.when_readable(again)
        elif self._supply is not None:
            self.borrowing = self._supply.borrow_one(getter, self._on_loan)
            self._answered = answered if self.borrowing else None

    def abandon(self) -> None:
        self._answered = None
        if self.borrowing and self._supply is not None:
            self._supply.forget_get(self._on_loan)

    def _take(self, entry: Entry | None) -> bool:
        self.entry = entry
        self.queue.delivered += entry is not None
        return entry is not None

    def _borrowed(self, loan: Entry | None) -> None:
        self.borrowing = False
        answered = self._answered
        self._answered = None  # or its caller's messages would wait for the collector
        if answered is not None:
            self._take(loan or self.queue.dispatcher.get(self._getter))
            answered(self)
        elif loan is not None:
            loan.settle(GIVE_BACK)
