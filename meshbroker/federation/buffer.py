"""The durable queue in which a home keeps copies for one borrower, and the bindings that feed it."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.access import READ, Access
from meshbroker.broker.destination import REFUSED, Destination
from meshbroker.broker.exchange import Binding, Exchange
from meshbroker.broker.message import Message
from meshbroker.broker.queue import BUFFER_PREFIX, Queue
from meshbroker.federation import methods as link
from meshbroker.federation.interests import Interest, decode_interest
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.scalars import to_bytes, to_text
from meshbroker.wire.tables import encode_table

if TYPE_CHECKING:
    from meshbroker.federation.lender import Lender
    from meshbroker.federation.site import Site

log: Final = logging.getLogger("meshbroker")

TAP_KIND: Final = "tap"
MAX_TAPS: Final = 1_000_000
# Relayed copies have room that publishers cannot take, or a ring's full buffers would wait for each other
# for ever.
RELAYED_SHARE: Final = 2


def buffer_name(node: str, its_vhost: str, our_vhost: str) -> str:
    name = BUFFER_PREFIX + node + ("" if its_vhost == our_vhost else f" for {its_vhost}")
    return to_text(to_bytes(name)[:255])


class Tap(Destination):
    """One of the borrower's interests. It waits for its exchange, and is no binding that keeps one alive."""

    def __init__(self, buffer: "Buffer", raw: bytes, hops: int) -> None:
        super().__init__(buffer.name, False, True)
        self.buffer = buffer
        self.raw = raw
        self.interest: Interest = decode_interest(raw)
        self.hops = hops
        self.binding: Binding | None = None

    def connect(self, exchange: Exchange | None) -> int:
        """Returns the status to report."""
        interest = self.interest
        if self.binding is not None and self.binding.source is not exchange:
            self.binding.source.router.remove(self.binding)
            self.binding = None
        if exchange is None:
            return link.MISSING
        if exchange.spec.internal or not exchange.name:
            return link.NOT_LENT
        if exchange.spec.kind != interest.kind:
            return link.OTHER_TYPE
        if self.binding is None:
            binding = Binding(exchange, self, interest.key, interest.arguments)
            try:
                exchange.router.add(binding)
            except AmqpError:
                return link.NOT_LENT
            self.binding = binding
        return link.SERVING


class Inlet(Destination):
    """A way into a buffer, open until that holds `share` times limits.buffer_bytes."""

    def __init__(self, buffer: "Buffer", share: int) -> None:
        super().__init__(buffer.name, True, False)
        self._buffer = buffer
        self._share = share

    def would_lose(self, message: Message) -> bool:
        buffer = self._buffer
        assert buffer.queue is not None
        held_bytes = buffer.queue.backlog.body_bytes
        most_bytes: int = buffer.queue.vhost.broker.settings.limits.buffer_bytes
        if held_bytes + message.size_bytes <= self._share * most_bytes:
            # Only when half empty, so that a slow borrower does not fill the log.
            buffer.full = buffer.full and held_bytes * 2 > most_bytes
            return False
        buffer.refused += 1
        if not buffer.full:
            buffer.full = True
            log.error("buffer %r is at limits.buffer_bytes; publishes that route to it are nacked", self.name)
        return True

    def describe_full(self) -> str:
        return f"the buffer for {self._buffer.borrower} is full"

    def publish(self, message: Message) -> int:
        assert self._buffer.queue is not None
        return REFUSED if self.would_lose(message) else self._buffer.queue.publish(message)


class Buffer:
    def __init__(self, site: "Site", name: str, borrower: str) -> None:
        self.name = name
        self.borrower = borrower
        self.user = ""
        self.token = ""
        self.max_hops = 1
        self.queue: Queue | None = None
        self.lender: Lender | None = None  # while the borrower is connected
        self.taps: dict[bytes, Tap] = {}
        self.by_exchange: dict[str, dict[Tap, None]] = {}
        self.full = False
        self.refused = 0
        self.for_new = Inlet(self, 1)
        self.for_relayed = Inlet(self, RELAYED_SHARE)
        self._site = site
        self._vhost = site.vhost
        self._stale: dict[bytes, None] = {}
        self._reported: dict[str, int] = {}

    @property
    def unused(self) -> bool:
        queue = self.queue
        return not self.taps and (
            queue is None or not (queue.ready or (queue.lending and queue.lending.loans))
        )

    def connect(self, lender: "Lender") -> None:
        """The borrower will now list all its interests."""
        self.lender = lender
        self._stale = dict.fromkeys(self.taps)
        self._reported = {}

    def disconnect(self) -> None:
        self.lender = None
        self._stale = {}

    def sweep(self) -> None:
        stale, self._stale = self._stale, {}
        for raw in stale:
            self.bind(raw, 0)

    def bind(self, raw: bytes, hops: int) -> None:
        self._stale.pop(raw, None)
        tap = self.taps.get(raw)
        known_hops = 0 if tap is None else tap.hops
        tap = tap or Tap(self, raw, hops)
        name = tap.interest.exchange
        allowed = self.lender is None or self.lender.access.allows(READ, name)
        if hops and allowed:
            if not known_hops and len(self.taps) >= MAX_TAPS:
                raise AmqpError(Code.RESOURCE_ERROR, f"a link may have at most {MAX_TAPS} bindings")
            tap.hops = hops
            self.add(tap)
        elif known_hops:
            self._remove(tap)
        if hops and not allowed:
            self._report(name, link.NOT_LENT)
            hops = 0
        if hops != known_hops:
            key = encode_table(
                {"kind": TAP_KIND, "vhost": self._vhost.name, "name": self.name, "interest": raw}
            )
            self._vhost.journal.define(key, encode_table({"hops": hops}) if hops else None)

    def review(self, access: Access) -> None:
        """Its user's permissions have changed."""
        for tap in list(self.taps.values()):
            if not access.allows(READ, tap.interest.exchange):
                self.bind(tap.raw, 0 if self.lender is None else tap.hops)
        refused = [name for name in self._reported if name not in self.by_exchange]
        endpoint = None if self.lender is None else self.lender.endpoint
        if endpoint is not None and any(access.allows(READ, name) for name in refused):
            endpoint.lost("")  # refused interests were not kept: the borrower resumes and lists them again

    def add(self, tap: Tap) -> None:
        self.taps[tap.raw] = tap
        self.by_exchange.setdefault(tap.interest.exchange, {})[tap] = None
        self._connect(tap)

    def exchange_changed(self, name: str) -> None:
        for tap in self.by_exchange.get(name, ()):
            self._connect(tap)

    def _connect(self, tap: Tap) -> None:
        name = tap.interest.exchange
        self._report(name, tap.connect(self._vhost.exchanges.get(name)))
        self._site.exchanges.tapped(tap)

    def _remove(self, tap: Tap) -> None:
        name = tap.interest.exchange
        tap.connect(None)
        tap.deleted = True
        self._site.exchanges.tapped(tap)
        del self.taps[tap.raw]
        del self.by_exchange[name][tap]
        if not self.by_exchange[name]:
            del self.by_exchange[name]
            self._report(name, link.SERVING)

    def _report(self, exchange: str, status: int) -> None:
        if self._reported.pop(exchange, link.SERVING) != status and self.lender is not None:
            self.lender.send(link.ExchangeStatus(exchange=exchange, status=status))
        if status != link.SERVING and len(self._reported) < MAX_TAPS:
            self._reported[exchange] = status
