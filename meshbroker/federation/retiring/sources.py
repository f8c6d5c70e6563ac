"""Takes a virtual host's messages from wherever they wait, and gives them to its courier."""

from functools import partial

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.dispatch import Errand
from meshbroker.broker.queues.moving import RUNNING, Move
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.retiring.courier import Courier
from meshbroker.federation.retiring.labels import DELAYED, KEPT, READY, STORED
from meshbroker.federation.retiring.needs import is_handed_over


class Sources:
    def __init__(self, vhost: VirtualHost, courier: Courier) -> None:
        self.courier = courier
        self.barred: set[str] = set()  # the places whose next message may not go to the heir
        self._vhost = vhost
        courier.on_room = self.review

    def review(self) -> None:
        """There may be room, or new queues."""
        for queue in self._vhost.queues.values():
            errand = queue.dispatcher.errand
            if not is_handed_over(queue) or (isinstance(errand, Move) and errand.state == RUNNING):
                continue
            if not isinstance(errand, _Emptying) or errand.sources is not self:
                queue.dispatcher.errand = _Emptying(queue, self)
                queue.stop_lending(True)
            if queue.dead_letters is not None:
                queue.dead_letters.last_resort = partial(self._take_letter, queue)
            if queue.ready:
                queue.used()
                queue.wake()
        for delay in self._vhost.delays.values():
            delay.schedule.successor = partial(self._take_delayed, delay.exchange)
            delay.schedule.wake()

    def end(self) -> None:
        self.courier.on_room = lambda: None
        for queue in self._vhost.queues.values():
            if isinstance(queue.dispatcher.errand, _Emptying):
                queue.dispatcher.errand = None
            if queue.dead_letters is not None:
                queue.dead_letters.last_resort = None
            queue.stop_lending(False)
        for delay in self._vhost.delays.values():
            delay.schedule.successor = None
            delay.schedule.wake()

    def take(self, message: Message, lend_to: str, kind: int, name: str, at: float, flagged: bool) -> bool:
        message = message.restricted_to(combine(message.lend_to, lend_to))
        if self.courier.add(message, kind, name, at, flagged):
            return True
        self.barred.add(self._vhost.describe("exchange" if kind == DELAYED else "queue", name))
        return False

    def _take_letter(self, queue: Queue, letter: Message) -> bool:
        return self.take(letter, queue.lend_to, KEPT, queue.name, NEVER, letter.redelivered)

    def _take_delayed(self, exchange: Exchange, message: Message, due: float) -> bool:
        return self.courier.has_room and self.take(
            message, exchange.lend_to, DELAYED, exchange.name, due, message.redelivered
        )


class _Emptying(Errand):
    def __init__(self, queue: Queue, sources: Sources) -> None:
        self.sources = sources
        self._queue = queue

    def run(self) -> None:
        queue, lending = self._queue, self._queue.lending
        backlog = queue.backlog
        in_order = queue.options.group_by is not None or (lending is not None and lending.has_one_holder())
        if in_order and lending is not None and (lending.loans or lending.book.held_back):
            return  # or the heir would give another consumer what follows
        while backlog.ready and self.sources.courier.has_room:
            if backlog.withheld and not queue.dispatcher.sorts().aside.release_first():
                return
            entry = backlog.peek()
            message = None if entry is None else entry.message
            if entry is None or message is None or entry.expires_at < queue.context.clock.now:
                return  # the queue deals with what has expired
            flagged = entry.redelivered or message.redelivered
            message = message.with_notes(entry.notes) if entry.notes else message
            kind = STORED if queue.stored else READY
            if not self.sources.take(message, queue.lend_to, kind, queue.name, entry.expires_at, flagged):
                return
            backlog.take(entry)
            entry.page.remove(entry)
