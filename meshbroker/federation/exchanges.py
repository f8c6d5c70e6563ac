"""A virtual host's federated exchanges: the interests that go upstream, and the copies that start here."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Timer
from meshbroker.broker.cycles import deaths_of
from meshbroker.broker.destination import Destination
from meshbroker.broker.exchange import Binding, Exchange
from meshbroker.broker.message import Message
from meshbroker.broker.queue import Queue
from meshbroker.broker.routers import PLUGIN_EXCHANGE
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.buffer import Tap
from meshbroker.federation.copies import is_twin
from meshbroker.federation.interests import Interest
from meshbroker.federation.seen import SEEN_KIND, Seen
from meshbroker.federation.trail import Trail

if TYPE_CHECKING:
    from meshbroker.federation.site import Site

BIND_WAIT_S: Final = 1.0
_MOST_HOPS: Final = 255


class FederatedExchanges:
    def __init__(self, site: "Site") -> None:
        vhost = site.vhost
        self.seen: Seen = Seen(vhost.journal, vhost.name, site.stored(SEEN_KIND))
        self._site = site
        self._vhost = vhost
        self._origin = vhost.broker.token()  # of the copies that start here, in this boot
        self._last_export = 0

    def review(self) -> None:
        """The settings are new."""
        for exchange in self._vhost.exchanges.values():
            for binding in exchange.incoming:
                self.bound(binding)
        for buffer in self._site.buffers.by_name.values():
            for tap in buffer.taps.values():
                self.tapped(tap)

    def changed(self, exchange: Exchange) -> None:
        for buffer in self._site.buffers.by_name.values():
            buffer.exchange_changed(exchange.name)

    def bound(self, binding: Binding) -> None:
        source, destination = binding.source, binding.destination
        # RabbitMQ's plugin is a link: a binding of its own is one hop further away.
        hops = 2 if isinstance(destination, Exchange) and destination.spec.kind == PLUGIN_EXCHANGE else 1
        twin = destination.name if isinstance(destination, Queue) and is_twin(destination) else ""
        owner = self._vhost.broker.name if twin else ""
        for link in self._site.links.values():
            if hops <= link.export_hops and link.federates_exchange(source):
                interest = Interest(
                    source.name, source.spec.kind, binding.key, binding.arguments, twin, owner
                )
                link.interests.add(binding, interest.encode(), hops)

    def unbound(self, binding: Binding) -> None:
        for link in self._site.links.values():
            link.interests.remove(binding)

    def tapped(self, tap: Tap) -> None:
        """A downstream node's interest has changed. Pass it on, to any node but that one."""
        for link in self._site.links.values():
            onward = tap.hops < link.export_hops and link.name not in (
                tap.buffer.borrower,
                tap.interest.owner,
            )
            if onward and tap.binding is not None and link.federates_exchange(tap.binding.source):
                link.interests.add(tap, tap.raw, tap.hops + 1)
            else:
                link.interests.remove(tap)

    def when_bound_upstream(self, binding: Binding, callback: Callable[[], None]) -> bool:
        links = [link for link in self._site.links.values() if link.federates_exchange(binding.source)]
        waiting = [link.interests for link in links if link.interests.pending]
        if waiting:
            gate = _Gate(self._vhost, len(waiting), callback)
            for interests in waiting:
                interests.when_in_force(gate.arrive)
        return len(waiting) > 0

    def copies(self, message: Message, destinations: list[Destination]) -> list[tuple[Destination, Message]]:
        trail = self.adopt(Trail("", 0, _MOST_HOPS))
        trail.deaths = deaths_of(message)
        trail.extra_keys = message.extra_keys()
        copies = self._site.buffers.plan(message, destinations, trail)
        for _, copy in copies:
            copy.provisional = message.provisional
        return [(buffer.for_new, copy) for buffer, copy in copies]

    def adopt(self, nameless: Trail) -> Trail:
        """Give an identity to a message that enters the mesh here."""
        self._last_export += 1
        trail = Trail(self._origin, self._last_export, nameless.hops_left)
        trail.extra_keys = nameless.extra_keys
        return trail


class _Gate:
    """Calls back once all have arrived, or time is up."""

    def __init__(self, vhost: VirtualHost, count: int, callback: Callable[[], None]) -> None:
        self._count = count
        self._callback = callback
        self._timer = Timer(vhost.clock, self._open)
        self._timer.after(BIND_WAIT_S)

    def arrive(self) -> None:
        self._count -= 1
        if not self._count:
            self._timer.after(0)  # not from inside the link's own work

    def _open(self) -> None:
        self._count = -1
        self._callback()
