"""A route that consumes from a queue here, and acks once the other broker has confirmed.

What that broker returns or refuses is set aside, so that the messages behind it get their turn. Then it
goes back to its place in the queue, and the route rests before it tries again.

A loan from a broker that counts its returns does not go back. It is sent again from here, before any other.
"""

from collections import deque
from functools import partial
from typing import Final

from meshbroker.broker.base.clock import Chore, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, INTERRUPT, Entry, Message
from meshbroker.broker.queues.consumers import LocalConsumer
from meshbroker.broker.queues.looking import ready_by_restriction
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import UNROUTABLE
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.remotes import RouteSettings
from meshbroker.dialing.dials import RETRY_S, Dials, Ending
from meshbroker.dialing.remote import Remote
from meshbroker.dialing.writer import LOST, UNFIT, Author, Writer
from meshbroker.federation.upstreams.foreign.loans import ForeignLoan
from meshbroker.operations.consuming import start_consumer
from meshbroker.routes.route import Route
from meshbroker.wire.values.errors import AmqpError, Code

_MOST_UNCONFIRMED: Final = 4096
_MOST_UNCONFIRMED_BYTES: Final = 16 << 20
_MOST_SET_ASIDE: Final = 10_000
_MOST_SET_ASIDE_BYTES: Final = 64 << 20
_FORGET_S: Final = 3 * RETRY_S  # a refusal that has not recurred by then is over


class Push(Route):
    def __init__(self, dials: Dials, vhost: VirtualHost, settings: RouteSettings) -> None:
        super().__init__(dials, vhost, settings)
        self._taker: Taker | None = None
        self._remote: Remote | None = None
        self._writer: Writer | None = None
        self._ready = False  # whether the destination was found by the present writer
        # It starts at 1 and grows with each answer, so that a message which ends the writer is soon
        # sent alone, and known.
        self._window = 1
        self._lost: list[Entry] = []
        self._set_aside: list[Entry] = []
        self._set_aside_bytes = 0
        self._counted: dict[Entry, Message] = {}  # such loans, in order, until they are confirmed
        self._again: deque[Entry] = deque()  # those of them that are to be sent again
        self._halted = False  # until what is set aside is back
        self._resting = False
        self._moved_before = 0  # when the first was set aside
        self._set_aside_at = 0.0
        self._answered_at = 0.0
        # Obstacles.
        self._here = ""
        self._there = ""
        self._blocked = ""
        self._hitch = ""
        self._review = Chore(self.clock.last, self._end_turn)
        self._attach_timer = Timer(self.clock, self._attach)
        self._open_timer = Timer(self.clock, self._open_writer)
        self._rest = Timer(self.clock, self._rested)
        self._forget = Timer(self.clock, self._forget_hitch)
        self._recheck = Timer(self.clock, self._review.schedule)  # nothing says when a policy changes
        self._attach_timer.after(0)

    @property
    def in_doubt(self) -> int:
        return 0 if self._writer is None else self._writer.unconfirmed

    def stop(self) -> None:
        if self.endpoint is None:
            self._detach()
        super().stop()

    def _detach(self) -> None:
        self._attach_timer.cancel()
        while self._again:
            self._again.popleft().settle(INTERRUPT)
        if self._taker is not None and self._taker.attached:
            self._taker.queue.detach(self._taker)

    # The queue here

    def credit(self) -> int:
        return 0 if self._again else self._room()

    def _room(self) -> int:
        writer = self._writer
        endpoint = self.endpoint
        if writer is None or endpoint is None or not self._ready:
            return 0
        if self._resting or self._halted or self._blocked or self.finishing or endpoint.outbox.full:
            return 0
        if writer.unconfirmed_bytes >= _MOST_UNCONFIRMED_BYTES:
            return 0
        return writer.room(max(self._window - writer.unconfirmed, 0))

    def send(self, entry: Entry, message: Message) -> None:
        assert self._writer is not None
        if isinstance(entry, ForeignLoan) and entry.delivery.returns:
            self._counted[entry] = message
        key = message.routing_key if self.key is None else self.key
        self._writer.publish(message, key, partial(self._answered, entry, key))

    def queue_deleted(self) -> None:
        self._taker = None
        self._attach_timer.after(0)

    def _attach(self) -> None:
        """It stays attached through outages, as an auto-delete queue would go with its consumer."""
        queue = self.vhost.queues.get(self.queue_name)
        if queue is None:
            self._here = f"this node has no queue {self.queue_name!r}"
        else:
            taker = Taker(self, queue)
            try:
                start_consumer(taker, 0)
                self._taker, self._here = taker, ""
            except AmqpError:
                self._here = f"queue {self.queue_name!r} is in exclusive use"
        if self._here:
            self._attach_timer.after(RETRY_S)
        self._review.schedule()

    # The other broker

    def opened(self, remote: Remote) -> None:
        self._remote = remote
        remote.on_blocked = self._on_blocked
        self.mark_up()
        self._open_writer()

    def _on_blocked(self, reason: str) -> None:
        self._blocked = reason
        self._review.schedule()

    def disconnected(self, ending: Ending) -> None:
        self._remote = None
        self._open_timer.cancel()
        self._blocked = ""
        if self._writer is not None:
            self._writer.close()
        self._writer_ended()
        self._give_back()
        if self.stopped:
            self._detach()

    def _open_writer(self) -> None:
        assert self._remote is not None
        self._writer = self._remote.writer(self.exchange_name, self.key, _Author(self))

    def ready(self) -> None:
        self._ready = True
        self._there = ""
        self._review.schedule()

    def refused(self, code: int, text: str) -> None:
        if not self._ready:
            self._there = self.refusal_there(self.destination, code, text)
        elif len(self._lost) == 1:
            self._put_aside(self._lost.pop(), self.refusal_there("a message", code, text), False)
            if code != Code.PRECONDITION_FAILED:  # the fault is not that message's own
                self._halted = True
                self._hitch = self.refusal_there(self.destination, code, text)
        self._open_timer.after(0 if self._ready else RETRY_S)
        self._writer_ended()

    def _writer_ended(self) -> None:
        self._writer = None
        self._ready = False
        self._window = 1
        lost, self._lost = self._lost, []
        self._let_go(lost, INTERRUPT)
        self._review.schedule()

    def _answered(self, entry: Entry, key: str, result: int, reason: str) -> None:
        self._window = min(self._window + 1, _MOST_UNCONFIRMED)
        self._answered_at = self.clock.now
        if not result:
            self._counted.pop(entry, None)
            entry.settle(ACK)
            self.moved += 1
            if self._taker is not None:
                self._taker.queue.consumed += self._taker.watcher is None
                self._taker.consumed += 1
        elif result == LOST:
            self._lost.append(entry)
        elif result == UNFIT:
            self._put_aside(entry, self.refusal_there("a message", Code.PRECONDITION_FAILED, reason), False)
        elif result != UNROUTABLE:
            why = f": {reason!r}" if reason else ""
            self._put_aside(entry, f"{self.destination} at {self.other} refuses a message{why}", True)
        elif self.exchange_name:
            self._put_aside(entry, f"{self.destination} there routes the key {key!r} to no queue", True)
        else:
            self._put_aside(entry, self.refusal_there(self.destination, Code.NOT_FOUND, ""), True)
        self._review.schedule()

    # What could not be moved

    def _put_aside(self, entry: Entry, hitch: str, by_destination: bool) -> None:
        if not self._set_aside:
            self._hitch = hitch
            self._moved_before = self.moved
            self._set_aside_at = self.clock.now
        self._set_aside.append(entry)
        self._set_aside_bytes += entry.body_bytes
        full = len(self._set_aside) >= _MOST_SET_ASIDE or self._set_aside_bytes >= _MOST_SET_ASIDE_BYTES
        # The rest would meet the same queue, and must not overtake.
        if full or entry in self._counted or (by_destination and not self.exchange_name):
            self._halted = True

    def _end_turn(self) -> None:
        self.review_finishing()
        if self._set_aside:
            idle = self._writer is None or not self._writer.unconfirmed
            overdue = self.clock.now >= self._set_aside_at + RETRY_S
            if idle and (self._halted or self._there or not self._expects_more()):
                self._give_back()
                self._resting = True
                self._window = 1
                self._rest.after(RETRY_S)
            elif overdue and not self._halted and self.moved > self._moved_before:
                self._give_back()
            else:
                self._rest.by(self.clock.now + RETRY_S)
        while self._again and self._room():
            entry = self._again.popleft()
            self.send(entry, self._counted[entry])
        if self._taker is not None:
            self._taker.queue.credit(self._taker)
        if self.up:
            self._recheck.by(self.clock.now + RETRY_S)
        self.report(self._here or self._restricted() or self._there or self._blocked or self._hitch)

    def _restricted(self) -> str:
        queue = None if self._taker is None else self._taker.queue
        if queue is not None and queue.lend_to:
            return f"a policy sets lend_to for queue {self.queue_name!r}, and a route takes no such message"
        if (
            queue is not None
            and queue.backlog.withheld
            and not queue.consumers.clients
            and any(ready_by_restriction(queue))
        ):
            return (
                f"queue {self.queue_name!r} holds messages that a lend_to restricts, and a route takes none"
            )
        return ""

    def _expects_more(self) -> bool:
        if self._taker is None:
            return False
        queue = self._taker.queue
        may_borrow = queue.supply is not None and self.clock.now < self._answered_at + RETRY_S
        return queue.backlog.count > 0 or may_borrow

    def _give_back(self) -> None:
        entries, self._set_aside = self._set_aside, []
        self._set_aside_bytes = 0
        self._halted = False
        self._let_go(entries, GIVE_BACK)
        self._forget.after(_FORGET_S)

    def _let_go(self, entries: list[Entry], outcome: int) -> None:
        again = set(self._again)
        for entry in entries:
            if entry in self._counted:
                again.add(entry)
            else:
                entry.settle(outcome)
        self._again = deque([entry for entry in self._counted if entry in again])

    def _rested(self) -> None:
        self._resting = False
        self._review.schedule()

    def _forget_hitch(self) -> None:
        if not self._set_aside and not self._again:
            self._hitch = ""
            self._review.schedule()


class _Author(Author):
    def __init__(self, route: Push) -> None:
        self._route = route

    def ready(self) -> None:
        self._route.ready()

    def refused(self, code: int, text: str) -> None:
        self._route.refused(code, text)


class Taker(LocalConsumer):
    def __init__(self, route: Push, queue: Queue) -> None:
        super().__init__(queue, 0)
        self.reaches = [""]  # nothing vouches for the other broker's name
        self._route = route

    def has_credit(self) -> bool:
        return self._route.credit() > 0

    def appetite(self) -> int:
        return self._route.credit()

    def deliver(self, entry: Entry, message: Message) -> None:
        self._route.send(entry, message)

    def cancelled(self) -> None:
        self._route.queue_deleted()
