"""A virtual host's federated exchanges: the interests that go upstream, and the copies that start here."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Countdown, Timer
from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding, Destination, Exchange, Placement
from meshbroker.broker.routing.namespace import ExchangeMesh
from meshbroker.broker.routing.routers import is_rabbit_federation
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.consent import HOW_TO_FEDERATE
from meshbroker.federation.exchanges.buffer import BufferHooks
from meshbroker.federation.exchanges.buffers import Buffers
from meshbroker.federation.exchanges.copying import Copying
from meshbroker.federation.exchanges.orphans import Orphans
from meshbroker.federation.exchanges.seen import Seen
from meshbroker.federation.exchanges.tap import Tap
from meshbroker.federation.exchanges.twins import Twins, is_twin
from meshbroker.federation.lend.home import Home
from meshbroker.federation.protocol.interests import Interest
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.trail import same_place
from meshbroker.log import log

BIND_WAIT_S: Final = 1.0


class FederatedExchanges(ExchangeMesh):
    def __init__(self, home: Home) -> None:
        self._vhost = home.vhost
        self._links = home.links
        self._consent = home.consent
        self.seen = Seen(home.vhost)
        self.twins = Twins(home.vhost, home.consent)
        self.copying = Copying(home.vhost, home.links, self.twins)
        self.orphans = Orphans(home.vhost, self.copying, self.seen)
        hooks = BufferHooks(self.tapped, self.orphans.follow, self.copying.seal.prepare)
        self.buffers = Buffers(home, self.orphans, hooks)
        self.twins.on_movable = self.orphans.retry
        home.exports = self.buffers

    def review(self) -> None:
        """The settings are new."""
        for exchange in self._vhost.exchanges.values():
            self._follow(exchange)
        self.buffers.review()
        self.orphans.retry_all()

    def exchange_changed(self, exchange: Exchange) -> None:
        self._follow(exchange)
        for buffer in self.buffers.by_name.values():
            buffer.exchange_changed(exchange.name)

    def _follow(self, exchange: Exchange) -> None:
        before = exchange.kept_from_plugin
        exchange.kept_from_plugin = self._why_not_for_plugin(exchange)
        for binding in exchange.outgoing.values():
            self.bound(binding)
        taken = any(is_rabbit_federation(binding.destination) for binding in exchange.outgoing.values())
        if taken and exchange.kept_from_plugin not in ("", before):
            log.warning("%s %s", self._vhost.describe("exchange", exchange.name), exchange.kept_from_plugin)

    def _why_not_for_plugin(self, exchange: Exchange) -> str:
        status = self._consent.for_exchange(exchange, None, [""])
        open_to_all = self._vhost.context.settings.is_open and not (
            exchange.lend_to or exchange.federated is False
        )
        if status == Status.SERVING or open_to_all:  # the plugin takes from an internal exchange too
            return ""
        reasons = {
            Status.NOT_FEDERATED: f"this node does not federate it; {HOW_TO_FEDERATE}",
            Status.RESTRICTED: "a policy has lend_to",
        }
        reason = reasons.get(status, "it is internal, or set not to be federated")
        return f"gives RabbitMQ's federation no copies: {reason}"

    def bound(self, binding: Binding) -> None:
        source, destination = binding.source, binding.destination
        # RabbitMQ's plugin is a link: a binding of its own is one hop further away.
        hops = 2 if is_rabbit_federation(destination) else 1
        twin = destination.name if isinstance(destination, Queue) and is_twin(destination) else ""
        owner = self._links.here if twin else ""
        for link in self._links.by_name.values():
            if hops <= link.export_hops and self._asks_for(link, source):
                interest = Interest(
                    source.name, source.spec.full_kind, binding.key, binding.arguments, twin, owner
                )
                link.interests.add(binding, interest.encode(), hops)
            else:
                link.interests.remove(binding)
        if isinstance(destination, Queue):
            self.twins.changed(destination.name)

    def _asks_for(self, link: Link, exchange: Exchange) -> bool:
        """A retiring node takes the copies that wait for it, and wants no more."""
        return link.federates_exchange(exchange) and not self._vhost.context.alarms.retiring

    def unbound(self, binding: Binding) -> None:
        for link in self._links.by_name.values():
            link.interests.remove(binding)

    def tapped(self, tap: Tap) -> None:
        """A downstream node's interest has changed. Pass it on, to any place but that one."""
        for link in self._links.by_name.values():
            back = link.place == tap.buffer.place or (tap.interest.twin and same_place(link.place, tap.owner))
            onward = tap.hops < link.export_hops and not back
            if onward and tap.binding is not None and self._asks_for(link, tap.binding.source):
                link.interests.add(tap, tap.onward(), tap.hops + 1)
            else:
                link.interests.remove(tap)
        if tap.interest.twin:
            self.twins.tapped(tap)

    def when_bound_upstream(self, binding: Binding, callback: Callable[[], None]) -> bool:
        links = [link for link in self._links.by_name.values() if link.federates_exchange(binding.source)]
        waiting = [link.interests for link in links if link.interests.pending]
        if not waiting:
            return False
        timer = Timer(self._vhost.clock, callback)  # so that it is not called from inside a link's own work
        timer.after(BIND_WAIT_S)
        in_force = Countdown(timer.hasten)
        for interests in waiting:
            interests.when_in_force(in_force.expect())
        in_force.arrive()
        return True

    def remote(self, name: str, key: bytes) -> Destination | None:
        buffer = self.buffers.by_name.get(name)
        return None if buffer is None else buffer.taps.get(key)

    def copies(self, message: Message, destinations: list[Destination]) -> list[Placement]:
        copying = self.copying
        trail = copying.start(message)
        loads = copying.plan(message, destinations, trail)
        return [(each.for_new, copying.pack(message, trail, loads[each], each.max_hops)) for each in loads]
