"""The bindings that a link sends upstream, so that only wanted messages cross."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Chore
from meshbroker.broker.base.message import strings_in
from meshbroker.federation.protocol.trail import anywhere_at
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table, decode_table, encode_table, fingerprint

if TYPE_CHECKING:
    from meshbroker.federation.borrow.link import Link

log: Final = logging.getLogger("meshbroker")

_MAX_INTEREST_BYTES: Final = 100 << 10


class Interest:
    """A binding as it travels. For a federated queue it names the queue and its place, the owner."""

    def __init__(self, exchange: str, kind: str, key: str, arguments: Table, twin: str, owner: str) -> None:
        self.exchange = exchange
        self.kind = kind
        self.key = key
        self.arguments = arguments
        self.twin = twin
        self.owner = owner
        # What a relay knows of the owner.
        self.away = False
        self.vouched = False

    def encode(self) -> bytes:
        """Equal for equal interests."""
        names = [self.exchange, self.kind, self.key, self.twin, self.owner]
        table: Table = {"": names, "arguments": fingerprint(self.arguments)[1:]}
        if self.twin:
            table |= {"away": self.away, "vouched": self.vouched}
        return encode_table(table)


def decode_interest(raw: bytes) -> Interest:
    table = decode_table(raw)
    names = strings_in(table.get(""))
    arguments = table.get("arguments")
    if (
        len(names) != 5
        or any(len(to_bytes(name)) > 255 for name in names)
        or not isinstance(arguments, bytes)
    ):
        raise AmqpError(Code.SYNTAX_ERROR, "link.bind holds a malformed interest")
    interest = Interest(names[0], names[1], names[2], decode_table(arguments), names[3], names[4])
    if interest.twin and "away" not in table:
        interest.owner = anywhere_at(interest.owner)
    interest.away = table.get("away") is True
    interest.vouched = table.get("vouched") is True
    return interest


class Interests:
    """Many bindings here, and at the nodes downstream, can share one interest. The nearest counts."""

    def __init__(self, link: "Link") -> None:
        self._link = link
        self._by_cause: dict[object, tuple[bytes, int]] = {}
        self._causes: dict[bytes, dict[int, int]] = {}  # how many there are at each distance
        self._changed: dict[bytes, None] = {}
        self._sent: dict[bytes, int] = {}
        self._unconfirmed = 0
        self._waiters: list[Callable[[], None]] = []
        self._at_end_of_turn = Chore(link.clock.last, self._send_changes)

    @property
    def pending(self) -> bool:
        """Whether the link is up, and the upstream has yet to hear of something."""
        if self._link.source is None:
            return False
        return self._unconfirmed > 0 or any(
            self._hops(each) != self._sent.get(each, 0) for each in self._changed
        )

    def add(self, cause: object, interest: bytes, hops: int) -> None:
        self.remove(cause)
        if len(interest) > _MAX_INTEREST_BYTES:
            log.warning("a binding's arguments are too large to send to %s", self._link.name)
            return
        self._by_cause[cause] = (interest, hops)
        self._count(interest, hops, 1)

    def remove(self, cause: object) -> None:
        if cause in self._by_cause:
            interest, hops = self._by_cause.pop(cause)
            self._count(interest, hops, -1)

    def when_in_force(self, callback: Callable[[], None]) -> None:
        self._waiters.append(callback)
        self._at_end_of_turn.schedule()

    def send_everything(self) -> None:
        self._sent = {interest: self._hops(interest) for interest in self._causes}
        self._export(self._sent.copy(), True)
        self._link.site.exchanges.orphans.link_attached()

    def _count(self, interest: bytes, hops: int, change: int) -> None:
        counts = self._causes.setdefault(interest, {})
        counts[hops] = counts.get(hops, 0) + change
        if not counts[hops]:
            del counts[hops]
        if not counts:
            del self._causes[interest]
        self._changed[interest] = None
        self._at_end_of_turn.schedule()

    def _hops(self, interest: bytes) -> int:
        return min(self._causes[interest]) if interest in self._causes else 0

    def _send_changes(self) -> None:
        changes: dict[bytes, int] = {}
        for interest in self._changed:
            hops = self._hops(interest)
            if hops != self._sent.pop(interest, 0):
                changes[interest] = hops
            if hops:
                self._sent[interest] = hops
        self._changed = {}
        if changes or self._waiters:
            # Withdrawals go last, or a binding whose interest has changed would miss what comes in between.
            self._export(dict(sorted(changes.items(), key=lambda change: not change[1])), False)

    def _export(self, changes: dict[bytes, int], everything: bool) -> None:
        waiters, self._waiters = self._waiters, []
        self._unconfirmed += 1

        def done() -> None:
            self._unconfirmed -= 1
            for waiter in waiters:
                waiter()

        source = self._link.source
        if source is None:
            done()
        else:
            source.export(changes, everything, done)
