"""A route within this node: a push whose other end is one of the node's own virtual hosts.

It has no socket and no login. The source is acked once the commit of the destination is done.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import Entry, Message, ttl_s_of, without_copy_keys
from meshbroker.broker.routing.exchange import REFUSED, UNROUTABLE, Pending
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.remotes import RouteSettings
from meshbroker.dialing.dials import Dialled, Dials, Ending
from meshbroker.dialing.remote import Remote
from meshbroker.dialing.writer import LOST, UNFIT, Author, Writer
from meshbroker.routes.push import Push
from meshbroker.wire.endpoint import Handler
from meshbroker.wire.values.errors import AmqpError, Code

_PLACING_STEPS: Final = 2


class Local(Push):
    def __init__(
        self, dials: Dials, vhost: VirtualHost, settings: RouteSettings, target: VirtualHost
    ) -> None:
        super().__init__(dials, vhost, settings)
        self.other = str(self.url)
        self._publisher = Publisher(target, whole=True, attended=True)

    def connect(self, patience_s: float) -> None:
        self.endpoint = Dialled([], self.url, self.context)  # which no socket serves
        self.endpoint.handler = _Switch(self)
        self.opened(_Here(self._publisher))

    def send(self, entry: Entry, message: Message) -> None:
        moved = message.copy()
        moved.address = self.address_for(message.routing_key)
        moved.properties = without_copy_keys(message.properties)
        moved.ttl_s = ttl_s_of(moved.properties)
        moved.redelivered = entry.redelivered or message.redelivered
        super().send(entry, moved)

    def _end_turn(self) -> None:
        self._blocked = self._publisher.blocked()
        super()._end_turn()


class _Switch(Handler):
    """What a pause or a stop closes."""

    def __init__(self, route: Local) -> None:
        self._route = route

    def close(self, error: AmqpError) -> None:
        self._route.ended(Ending(error.reason))


class _Here(Remote):
    def __init__(self, publisher: Publisher) -> None:
        super().__init__()
        self._publisher = publisher

    def writer(self, exchange: str, key: str | None, author: Author) -> Writer:
        return _Placer(self._publisher, exchange, key or "", author)


class _Parcel:
    def __init__(self, message: Message, done: Callable[[int, str], None]) -> None:
        self.message = message
        self.done = done


class _Placer(Writer):
    """It places from a timer, as the destination may lead back to the queue that is delivering."""

    def __init__(self, publisher: Publisher, exchange: str, key: str, author: Author) -> None:
        self._publisher = publisher
        self._exchange = exchange
        self._key = key
        self._author = author
        self._clock = publisher.vhost.context.clock
        self._unplaced: deque[_Parcel] = deque()
        self._placed: deque[_Parcel] = deque()
        self._bytes = 0
        self._refusal = ""  # by the one queue, which those that follow must not overtake
        self._routing = False  # whether the first waits for an exchange's answer
        self._opening = Timer(self._clock, self._open)
        self._placing = Timer(self._clock, self._place_all)
        self._opening.after(0)

    @property
    def unconfirmed(self) -> int:
        return len(self._unplaced) + len(self._placed)

    @property
    def unconfirmed_bytes(self) -> int:
        return self._bytes

    def publish(self, message: Message, key: str, done: Callable[[int, str], None]) -> None:
        self._unplaced.append(_Parcel(message, done))
        self._bytes += message.size_bytes
        self._placing.by(self._clock.now)

    def close(self) -> None:
        self._opening.cancel()
        self._placing.cancel()
        for parcels in (self._placed, self._unplaced):
            while parcels:
                self._answer(parcels.popleft(), LOST, "")

    def _open(self) -> None:
        try:
            if self._exchange:
                self._publisher.entrance(self._exchange)
            elif self._publisher.vhost.addressed(self._key) is None:
                raise AmqpError(Code.NOT_FOUND, "no such queue")
        except AmqpError as error:
            self._author.refused(error.code, error.reason)
        else:
            self._author.ready()

    def _place_all(self) -> None:
        before = len(self._placed)
        until = self._clock.share_ends_at()
        while self._unplaced and not self._routing and self._clock.steps < until:
            self._place_first()
        if not self._unplaced:
            self._refusal = ""
        elif not self._routing:
            self._placing.after(0)
        if len(self._placed) > before:
            committed = partial(self._committed, len(self._placed) - before)
            self._publisher.vhost.journal.when_committed(self._publisher.ticket, committed)

    def _place_first(self) -> None:
        self._clock.steps += _PLACING_STEPS
        try:
            result, reason = self._place(self._unplaced[0].message)
        except Pending as pending:
            self._routing = True
            pending.then(self._routed)
            return
        except AmqpError as error:
            result, reason = UNROUTABLE if error.code == Code.NOT_FOUND else UNFIT, error.reason
        parcel = self._unplaced.popleft()
        if result:
            self._answer(parcel, result, reason)
        else:
            self._placed.append(parcel)

    def _place(self, message: Message) -> tuple[int, str]:
        if self._refusal:
            return REFUSED, self._refusal
        publisher = self._publisher
        destinations = publisher.route(message.exchange, message.routing_key, message)
        publisher.insist(message, destinations)
        result = publisher.place(message, destinations)
        self._clock.run_soon()
        if result & REFUSED:
            self._refusal = "" if self._exchange else publisher.obstacle
            return REFUSED, publisher.obstacle
        return result & UNROUTABLE, ""

    def _routed(self) -> None:
        self._routing = False
        self._placing.after(0)

    def _committed(self, count: int) -> None:
        for _ in range(min(count, len(self._placed))):  # none are left once it is closed
            self._answer(self._placed.popleft(), 0, "")

    def _answer(self, parcel: _Parcel, result: int, reason: str) -> None:
        self._bytes -= parcel.message.size_bytes
        parcel.done(result, reason)
