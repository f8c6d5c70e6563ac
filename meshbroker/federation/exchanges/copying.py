"""Which buffers get a copy of a message, and what each copy carries."""

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.cycles import deaths_of
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Delay, Destination
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.links import Links
from meshbroker.federation.exchanges.buffer import Buffer
from meshbroker.federation.exchanges.receipts import Receipt, Seal, read_receipt
from meshbroker.federation.exchanges.tap import Tap
from meshbroker.federation.exchanges.twins import Twins
from meshbroker.federation.protocol.places import MOST_HOPS
from meshbroker.federation.protocol.trail import Trail, same_place


class Load:
    """What one copy is for."""

    def __init__(self) -> None:
        self.exchanges: dict[str, None] = {}
        self.shares: dict[str, None] = {}
        self.only_shares = True
        self.lend_to = ""

    def add(self, tap: Tap, lend_to: str) -> None:
        self.exchanges[tap.interest.exchange] = None
        self.lend_to = combine(self.lend_to, lend_to)


Loads = dict[Buffer, Load]


def add_share(loads: Loads, tap: Tap, lend_to: str) -> None:
    load = loads.setdefault(tap.buffer, Load())
    load.add(tap, lend_to)
    load.shares[tap.interest.twin] = None


class Copying:
    def __init__(self, vhost: VirtualHost, links: Links, twins: Twins) -> None:
        self.seal = Seal(vhost)
        self.twins = twins
        self.links = links
        self._origin = vhost.context.token()  # of the copies and parcels that start here, in this boot
        self._last_number = 0

    def start(self, message: Message, hops_left: int = MOST_HOPS) -> Trail:
        """Give an identity to a message that enters the mesh here."""
        self._last_number += 1
        trail = Trail(self._origin, self._last_number, hops_left)
        trail.extra_keys = message.extra_keys()
        trail.deaths = deaths_of(message)
        return trail

    def note_twins_here(self, destinations: list[Destination], trail: Trail) -> None:
        for each in destinations:
            if isinstance(each, Queue) and self.twins.counts(each):
                trail.owners.setdefault(each.name, "")
            elif isinstance(each, Delay) and self.twins.lends(each.exchange):
                trail.owners.setdefault(each.name, "")  # its namesakes get their copies when it is due

    def plan(self, message: Message, destinations: list[Destination], trail: Trail) -> Loads:
        """`trail` is the message's way so far. It learns the owners of the shares that had none."""
        taps = [each for each in destinations if isinstance(each, Tap)]
        taps = [tap for tap in taps if tap.takes(trail, message.restriction_at(tap))]
        loads: Loads = {}
        if taps:
            self.note_twins_here(destinations, trail)
        twin_taps = sorted([tap for tap in taps if tap.interest.twin], key=Tap.rank)
        if any(tap.tentative for tap in twin_taps):
            settled = {*trail.owners, *[tap.interest.twin for tap in twin_taps if not tap.tentative]}
            tentative = [tap.interest.twin for tap in twin_taps if tap.interest.twin not in settled]
            trail.tentative = [*trail.tentative, *dict.fromkeys(tentative)]
        for tap in twin_taps:
            twin = tap.interest.twin
            first = twin not in trail.owners
            owner = trail.owners.setdefault(twin, tap.owner)
            if first and trail.visited:
                trail.loose = [*trail.loose, twin]
            loose = twin in trail.loose
            if first or (loose and same_place(owner, tap.owner)):
                add_share(loads, tap, message.restriction_at(tap))
                if loose:
                    loads[tap.buffer].only_shares = False
        for tap in taps:
            if not tap.interest.twin:
                load = loads.setdefault(tap.buffer, Load())
                load.add(tap, message.restriction_at(tap))
                load.only_shares = False
        return loads

    def pack(self, message: Message, trail: Trail, load: Load, max_hops: int) -> Message:
        """The copy that goes on from here. `unpack` undoes it."""
        onward = trail.copy()
        onward.hops_left = max(min(trail.hops_left, max_hops) - 1, 0)
        onward.visited = [*trail.visited, self.links.here]
        onward.exchanges = list(load.exchanges)
        onward.redelivered = trail.redelivered or message.redelivered
        copy = message.copy()
        copy.lend_to = combine(message.lend_to, load.lend_to)
        # A relayed copy that comes again is known by its identity, but its parcel would have a new one.
        copy.provisional = message.provisional if not trail.visited or load.shares else 0
        if load.shares:
            self._last_number += 1
            onward.shares = list(load.shares)
            onward.only_shares = load.only_shares
            onward.parcel_origin, onward.parcel_number = self._origin, self._last_number
            exchanges = list(dict.fromkeys([*trail.exchanges, *load.exchanges]))
            receipt = Receipt(
                self._origin, self._last_number, trail.hops_left, exchanges, onward.shares, copy.lend_to
            )
            onward.receipts = [*trail.receipts, self.seal.write(receipt, message, trail)]
        copy.trail = onward.encode()
        return copy


def unpack(onward: Trail) -> Trail:
    """The way so far of a copy that this node has packed."""
    trail = onward.copy()
    trail.visited = onward.visited[:-1]
    trail.receipts = onward.receipts[:-1]
    trail.hops_left = onward.hops_left + 1
    if onward.receipts:
        receipt = read_receipt(onward.receipts[-1])
        trail.hops_left, trail.exchanges = receipt.hops_left, receipt.exchanges
    return trail
