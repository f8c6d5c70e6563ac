"""Federation in one virtual host: it ties links to queues and exchanges as those come and go."""

from collections.abc import Callable

from meshbroker.broker.base.message import Message
from meshbroker.broker.mesh import Mesh
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding, Destination, Exchange
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.links import Links
from meshbroker.federation.exchanges.exchanges import FederatedExchanges
from meshbroker.federation.lend.absences import Absences
from meshbroker.federation.lend.answers import Answers
from meshbroker.federation.lend.home import Home
from meshbroker.federation.queues.overtaking import OvertakeCheck
from meshbroker.federation.queues.supply import QueueSupply


class VhostFederation(Mesh):
    def __init__(self, vhost: VirtualHost, refusals: Absences, on_disconnect: Callable[[], None]) -> None:
        self.vhost = vhost
        self.links = Links(vhost)
        self.home = Home(vhost, self.links, refusals, on_disconnect)
        self.exchanges = FederatedExchanges(self.home)
        self.answers = Answers(self.links)
        vhost.mesh = self
        self.exchanges.buffers.restore()
        self.home.restore()

    def set_links(self, links: list[Link]) -> None:
        self.home.consent.configure(self.vhost.context.settings)
        self.links.by_name = {
            link.name: link for link in sorted(links, key=lambda link: -link.settings.priority)
        }
        for queue in list(self.vhost.queues.values()):
            self.queue_declared(queue)
        self.exchanges.review()

    # Queues

    def queue_declared(self, queue: Queue) -> None:
        links = [link for link in self.links.by_name.values() if link.federates(queue)]
        if not isinstance(queue.supply, QueueSupply) or not queue.supply.is_for(links):
            overtakes = queue.supply.overtakes if isinstance(queue.supply, QueueSupply) else OvertakeCheck()
            self._stop_borrowing(queue)
            if links:
                queue.supply = QueueSupply(queue, links, overtakes)
                queue.wake()
        for binding in queue.incoming:
            self.bound(binding)
        self.home.reconnect_wants(queue.name)

    def sees_to_deletion(self, queue: Queue) -> bool:
        return self.exchanges.buffers.sees_to_deletion(queue)

    def queue_deleted(self, queue: Queue) -> None:
        self._stop_borrowing(queue)
        self.exchanges.orphans.forget(queue)
        self.home.deleted.add(queue)
        self.home.reconnect_wants(queue.name)

    def _stop_borrowing(self, queue: Queue) -> None:
        if isinstance(queue.supply, QueueSupply):
            queue.supply.end()
            queue.supply = None

    # Exchanges

    def exchange_changed(self, exchange: Exchange) -> None:
        self.exchanges.changed(exchange)

    def bound(self, binding: Binding) -> None:
        self.exchanges.bound(binding)

    def unbound(self, binding: Binding) -> None:
        self.exchanges.unbound(binding)

    def when_bound_upstream(self, binding: Binding, callback: Callable[[], None]) -> bool:
        return self.exchanges.when_bound_upstream(binding, callback)

    def copies(self, message: Message, destinations: list[Destination]) -> list[tuple[Destination, Message]]:
        return self.exchanges.copies(message, destinations)

    # Replies

    def has_reply_route(self, name: str) -> bool:
        return self.links.replies.routes.get(name, "") is not None

    def send_reply(self, message: Message, done: Callable[[int], None]) -> None:
        self.links.send_reply(message, {}, done)
