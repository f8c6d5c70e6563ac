"""This node's bindings on one exchange of another kind of broker, and the buffer that they lead to.

AMQP cannot list bindings, so those from an earlier run can only go with their destination. They lead to
a fanout in front of the buffer, which is deleted and made anew while a spare one stands in.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Final

from meshbroker.amqp091.client.channel import Channel, Listener, round_trip
from meshbroker.broker.base.clock import Timer
from meshbroker.dialing.dials import RETRY_S
from meshbroker.federation.borrow.want import OutgoingWant
from meshbroker.federation.protocol.interests import Interest
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.upstreams.foreign.declaration import Declaration, declare_fanout, status_for
from meshbroker.federation.upstreams.foreign.detour import Detour
from meshbroker.federation.upstreams.foreign.feeds import CopyFeed
from meshbroker.federation.upstreams.foreign.ledger import BEGUN, NO_DETOUR, SWITCHED
from meshbroker.federation.upstreams.foreign.loans import FeedSource
from meshbroker.log import log
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import Code
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table, fingerprint

_SPARE: Final = " (spare)"
_NAME_BYTES: Final = 240
# Nothing says when an exchange is deleted, which takes the bindings along. So they are sent again.
_REFRESH_S: Final = 5.0
_REFRESH_PER_BINDING_S: Final = 0.05


def _buffer_name(exchange: str, node: str, vhost: str) -> str:
    name = f"meshbroker: {exchange} -> {node}" + ("" if vhost == "/" else f" for {vhost}")
    raw = to_bytes(name)
    if len(raw) <= _NAME_BYTES:
        return name
    return f"{raw[: _NAME_BYTES - 17].decode(errors='ignore')} {hashlib.sha256(raw).hexdigest()[:16]}"


class Mirror(Listener):
    def __init__(self, source: FeedSource, exchange: str, ended: Callable[["Mirror"], None]) -> None:
        link = source.link
        self._ended = ended
        self.exchange = exchange
        self._source = source
        self._link = link
        self._name = _buffer_name(exchange, link.context.name, link.vhost.name)
        self._buffer = Declaration(self._name, link.context.limits.buffer_bytes)
        self._feed = CopyFeed(source, self._name, exchange)
        self._detour: Detour | None = None
        self._stage = NO_DETOUR
        self._wanted: dict[bytes, dict[bytes, Interest]] = {}  # by binding, which interests may share
        self._bound: dict[bytes, Interest] = {}
        self._channel: Channel | None = None
        self._built = False  # whether `_bound` is all that leads to the buffer
        self._declaring: Declaration | None = None  # if that is the request that is due an answer
        self._storing = False  # nothing is sent until the detour's stage is in the store
        self._may_look = True  # for the exchange, so that no buffer is made while that is missing
        self._closed = False
        self._complaint = ""
        self._rounds = 0  # not yet answered
        self._waiters: list[Callable[[], None]] = []
        self._timer = Timer(link.clock, self._refresh)
        self._set_detour(source.ledger.detour(link.vhost.name, link.name, exchange))

    @property
    def _feeds(self) -> list[CopyFeed]:
        return [self._feed] if self._detour is None else self._detour.feeds

    def serve(self, want: OutgoingWant | None) -> None:
        for feed in self._feeds:
            feed.want = want
        if want is None:
            self.offer(0, 0)

    def offer(self, count: int, room_bytes: int) -> None:
        """Newer copies wait for the older."""
        for feed in self._feeds:
            feed.offer(count, room_bytes)
            if not feed.caught_up:
                count = room_bytes = 0

    def start_over(self) -> None:
        """The changes that follow are all that is wanted."""
        self._wanted = {}
        self._built = False

    def change(self, raw: bytes, interest: Interest, wanted: bool) -> None:
        binding = fingerprint([interest.key, interest.arguments])
        sharers = self._wanted.setdefault(binding, {})
        if wanted:
            sharers[raw] = interest
        else:
            sharers.pop(raw, None)
        if not sharers:
            del self._wanted[binding]

    def apply(self, done: Callable[[], None]) -> None:
        """Calls back once the changes are in force, or refused."""
        self._waiters.append(done)
        self._send(False)

    def drop(self) -> None:
        """Delete the buffer, without waiting for the answer."""
        self._wanted = {}
        self._send(False)

    def close(self) -> None:
        self._closed = True
        self._feed.close()
        if self._detour is not None:
            self._detour.close()
        self._timer.cancel()
        if self._channel is not None:
            self._channel.close()
        self._release_waiters()

    def refused(self, code: int, text: str) -> None:
        self._channel = None
        self._built = False
        self._rounds = 0
        if self._detour is not None:
            self._detour.pause()
        declaring, self._declaring = self._declaring, None
        if declaring is not None and code == Code.PRECONDITION_FAILED and declaring.conflicts(text):
            if self._buffer.misfit and self._detour is None:
                self._begin_detour()
            self._send(False)
            return
        if code == Code.ACCESS_REFUSED:
            self._may_look = not self._may_look  # if it is refused either way, the look was not the cause
            if not self._may_look:
                self._send(False)
                return
        if declaring is not None and code == Code.NOT_FOUND:
            declaring.forget()
        if code != Code.NOT_FOUND and text != self._complaint:
            self._complaint = text
            log.warning("exchange %r at %s: %r", self.exchange, self._link.name, text)
        self._link.report_exchange(self.exchange, status_for(code))
        self._timer.after(RETRY_S)
        self._release_waiters()
        self._start_feeds()  # the buffer may hold copies from before

    def _refresh(self) -> None:
        self._send(True)

    def _send(self, again: bool) -> None:
        if self._closed or (self._storing and self._wanted):
            return
        channel = self._opened()
        wanted = {binding: next(iter(sharers.values())) for binding, sharers in self._wanted.items()}
        if not wanted:
            self._feed.close()
            self._feed.standoff.forget()
            channel.call(m.ExchangeDelete(exchange=self._name))
            channel.call(m.ExchangeDelete(exchange=self._name + _SPARE))
            channel.call(m.QueueDelete(queue=self._name))
            if self._detour is not None:
                self._detour.delete(channel)
        elif not self._built:
            self._build(channel, wanted)
        else:
            if again:
                self._declare_buffers(channel)
                self._lead_through(channel, self._name, wanted)
            self._send_changes(channel, wanted)
        self._bound = wanted
        self._built = len(wanted) > 0
        self._rounds += 1
        self._timer.cancel()
        channel.call(round_trip(), self._answered)

    def _opened(self) -> Channel:
        self._channel = self._channel or Channel(self._source.channels, self)
        return self._channel

    def _build(self, channel: Channel, wanted: dict[bytes, Interest]) -> None:
        detour = self._detour
        self._declare_buffers(channel)
        if detour is not None:
            detour.turn()
            # At first, as the fanout from before may do. Later, that would put newer copies ahead of older.
            if self._stage == BEGUN or not self._buffer.misfit:
                detour.lead_to_buffer(channel)
        self._lead_through(channel, self._name + _SPARE, wanted)
        channel.call(m.ExchangeDelete(exchange=self._name))
        self._lead_through(channel, self._name, wanted)
        channel.call(m.ExchangeDelete(exchange=self._name + _SPARE), lambda _: self._start_feeds())
        if detour is not None:
            if self._stage == SWITCHED and self._buffer.misfit:
                detour.lead_around_buffer(channel)
            channel.call(round_trip(), lambda _: self._watch_detour())

    def _send_changes(self, channel: Channel, wanted: dict[bytes, Interest]) -> None:
        for binding, interest in wanted.items():
            if binding not in self._bound:
                self._bind(channel, self._name, interest)
        for binding, interest in self._bound.items():
            if binding not in wanted:
                self._bind(channel, self._name, interest, wanted=False)

    def _declare_buffers(self, channel: Channel) -> None:
        for each in [self._buffer] if self._detour is None else [self._buffer, self._detour.interim]:
            look = m.ExchangeDeclare(exchange=self.exchange, type="", passive=True, arguments={})
            channel.call(look if self._may_look else round_trip(), partial(self._before_declare, each))
            channel.call(each.method(), partial(self._declared, each))
        if self._detour is not None:
            self._detour.declare(channel)

    def _before_declare(self, declaration: Declaration, reply: m.Method) -> None:
        self._declaring = declaration

    def _declared(self, declaration: Declaration, reply: m.Method) -> None:
        self._declaring = None
        if declaration.accepted():
            log.warning(
                "queue %r at %s keeps the limits that it was made with", declaration.name, self._link.name
            )

    def _lead_through(self, channel: Channel, fanout: str, wanted: dict[bytes, Interest]) -> None:
        declare_fanout(channel, fanout, {})
        if self._detour is None:
            channel.call(m.QueueBind(queue=self._name, exchange=fanout, routing_key="", arguments={}))
        else:
            switch = self._detour.switch
            channel.call(m.ExchangeBind(destination=switch, source=fanout, routing_key="", arguments={}))
        for interest in wanted.values():
            self._bind(channel, fanout, interest)

    def _bind(self, channel: Channel, fanout: str, interest: Interest, wanted: bool = True) -> None:
        method = m.ExchangeBind if wanted else m.ExchangeUnbind
        arguments = self._arguments_of(interest)
        channel.call(
            method(destination=fanout, source=self.exchange, routing_key=interest.key, arguments=arguments)
        )

    def _arguments_of(self, interest: Interest) -> Table:
        """Marked as a link's, so that RabbitMQ's plugin does not fetch our own messages for it."""
        if str(interest.arguments.get("x-match")).endswith("-with-x"):
            return interest.arguments  # the mark would be one more header to match
        link = self._link
        origin = {"cluster-name": link.context.name, "vhost": link.vhost.name, "hops": link.export_hops}
        return interest.arguments | {"x-bound-from": [origin]}

    def _start_feeds(self) -> None:
        if self._wanted:
            for feed in self._feeds:
                feed.look()

    def _answered(self, reply: m.Method) -> None:
        self._rounds -= 1
        if self._rounds:
            return
        self._complaint = ""
        if self.exchange in self._link.exchange_status:
            self._link.report_exchange(self.exchange, Status.SERVING)
        if self._wanted:
            self._timer.after(_REFRESH_S + _REFRESH_PER_BINDING_S * len(self._bound))
            if not self._storing:
                self._release_waiters()
        else:
            self._ended(self)
            self.close()

    def _release_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter()

    # Replacing a buffer that is not a classic queue

    def _set_detour(self, stage: int) -> None:
        self._note(stage)
        self._detour = Detour(self._source, self._buffer, self._feed, self._advance_detour) if stage else None
        self.serve(self._feed.want)

    def _note(self, stage: int) -> None:
        link = self._link
        self._stage = stage
        self._source.ledger.set(link.vhost.name, link.name, self.exchange, stage)

    def _begin_detour(self) -> None:
        log.warning(
            "queue %r at %s is not a classic queue, and is being replaced", self._name, self._link.name
        )
        self._set_detour(BEGUN)
        self._build_once_stored()

    def _build_once_stored(self) -> None:
        self._built = False
        self._storing = True
        journal = self._link.context.journal
        journal.when_committed(journal.ticket, self._detour_stored)

    def _detour_stored(self) -> None:
        self._storing = False
        self._send(False)

    def _watch_detour(self) -> None:
        if self._detour is None or not self._wanted:
            return
        if self._stage == BEGUN:
            self._note(SWITCHED)
            self._build_once_stored()
        elif self._built:
            self._detour.watch()

    def _advance_detour(self) -> None:
        detour = self._detour
        if detour is None or self._rounds:
            return
        channel = self._opened()
        if self._buffer.misfit:
            self._feed.close()
            channel.call(m.QueueDelete(queue=self._name))
            self._buffer.forget()
            self._built = False
            self._send(False)
            return
        # The ledger has the detour until its last part is gone, and the next connection would bring it back.
        detour.close()
        self._detour = None
        self._built = False
        self._send(False)
        detour.delete(channel)
        channel.call(round_trip(), lambda _: self._detour_ended())

    def _detour_ended(self) -> None:
        if self._wanted:
            log.info("queue %r at %s is a classic queue now", self._name, self._link.name)
            self._set_detour(NO_DETOUR)
