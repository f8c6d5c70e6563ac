"""Federation in one virtual host: it ties links to queues and exchanges as those come and go."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from meshbroker.broker.clock import Timer
from meshbroker.broker.destination import Destination
from meshbroker.broker.exchange import Binding, Exchange
from meshbroker.broker.mesh import Mesh
from meshbroker.broker.message import Message
from meshbroker.broker.queue import Queue
from meshbroker.broker.routers import PLUGIN_EXCHANGE
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.absences import Absences
from meshbroker.federation.buffer import TAP_KIND, Tap
from meshbroker.federation.buffers import BUFFER_KIND, Buffers
from meshbroker.federation.consent import Consent
from meshbroker.federation.copies import is_twin
from meshbroker.federation.demand import Demand
from meshbroker.federation.interests import Interest
from meshbroker.federation.lender import Lender
from meshbroker.federation.link import Link
from meshbroker.federation.places import place_of
from meshbroker.federation.replies import Replies
from meshbroker.federation.seen import SEEN_KIND, Seen
from meshbroker.federation.supply import QueueSupply
from meshbroker.federation.survey import Surveys
from meshbroker.federation.trail import Trail

if TYPE_CHECKING:
    from meshbroker.federation.agent import Agent

BIND_WAIT_S: Final = 1.0
_MOST_HOPS: Final = 255
_ABSENCE_S: Final = 3600.0


class Site(Mesh):
    def __init__(self, agent: "Agent", vhost: VirtualHost) -> None:
        self.agent = agent
        self.vhost: VirtualHost = vhost
        self.place = place_of(vhost.broker.name, vhost.name)
        self.consent = Consent(vhost)
        self.links: dict[str, Link] = {}  # by name, the highest priority first
        self.lenders: dict[tuple[str, str, str, str], Lender] = {}
        self.demands: dict[str, dict[Demand, None]] = {}  # what other nodes want, by queue name
        self.replies: Replies = Replies(self)
        self.seen: Seen = Seen(vhost.journal, vhost.name, self._stored(SEEN_KIND))
        self.buffers: Buffers = Buffers(self)
        self.surveys: Surveys = Surveys(self)
        self.absences: Absences = Absences(vhost.clock, _ABSENCE_S)  # of those whose session has ended
        self._origin = vhost.broker.token()  # of the copies that start here, in this boot
        self._last_export = 0
        vhost.mesh = self
        self.buffers.restore(self._stored(BUFFER_KIND), self._stored(TAP_KIND))

    def set_links(self, links: list[Link]) -> None:
        self.consent = Consent(self.vhost)
        self.links = {link.name: link for link in sorted(links, key=lambda link: -link.settings.priority)}
        for queue in list(self.vhost.queues.values()):
            self.queue_declared(queue)
        for exchange in self.vhost.exchanges.values():
            for binding in exchange.incoming:
                self.bound(binding)
        for buffer in self.buffers.by_name.values():
            for tap in buffer.taps.values():
                self.tapped(tap)

    def lender_ended(self, lender: Lender) -> None:
        del self.lenders[lender.key]
        self.buffers.drop_if_unused(lender.buffer_name)
        self.absences.note(lender.borrower, lender.absence, lender.since)
        self.agent.lender_ended()

    # Queues

    def queue_declared(self, queue: Queue) -> None:
        links = [link for link in self.links.values() if link.federates(queue)]
        if not isinstance(queue.supply, QueueSupply) or queue.supply.links != links:
            self._stop_borrowing(queue)
            if links:
                queue.supply = QueueSupply(queue, links)
                queue.wake()
        for binding in queue.incoming:
            self.bound(binding)
        self.reconnect_demands(queue.name)

    def queue_deleted(self, queue: Queue) -> None:
        self._stop_borrowing(queue)
        self.buffers.queue_deleted(queue)
        self.reconnect_demands(queue.name)

    def reconnect_demands(self, queue_name: str) -> None:
        for demand in self.demands.get(queue_name, ()):
            demand.connect()

    def _stop_borrowing(self, queue: Queue) -> None:
        if isinstance(queue.supply, QueueSupply):
            queue.supply.end()
            queue.supply = None

    # Exchanges

    def exchange_declared(self, exchange: Exchange) -> None:
        for buffer in self.buffers.by_name.values():
            buffer.exchange_changed(exchange.name)

    def exchange_deleted(self, exchange: Exchange) -> None:
        self.exchange_declared(exchange)

    def bound(self, binding: Binding) -> None:
        source, destination = binding.source, binding.destination
        # RabbitMQ's plugin is a link: a binding of its own is one hop further away.
        hops = 2 if isinstance(destination, Exchange) and destination.spec.kind == PLUGIN_EXCHANGE else 1
        twin = destination.name if isinstance(destination, Queue) and is_twin(destination) else ""
        owner = self.vhost.broker.name if twin else ""
        for link in self.links.values():
            if hops <= link.export_hops and link.federates_exchange(source):
                interest = Interest(
                    source.name, source.spec.kind, binding.key, binding.arguments, twin, owner
                )
                link.interests.add(binding, interest.encode(), hops)

    def unbound(self, binding: Binding) -> None:
        for link in self.links.values():
            link.interests.remove(binding)

    def tapped(self, tap: Tap) -> None:
        """A downstream node's interest has changed. Pass it on, to any node but that one."""
        for link in self.links.values():
            onward = tap.hops < link.export_hops and link.name not in (
                tap.buffer.borrower,
                tap.interest.owner,
            )
            if onward and tap.binding is not None and link.federates_exchange(tap.binding.source):
                link.interests.add(tap, tap.raw, tap.hops + 1)
            else:
                link.interests.remove(tap)

    def when_bound_upstream(self, binding: Binding, callback: Callable[[], None]) -> bool:
        links = [link for link in self.links.values() if link.federates_exchange(binding.source)]
        waiting = [link.interests for link in links if link.interests.pending]
        if waiting:
            gate = _Gate(self.vhost, len(waiting), callback)
            for interests in waiting:
                interests.when_in_force(gate.arrive)
        return len(waiting) > 0

    def export(self, message: Message, destinations: list[Destination]) -> int:
        trail = self.adopt(Trail("", 0, _MOST_HOPS))
        trail.dead = message.dead
        trail.extra_keys = message.cc_keys() + message.blind_keys()
        result = 0
        for buffer, copy in self.buffers.plan(message, destinations, trail):
            copy.provisional = message.provisional
            result |= self.buffers.publish(buffer, copy, relayed=False)
        return result

    def adopt(self, nameless: Trail) -> Trail:
        """Give an identity to a message that enters the mesh here."""
        self._last_export += 1
        trail = Trail(self._origin, self._last_export, nameless.hops_left)
        trail.extra_keys = nameless.extra_keys
        return trail

    # Replies

    def has_reply_route(self, name: str) -> bool:
        return self.replies.routes.get(name, "") is not None

    def send_reply(self, message: Message, done: Callable[[int], None]) -> None:
        self.replies.send(message, {}, done)

    def _stored(self, kind: str) -> list[dict[str, Any]]:
        return [each for each in self.vhost.broker.restored.get(kind, []) if each["vhost"] == self.vhost.name]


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
