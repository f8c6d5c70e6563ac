"""This node's bindings on one exchange of another kind of broker, and the buffer that they lead to.

AMQP cannot list bindings, so those from an earlier run can only go with their destination. They lead to
a fanout in front of the buffer, which is deleted and made anew while a spare one stands in.
"""

import hashlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Timer
from meshbroker.broker.options import REJECT_PUBLISH
from meshbroker.federation import methods as link
from meshbroker.federation.interests import Interest
from meshbroker.federation.plain.channel import RETRY_S, Channel, Listener
from meshbroker.federation.plain.feeds import CopyFeed
from meshbroker.wire import methods as m
from meshbroker.wire.errors import Code
from meshbroker.wire.scalars import to_bytes
from meshbroker.wire.tables import Table, fingerprint

if TYPE_CHECKING:
    from meshbroker.federation.plain.upstream import PlainSource

log: Final = logging.getLogger("meshbroker")

_SPARE: Final = " (spare)"
_NAME_BYTES: Final = 240
_LEAST_MESSAGE_BYTES: Final = 64  # a byte limit counts only bodies, so there is one on the count too
# Nothing says when an exchange is deleted, which takes the bindings along. So they are sent again.
_REFRESH_S: Final = 5.0
_REFRESH_PER_BINDING_S: Final = 0.05


def buffer_name(exchange: str, node: str, vhost: str) -> str:
    name = f"meshbroker: {exchange} -> {node}" + ("" if vhost == "/" else f" for {vhost}")
    raw = to_bytes(name)
    if len(raw) <= _NAME_BYTES:
        return name
    return f"{raw[: _NAME_BYTES - 17].decode(errors='ignore')} {hashlib.sha256(raw).hexdigest()[:16]}"


class Mirror(Listener):
    def __init__(self, source: "PlainSource", exchange: str) -> None:
        owner = source.link
        self.exchange = exchange
        self._source = source
        self._link = owner
        self._name = buffer_name(exchange, owner.agent.broker.name, owner.site.vhost.name)
        self.feed = CopyFeed(source, self._name, exchange)
        self._wanted: dict[bytes, dict[bytes, Interest]] = {}  # by binding, which interests may share
        self._bound: dict[bytes, Interest] = {}
        self._channel: Channel | None = None
        self._built = False  # whether `_bound` is all that leads to the buffer
        self._declaring = False  # whether the buffer's declare is the request that is due an answer
        self._other_limits = False
        self._complaint = ""
        self._rounds = 0  # not yet answered
        self._waiters: list[Callable[[], None]] = []
        self._timer = Timer(owner.clock, self._refresh)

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
        self.feed.close()
        self._timer.cancel()
        if self._channel is not None:
            self._channel.close()
        self._release_waiters()

    def refused(self, code: int, text: str) -> None:
        self._channel = None
        self._built = False
        self._rounds = 0
        declaring, self._declaring = self._declaring, False
        if declaring and code == Code.PRECONDITION_FAILED and not self._other_limits:
            log.warning("queue %r at %s keeps the limits that it was made with", self._name, self._link.name)
            self._other_limits = True
            self._send(False)
            return
        if declaring:
            self._other_limits = False
        if code != Code.NOT_FOUND and text != self._complaint:
            self._complaint = text
            log.warning("exchange %r at %s: %r", self.exchange, self._link.name, text)
        self._link.report_exchange(self.exchange, link.MISSING if code == Code.NOT_FOUND else link.NOT_LENT)
        self._timer.after(RETRY_S)
        self._release_waiters()
        if self._wanted:
            self.feed.look()  # the buffer may hold copies from before

    def _refresh(self) -> None:
        self._send(True)

    def _send(self, again: bool) -> None:
        channel = self._channel = self._channel or Channel(self._source.channels, self)
        wanted = {binding: next(iter(sharers.values())) for binding, sharers in self._wanted.items()}
        if not wanted:
            self.feed.close()
            channel.call(m.ExchangeDelete(exchange=self._name))
            channel.call(m.ExchangeDelete(exchange=self._name + _SPARE))
            channel.call(m.QueueDelete(queue=self._name))
        elif not self._built:
            self._declare_buffer(channel)
            self._lead_through(channel, self._name + _SPARE, wanted)
            channel.call(m.ExchangeDelete(exchange=self._name))
            self._lead_through(channel, self._name, wanted)
            channel.call(m.ExchangeDelete(exchange=self._name + _SPARE), lambda _: self._start_feed())
        else:
            if again:
                self._declare_buffer(channel)
                self._lead_through(channel, self._name, wanted)
            self._send_changes(channel, wanted)
        self._bound = wanted
        self._built = len(wanted) > 0
        self._rounds += 1
        self._timer.cancel()
        channel.call(m.BasicQos(prefetch=0), self._answered)  # any request that cannot fail

    def _send_changes(self, channel: Channel, wanted: dict[bytes, Interest]) -> None:
        for binding, interest in wanted.items():
            if binding not in self._bound:
                self._bind(channel, self._name, interest)
        for binding, interest in self._bound.items():
            if binding not in wanted:
                channel.call(
                    m.ExchangeUnbind(
                        destination=self._name,
                        source=self.exchange,
                        routing_key=interest.key,
                        arguments=self._arguments_of(interest),
                    )
                )

    def _declare_buffer(self, channel: Channel) -> None:
        limit: int = self._link.agent.broker.settings.limits.buffer_bytes
        arguments: Table = {
            "x-max-length-bytes": limit,
            "x-max-length": max(1, limit // _LEAST_MESSAGE_BYTES),
            "x-overflow": REJECT_PUBLISH,
        }
        channel.call(
            m.ExchangeDeclare(exchange=self.exchange, type="", passive=True, arguments={}),
            lambda _: self._set_declaring(True),
        )
        channel.call(
            m.QueueDeclare(queue=self._name, passive=self._other_limits, durable=True, arguments=arguments),
            lambda _: self._set_declaring(False),
        )

    def _set_declaring(self, declaring: bool) -> None:
        self._declaring = declaring

    def _lead_through(self, channel: Channel, fanout: str, wanted: dict[bytes, Interest]) -> None:
        channel.call(
            m.ExchangeDeclare(exchange=fanout, type="fanout", durable=True, internal=True, arguments={})
        )
        channel.call(m.QueueBind(queue=self._name, exchange=fanout, routing_key="", arguments={}))
        for interest in wanted.values():
            self._bind(channel, fanout, interest)

    def _bind(self, channel: Channel, fanout: str, interest: Interest) -> None:
        arguments = self._arguments_of(interest)
        channel.call(
            m.ExchangeBind(
                destination=fanout, source=self.exchange, routing_key=interest.key, arguments=arguments
            )
        )

    def _arguments_of(self, interest: Interest) -> Table:
        """Marked as a link's, so that RabbitMQ's plugin does not fetch our own messages for it."""
        if str(interest.arguments.get("x-match")).endswith("-with-x"):
            return interest.arguments  # the mark would be one more header to match
        origin: Table = {
            "cluster-name": self._link.agent.broker.name,
            "vhost": self._link.site.vhost.name,
            "hops": self._link.export_hops,
        }
        return interest.arguments | {"x-bound-from": [origin]}

    def _start_feed(self) -> None:
        if self._wanted:
            self.feed.look()

    def _answered(self, reply: m.Method) -> None:
        self._rounds -= 1
        if self._rounds:
            return
        self._complaint = ""
        if self.exchange in self._link.exchange_status:
            self._link.report_exchange(self.exchange, link.SERVING)
        if self._built:
            self._timer.after(_REFRESH_S + _REFRESH_PER_BINDING_S * len(self._bound))
            self._release_waiters()
        else:
            self._source.mirror_ended(self)
            self.close()

    def _release_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter()
