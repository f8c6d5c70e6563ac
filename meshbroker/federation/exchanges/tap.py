"""A borrower's interest, as a binding at the home."""

from typing import TYPE_CHECKING

from meshbroker.broker.base.restriction import allows
from meshbroker.broker.routing.exchange import Binding, Exchange
from meshbroker.broker.routing.route import Remote
from meshbroker.federation.protocol.interests import Interest, decode_interest
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import node_at
from meshbroker.federation.protocol.trail import Trail
from meshbroker.wire.values.errors import AmqpError

if TYPE_CHECKING:
    from meshbroker.federation.exchanges.buffer import Buffer

Kin = tuple[object, ...]


def way_of(owner: str, first_place: str) -> str:
    return f"{owner}\0{first_place}"


class TapBinding(Binding):
    """An exchange type that asks whether it is remote leaves the choice among bindings to the other node."""

    def __init__(self, source: Exchange, tap: "Tap") -> None:
        super().__init__(source, tap, tap.interest.key, tap.interest.arguments)
        self._tap = tap

    @property
    def remote(self) -> bool:
        self._tap.tentative = True
        return True


class Tap(Remote):
    """One of the borrower's interests. It waits for its exchange, and is no binding that keeps one alive."""

    def __init__(self, buffer: "Buffer", raw: bytes, hops: int) -> None:
        super().__init__(buffer.name)
        self.buffer = buffer
        self.raw = raw
        self.interest: Interest = decode_interest(raw)
        self.hops = hops
        self.binding: Binding | None = None
        self.tentative = False  # its exchange matches it with every message
        self.told_of_heir = False  # on this connection

    @property
    def key(self) -> bytes:
        return self.raw

    @property
    def owner(self) -> str:
        return self.buffer.place if self.hops == 1 else self.interest.owner

    @property
    def away(self) -> bool:
        """Whether a link on the way to its owner has been down for longer than the grace."""
        return self.buffer.away or self.interest.away

    @property
    def lives(self) -> bool:
        return self.buffer.session is not None and not self.interest.away

    @property
    def way(self) -> str:
        return way_of(self.owner, self.buffer.place)

    @property
    def lend_to(self) -> str:
        return "" if self.binding is None else self.binding.source.lend_to

    @property
    def kin(self) -> Kin:
        """Equal for taps that differ only in what they match."""
        wanted = self.interest
        return self.buffer, wanted.twin, wanted.exchange, self.owner, self.hops, wanted.away, wanted.vouched

    def rank(self) -> tuple[bool, bool, bool, int, str, str]:
        """Of a queue's twins, the least gets the share: one that lives, and is near."""
        return self.binding is None, self.away, not self.lives, self.hops, self.owner, self.name

    def takes(self, trail: Trail, lend_to: str) -> bool:
        """It may have been unbound since the routing, if that was in a transaction."""
        if self.hops > trail.hops_left or (trail.visited and trail.has_visited(self.buffer.place)):
            return False
        return self.buffer.queue is not None and self.may_have(lend_to)

    def may_have(self, restriction: str) -> bool:
        if not restriction:
            return True
        # The relays see to other copies, but a share that they hold back would be missing elsewhere.
        owner = node_at(self.owner) if self._owner_vouched else ""
        return allows(restriction, self.buffer.vouched_name) and (
            not self.interest.twin or allows(restriction, owner)
        )

    def onward(self) -> bytes:
        """The interest as it goes further upstream."""
        if not self.interest.twin:
            return self.raw
        interest = decode_interest(self.raw)
        interest.owner, interest.away, interest.vouched = self.owner, self.away, self._owner_vouched
        return interest.encode()

    @property
    def _owner_vouched(self) -> bool:
        return self.buffer.vouched_name != "" if self.hops == 1 else self.interest.vouched

    def connect(self, exchange: Exchange | None, consent: Status = Status.SERVING) -> Status:
        """Returns the status to report."""
        interest = self.interest
        if self.binding is not None and (self.binding.source is not exchange or consent != Status.SERVING):
            self.binding.source.router.remove(self.binding)
            self.binding = None
        if exchange is None:
            return Status.MISSING
        if consent != Status.SERVING:
            return consent
        if exchange.spec.full_kind != interest.kind:
            return Status.OTHER_TYPE
        if self.binding is None:
            self.tentative = False
            binding = TapBinding(exchange, self)
            try:
                exchange.router.add(binding)
            except AmqpError:
                return Status.NOT_LENT
            self.binding = binding
        return Status.SERVING
