"""Where a copy from upstream goes: into queues here, and into the buffers of nodes further on."""

from meshbroker.broker.base.message import MAYBE_AGAIN, Message
from meshbroker.broker.queues.cycles import goes_round
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import REFUSED, Delay, Destination, Exchange, Pending, Placement
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.routing.route import route
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.exchanges.copying import Load, Loads, add_share
from meshbroker.federation.exchanges.exchanges import FederatedExchanges
from meshbroker.federation.exchanges.twins import is_twin
from meshbroker.federation.protocol.places import MOST_HOPS
from meshbroker.federation.protocol.trail import Trail, decode_trail, same_place


class CopyPublisher(Publisher):
    """A link, as it publishes what its upstream has copied."""

    def __init__(self, link: Link, exchanges: FederatedExchanges) -> None:
        super().__init__(link.vhost, whole=True, attended=False)
        self._link = link
        self._exchanges = exchanges
        # Of the copy in hand.
        self._trail = Trail("", 0, 0)
        self._shares: list[str] = []
        self._passed_over: set[str] = set()

    def admit(self, loan: Loan, trial: bool) -> str:
        """Publish one copy, or return what is in its way. A `trial` does only the latter."""
        copy = loan.message
        assert copy is not None
        seen = self._exchanges.seen
        trail = self._trail = decode_trail(copy.trail)
        seen_with = seen.hops_left(trail.origin, trail.number) if trail.origin else -1
        for_all = not trail.only_shares and seen_with < trail.hops_left
        shares = trail.parcelled() if trail.shares else []
        self._shares = (
            shares if shares and seen.hops_left(trail.parcel_origin, trail.parcel_number) < 0 else []
        )
        if not for_all and not self._shares:
            return ""
        known = self.vhost.exchanges
        exchanges = [known[name] for name in trail.exchanges if name in known]
        exchanges = [exchange for exchange in exchanges if self._link.federates_exchange(exchange)]
        trail.exchanges = [exchange.name for exchange in exchanges]
        message = trail.unwrap(copy, loan.expires_at - self.vhost.clock.now)
        # Without an identity, only the loan's flag says whether it is a repeat.
        message.redelivered = trail.redelivered or (loan.redelivered and not trail.origin)
        if loan.redelivered and trail.origin:
            message.provisional = MAYBE_AGAIN
        destinations = self._route(exchanges, message, copy) if for_all else []
        self._passed_over = self._exchanges.twins.passed_over(self._shares, copy, trail)
        if seen_with >= 0:  # one that has been here only goes on, as it now has more hops left than then
            self._exchanges.copying.note_twins_here(destinations, trail)
            destinations = [each for each in destinations if each.remote]
        if trial:
            return self.obstacle_for(message, destinations)
        if self.place(message, destinations) & REFUSED:
            return self.obstacle
        if for_all and trail.origin:
            seen.mark(trail.origin, trail.number, trail.hops_left)
        if self._shares:
            seen.mark(trail.parcel_origin, trail.parcel_number, 0)
        return ""

    def copies(self, message: Message, destinations: list[Destination]) -> list[Placement]:
        if not self._shares and not any(each.remote for each in destinations):
            return []
        copying = self._exchanges.copying
        trail = self._trail if self._trail.origin else copying.start(message, self._trail.hops_left)
        loads = copying.plan(message, destinations, trail)
        placements = self._pass_shares_on(message, trail, loads)
        for buffer, load in loads.items():
            placements.append((buffer.for_relayed, copying.pack(message, trail, load, buffer.max_hops)))
        return placements

    def _pass_shares_on(self, message: Message, trail: Trail, loads: Loads) -> list[Placement]:
        """Adds those that go on to `loads`, and returns those that stay at this node."""
        exchanges = self._exchanges
        placements: list[Placement] = []
        strays = Load()
        for name in self._shares:
            owner = trail.owners[name]
            if same_place(owner, self._link.here) and (here := exchanges.twins.here(name, message, trail)):
                if name not in self._passed_over and not goes_round(trail.deaths, here[0]):
                    placements.append(here)
                continue
            ways = [tap for tap in exchanges.twins.ways(name, message, trail) if same_place(tap.owner, owner)]
            if ways:
                add_share(loads, ways[0], ways[0].lend_to)
            else:
                strays.shares[name] = None
        if strays.shares:
            placements.append((exchanges.orphans, exchanges.copying.pack(message, trail, strays, MOST_HOPS)))
        return placements

    def _route(self, exchanges: list[Exchange], message: Message, copy: Message) -> list[Destination]:
        keys = [message.routing_key, *self._trail.extra_keys]
        message.verdicts = copy.verdicts
        try:
            destinations = route(self.vhost, exchanges, keys, message, alternates=False, attended=False)
        except Pending:
            # The answer must be there when the loan is tried again, with a new message.
            copy.verdicts = message.verdicts = message.verdicts or {}
            raise
        destinations = [each for each in destinations if not self._waits_upstream(each)]
        return [each for each in destinations if not isinstance(each, Queue) or self._may_enter(each)]

    def _waits_upstream(self, destination: Destination) -> bool:
        """Whether another exchange has led the copy to a delayed one, whose namesake holds the original."""
        return (
            isinstance(destination, Delay)
            and destination.name in self._trail.owners
            and self._link.federates_exchange(destination.exchange)
        )

    def _may_enter(self, queue: Queue) -> bool:
        """A federated queue and its twins are one queue, which takes a message once."""
        trail = self._trail
        if goes_round(trail.deaths, queue):
            return False
        if not trail.origin:  # from a broker that does not say which of its queues took it
            return not self._link.federates(queue)
        owner = trail.owners.get(queue.name)
        if owner is None:
            return True
        if same_place(owner, self._link.here):
            return queue.name in trail.loose  # or else its parcel brings it
        return not is_twin(queue)
