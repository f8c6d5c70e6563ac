"""A queue: a backlog, those who take from it, and what it borrows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.backlog import Backlog
from meshbroker.broker.clock import Chore, Timer
from meshbroker.broker.consumers import Consumer, LocalConsumers
from meshbroker.broker.lending import Lending
from meshbroker.broker.message import GIVE_BACK, REQUEUE, Entry, Message
from meshbroker.broker.page import Stored
from meshbroker.wire.tables import Table

if TYPE_CHECKING:
    from meshbroker.broker.exchange import Binding
    from meshbroker.broker.vhost import VirtualHost

_STEPS_PER_TURN: Final = 5000  # past this a queue lets the rest of the node have a turn


class Supply:
    """The messages that a queue borrows."""

    def peek(self) -> Entry | None:
        raise NotImplementedError

    def take(self, entry: Entry) -> None:
        raise NotImplementedError

    def review(self) -> None:
        """The queue's consumers, their credit or its backlog may have changed."""
        raise NotImplementedError

    def give_back(self) -> None:
        """Send home every loan that no consumer was handed."""
        raise NotImplementedError


class QueueSpec:
    """What a queue was declared as."""

    def __init__(self, name: str, durable: bool, auto_delete: bool, owner: int, arguments: Table) -> None:
        self.name = name
        self.durable = durable
        self.auto_delete = auto_delete
        self.owner = owner  # the connection that has it exclusively, or 0
        self.arguments = arguments


class Queue:
    def __init__(self, vhost: "VirtualHost", queue_id: int, spec: QueueSpec) -> None:
        self.vhost = vhost
        self.id = queue_id
        self.spec = spec
        self.name = spec.name
        self.stored = spec.durable and not spec.owner
        self.deleted = False
        self.bindings: dict[Binding, None] = {}
        self.backlog = Backlog(self, vhost.journal)
        self.consumers = LocalConsumers()
        self.lending: Lending | None = None
        self.supply: Supply | None = None
        self.consumed = 0  # by local consumers, wherever the messages live
        self._getters: list[Callable[[], None]] = []
        self._dispatch = Chore(vhost.clock.soon, self._run)
        self._go_on = Timer(vhost.clock, self.wake)

    @property
    def federated(self) -> bool | None:
        """What was said about federating it. None leaves that to the upstreams' patterns."""
        if self.spec.owner or self.name.startswith("amq."):
            return False
        said = self.vhost.federated_by_config.get(self.name, self.spec.arguments.get("x-federated"))
        return said if isinstance(said, bool) else None

    def wake(self) -> None:
        self._dispatch.schedule()

    def publish(self, message: Message) -> bool:
        """Returns whether the publisher's confirm must wait for a commit."""
        durable = self.stored and message.persistent
        self.backlog.append(message, durable)
        self._dispatch.schedule()
        return durable

    def get(self) -> Entry | None:
        """Take the first message. None with a backlog means: try again after `when_readable`."""
        entry = self.backlog.peek()
        if entry is not None:
            self.backlog.take(entry)
            self.wake()
        return entry

    def when_readable(self, callback: Callable[[], None]) -> None:
        self._getters.append(callback)

    def settle(self, entry: Stored, outcome: int) -> None:
        if outcome == REQUEUE:
            entry.redelivered = True
            entry.returns += 1
            entry.page.note_return(entry)
        if outcome in (REQUEUE, GIVE_BACK):
            self.backlog.put_back(entry)
            self.wake()
        else:
            entry.page.remove(entry)

    def purge(self) -> int:
        count = self.backlog.count
        self.backlog.purge()
        self._undo_loans()
        self.wake()
        return count

    def destroy(self) -> None:
        self.deleted = True
        self._undo_loans()
        self.backlog.destroy()
        links = [] if self.lending is None else self.lending.links
        for consumer in [*self.consumers.all, *links]:
            self.detach(consumer)
            consumer.cancelled()
        self.wake()

    def attach(self, consumer: Consumer) -> None:
        consumer.attached = True
        if consumer.is_link:
            if self.lending is None:
                self.lending = Lending(self, self.vhost.clock)
            self.lending.add(consumer)
        else:
            if self.lending is not None and not self.consumers.all:
                self.lending.recall()
            self.consumers.add(consumer)
        self.wake()

    def detach(self, consumer: Consumer) -> None:
        consumer.attached = False
        if self.lending is not None and consumer.is_link:
            self.lending.remove(consumer)
        else:
            self.consumers.remove(consumer)
            if self.spec.auto_delete and not self.consumers.all and not self.vhost.stopping:
                self.vhost.delete_queue(self)
        self.wake()

    def credit(self, consumer: Consumer) -> None:
        """The consumer may be able to take more."""
        if consumer.attached:
            if not consumer.is_link:
                self.consumers.line_up(consumer)
            self._dispatch.schedule()

    def _undo_loans(self) -> None:
        if self.lending is not None:
            self.lending.recall()
        if self.supply is not None:
            self.supply.give_back()

    def _run(self) -> None:
        if self._getters:
            getters, self._getters = self._getters, []
            for getter in getters:
                getter()
        if self.vhost.stopping:
            return
        steps = _STEPS_PER_TURN
        while steps and self.backlog.count and self._serve_own():
            steps -= 1
        if not steps:
            self._go_on.after(0)
        supply = self.supply
        if supply is not None:
            if not self.backlog.count:
                self._serve_borrowed(supply)
            supply.review()
        if self.lending is not None:
            self.lending.report.schedule()

    def _serve_own(self) -> bool:
        consumer = self.consumers.next()
        lending = self.lending
        if consumer is None and lending is not None:
            consumer = lending.next()
        if consumer is None:
            return False
        entry = self.backlog.peek()
        if entry is None:
            return False
        self.backlog.take(entry)
        self._hand(entry, consumer)
        return True

    def _serve_borrowed(self, supply: Supply) -> None:
        while (entry := supply.peek()) is not None and (consumer := self.consumers.next()) is not None:
            supply.take(entry)
            self._hand(entry, consumer)

    def _hand(self, entry: Entry, consumer: Consumer) -> None:
        if self.lending is not None and consumer.is_link:
            self.lending.served(consumer)
        else:
            self.consumers.served(consumer)
        message = entry.message
        assert message is not None
        consumer.deliver(entry, message)
