"""The durable queue in which a home keeps copies for one borrower, and the taps that feed it."""

from collections.abc import Callable
from typing import Final, NamedTuple

from meshbroker.auth.access import READ, Access
from meshbroker.broker.base.clock import NEVER, Timer
from meshbroker.broker.base.message import Message
from meshbroker.broker.base.restriction import allows
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import REFUSED, Destination, Exchange
from meshbroker.broker.storage.definitions import key_of
from meshbroker.federation.consent import HOW_TO_FEDERATE
from meshbroker.federation.exchanges.tap import Tap
from meshbroker.federation.lend.home import Home
from meshbroker.federation.lend.session import LendSession
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.interests import Interest
from meshbroker.federation.protocol.methods import Status
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table, encode_table

BUFFER_KIND: Final = "buffer"
TAP_KIND: Final = "tap"
MAX_TAPS: Final = 1_000_000
# Relayed copies have room that publishers cannot take, or a ring's full buffers would wait for each other
# for ever.
RELAYED_ROOM: Final = 2
MOST_ROOM: Final = 8  # for relayed copies that are let in one by one, to undo a jam
_JAM_S: Final = 1.5


class BufferHooks(NamedTuple):
    tapped: Callable[[Tap], None]  # it is new, gone or changed
    presence_changed: Callable[["Buffer"], None]
    twinned: Callable[[], None]  # it may be given its first share


class Inlet(Destination):
    """A way into a buffer, open until that holds `room` times limits.buffer_bytes."""

    def __init__(self, buffer: "Buffer", room: int) -> None:
        super().__init__(buffer.name, True, False)
        self._buffer = buffer
        self._room = room
        self._refusing_since = NEVER

    def would_lose(self, message: Message) -> bool:
        buffer = self._buffer
        assert buffer.queue is not None
        held_bytes, most_bytes = buffer.queue.backlog.body_bytes, buffer.limit_bytes
        then_bytes = held_bytes + message.size_bytes
        if then_bytes <= self._room * most_bytes:
            # Only when half empty, so that a slow borrower does not fill the log.
            buffer.full = buffer.full and held_bytes * 2 > most_bytes
            return False
        # Linked nodes' full buffers can wait for each other in a circle, which only a copy too many undoes.
        if self._room > 1 and buffer.session is not None and then_bytes <= MOST_ROOM * most_bytes:
            now = buffer.queue.context.clock.now
            self._refusing_since = min(self._refusing_since, now)
            if now >= self._refusing_since + _JAM_S:
                return False
        if not buffer.full:
            buffer.full = True
            log.error("buffer %r is at limits.buffer_bytes; publishes that route to it are nacked", self.name)
        return True

    def describe_full(self) -> str:
        return f"the buffer for {self._buffer.borrower} is full"

    def publish(self, message: Message) -> int:
        assert self._buffer.queue is not None
        if self.would_lose(message):
            self._buffer.refused += 1
            return REFUSED
        self._refusing_since = NEVER
        return self._buffer.queue.publish(message)


class Buffer:
    def __init__(self, home: Home, hooks: BufferHooks, name: str, borrower: str, place: str) -> None:
        self.name = name
        self.borrower = borrower
        self.place = place
        self.vouched_name = ""  # the borrower's, if its user vouches for that
        self.away = False  # for longer than the grace
        self.twinned = False  # whether a share may ever have entered it
        self.user = ""
        self.token = ""
        self.max_hops = 1
        self.limit_bytes = home.vhost.context.limits.buffer_bytes
        self.queue: Queue | None = None
        self.session: LendSession | None = None  # while the borrower is connected
        self.taps: dict[bytes, Tap] = {}
        self.by_exchange: dict[str, dict[Tap, None]] = {}
        self.full = False
        self.refused = 0
        self.for_new = Inlet(self, 1)
        self.for_relayed = Inlet(self, RELAYED_ROOM)
        self._vhost = home.vhost
        self._consent = home.consent
        self._hooks = hooks
        self._stale: dict[bytes, None] = {}
        self._reported: dict[str, Status] = {}
        self._logged: dict[str, Status] = {}
        self._barred: dict[str, dict[bytes, str]] = {}  # by exchange: keys that a topic permission refuses
        self._grace = Timer(home.vhost.clock, self._grace_over)
        self.disconnect()

    def save(self) -> None:
        value: Table = {
            "borrower": self.borrower,
            "place": self.place,
            "user": self.user,
            "vouched_name": self.vouched_name,
            "token": self.token,
            "max_hops": self.max_hops,
            "twinned": self.twinned,
        }
        self._vhost.journal.define(key_of(BUFFER_KIND, self._vhost.name, self.name), encode_table(value))

    def leads_to(self) -> list[str]:
        """The owners whose shares it takes."""
        return list(dict.fromkeys([self.place, *[tap.owner for tap in self._twins()]]))

    def has_room_to_spare(self) -> bool:
        """For shares that another twin has left. They must not get publishers nacked."""
        return self.queue is not None and self.queue.backlog.body_bytes * 2 < self.limit_bytes

    def not_federated(self) -> list[str]:
        """The exchanges that the borrower wants, and that nobody has said may or may not cross."""
        return [name for name, consent in self._logged.items() if consent == Status.NOT_FEDERATED]

    @property
    def unused(self) -> bool:
        queue = self.queue
        return not self.taps and (
            queue is None or not (queue.ready or (queue.lending and queue.lending.loans))
        )

    def connect(self, session: LendSession) -> None:
        """The borrower will now list all its interests."""
        self.session = session
        self._stale = dict.fromkeys(self.taps)
        self._reported = {}
        self._barred = {}
        self._grace.cancel()
        self.away = False
        self._hooks.presence_changed(self)
        for tap in self._twins():
            tap.told_of_heir = False
            self._hooks.tapped(tap)

    def disconnect(self) -> None:
        self.session = None
        self._stale = {}
        self._grace.after(self._vhost.context.limits.grace_s)

    def end(self) -> None:
        self.session = None
        self._grace.cancel()
        for raw in list(self.taps):
            self.bind(raw, 0)
        self._vhost.journal.define(key_of(BUFFER_KIND, self._vhost.name, self.name), None)

    def _grace_over(self) -> None:
        self.away = True
        for tap in self._twins():
            self._hooks.tapped(tap)
        self._hooks.presence_changed(self)

    def _twins(self) -> list[Tap]:
        return [tap for tap in self.taps.values() if tap.interest.twin]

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
        allowed = self.session is None or self.session.access.allows(READ, name)
        barred = allowed and self.session is not None and _bars(self.session.access, tap.interest)
        if hops and allowed and not barred:
            if not known_hops and len(self.taps) >= MAX_TAPS:
                raise AmqpError(Code.RESOURCE_ERROR, f"a link may have at most {MAX_TAPS} bindings")
            tap.hops = hops
            self.add(tap)
        elif known_hops:
            self._remove(tap)
        if hops and not allowed:
            self._report(name, Status.NOT_LENT)
        self._note_barred(tap, barred and hops > 0)
        if barred or not allowed:
            hops = 0
        if hops != known_hops:
            key = key_of(TAP_KIND, self._vhost.name, self.name, interest=raw)
            self._vhost.journal.define(key, encode_table({"hops": hops}) if hops else None)

    def _note_barred(self, tap: Tap, barred: bool) -> None:
        """The exchange's other bindings are served, but its status tells of these."""
        name = tap.interest.exchange
        keys = self._barred.pop(name, {})
        had_any = len(keys) > 0
        if barred and len(keys) < MAX_TAPS:
            keys[tap.raw] = tap.interest.key
        elif not barred:
            keys.pop(tap.raw, None)
        if keys:
            self._barred[name] = keys
        if had_any == (len(keys) > 0):
            return
        if barred:
            log.warning(
                "%s gets no copies from %s for key %r: a topic permission of user %r refuses it",
                *(self.borrower, self._vhost.describe("exchange", name), tap.interest.key, self.user),
            )
        if name in self.by_exchange:
            self.exchange_changed(name)
        else:
            self._report(name, Status.SERVING)

    def review(self, access: Access) -> None:
        """Its user's permissions have changed."""
        for tap in list(self.taps.values()):
            if not access.allows(READ, tap.interest.exchange) or _bars(access, tap.interest):
                self.bind(tap.raw, 0 if self.session is None else tap.hops)
        refused = [
            name for name in self._reported if name not in self.by_exchange and name not in self._barred
        ]
        refused += [
            name
            for name, keys in self._barred.items()
            if any(access.allows_topic(READ, name, key) for key in keys.values())
        ]
        endpoint = None if self.session is None else self.session.endpoint
        if endpoint is not None and any(access.allows(READ, name) for name in refused):
            endpoint.lost("")  # refused interests were not kept: the borrower resumes and lists them again

    def add(self, tap: Tap) -> None:
        self.taps[tap.raw] = tap
        if tap.interest.twin and not self.twinned:
            self.twinned = True
            self.save()
            self._hooks.twinned()
        self.by_exchange.setdefault(tap.interest.exchange, {})[tap] = None
        self._connect(tap)

    def exchange_changed(self, name: str) -> None:
        for tap in self.by_exchange.get(name, ()):
            self._connect(tap)

    def _connect(self, tap: Tap) -> None:
        name = tap.interest.exchange
        exchange = self._vhost.exchanges.get(name)
        consent = Status.SERVING
        if exchange is not None:
            neighbour = self._consent.believed(self.borrower, self.vouched_name)
            consent = self._consent.for_exchange(exchange, neighbour, [self.vouched_name])
        if consent != self._logged.pop(name, Status.SERVING) and exchange is not None:
            self._log_refusal(exchange, consent)
        if consent != Status.SERVING:
            self._logged[name] = consent
        self._report(name, tap.connect(exchange, consent))
        self._hooks.tapped(tap)

    def _log_refusal(self, exchange: Exchange, consent: Status) -> None:
        if consent == Status.NOT_FEDERATED:
            reason = f"this node does not federate it; {HOW_TO_FEDERATE}"
        elif consent != Status.RESTRICTED:
            return
        elif self.vouched_name or not allows(exchange.lend_to, self.borrower):
            reason = "a policy's lend_to does not allow that node"
        else:
            reason = f"a policy has lend_to, so add {self.borrower!r} to the nodes of user {self.user!r}"
        what = self._vhost.describe("exchange", exchange.name)
        log.warning("%s gets no copies from %s: %s", self.borrower, what, reason)

    def _remove(self, tap: Tap) -> None:
        name = tap.interest.exchange
        tap.connect(None)
        self._hooks.tapped(tap)
        del self.taps[tap.raw]
        del self.by_exchange[name][tap]
        if not self.by_exchange[name]:
            del self.by_exchange[name]
            self._logged.pop(name, None)
            self._report(name, Status.SERVING)

    def _report(self, exchange: str, status: Status) -> None:
        if status == Status.SERVING and exchange in self._barred:
            status = Status.TOPIC_REFUSED
        if self._reported.pop(exchange, Status.SERVING) != status and self.session is not None:
            self.session.send(protocol.ExchangeStatus(exchange=exchange, status=status))
        if status != Status.SERVING and len(self._reported) < MAX_TAPS:
            self._reported[exchange] = status


def _bars(access: Access, interest: Interest) -> bool:
    return interest.by_topic and not access.allows_topic(READ, interest.exchange, interest.key)
