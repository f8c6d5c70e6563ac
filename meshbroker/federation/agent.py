"""The federation agent: it owns the links, and ties them to queues as those come and go."""

from meshbroker.broker.access import Access
from meshbroker.broker.broker import Broker
from meshbroker.broker.peers import Peer, PeerAcceptor
from meshbroker.broker.queue import Queue
from meshbroker.broker.vhost import Observer, VirtualHost
from meshbroker.config.settings import Url
from meshbroker.federation.borrowing import Borrowing
from meshbroker.federation.lender import Demand, Lender
from meshbroker.federation.link import Link
from meshbroker.federation.outbound import Caller, Outbound
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.outbox import Outbox


class Site(Observer):
    """Federation in one virtual host."""

    def __init__(self, vhost: VirtualHost, links: list[Link]) -> None:
        self.vhost = vhost
        self.links = sorted(links, key=lambda link: -link.settings.priority)
        self.demands: dict[str, dict[Demand, None]] = {}  # what other nodes want, by queue name
        vhost.observers.append(self)
        for queue in vhost.queues.values():
            self.queue_declared(queue)

    def queue_declared(self, queue: Queue) -> None:
        self._stop_borrowing(queue)
        links = [link for link in self.links if link.federates(queue)]
        if links:
            queue.supply = Borrowing(queue, links)
            queue.wake()
        self._reconnect_demands(queue)

    def queue_deleted(self, queue: Queue) -> None:
        self._stop_borrowing(queue)
        self._reconnect_demands(queue)

    def _stop_borrowing(self, queue: Queue) -> None:
        if isinstance(queue.supply, Borrowing):
            queue.supply.end()
            queue.supply = None

    def _reconnect_demands(self, queue: Queue) -> None:
        for demand in self.demands.get(queue.name, ()):
            demand.connect()


class Agent(PeerAcceptor):
    def __init__(self, broker: Broker, attention: list[Endpoint]) -> None:
        self.broker = broker
        self.dials: list[Outbound] = []  # connections that wait for a socket
        self._attention = attention
        self.links = [Link(self, upstream) for upstream in broker.settings.upstreams]
        self._sites = {
            name: Site(vhost, [link for link in self.links if link.settings.vhost == name])
            for name, vhost in broker.vhosts.items()
        }

    def accept(self, vhost: VirtualHost, outbox: Outbox, access: Access) -> Peer:
        return Lender(self._sites[vhost.name], outbox, access)

    def dial(self, caller: Caller, url: Url) -> Outbound:
        broker = self.broker
        name = f"link from {broker.name}"
        connection = Outbound(
            caller, url, name, broker.clock, broker.settings.limits.handshake_s, self._attention
        )
        self.dials.append(connection)
        return connection

    def stop(self) -> None:
        for link in self.links:
            link.stop()
