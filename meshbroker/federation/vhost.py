"""Federation in one virtual host: it joins the parts, and ties links to queues as those come and go."""

from collections.abc import Callable

from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.vhost import QueueMesh, VirtualHost
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.links import Links
from meshbroker.federation.exchanges.exchanges import FederatedExchanges
from meshbroker.federation.lend.absences import Absences
from meshbroker.federation.lend.answers import Answers
from meshbroker.federation.lend.home import Home
from meshbroker.federation.retiring.heir import Heir
from meshbroker.federation.supply import OvertakeCheck, QueueSupply


class VhostFederation(QueueMesh):
    def __init__(self, vhost: VirtualHost, refusals: Absences, on_disconnect: Callable[[], None]) -> None:
        self.vhost = vhost
        self.links = Links(vhost)
        self.home = Home(vhost, self.links, refusals, on_disconnect)
        self.exchanges = FederatedExchanges(self.home)
        self.heir = Heir(vhost)
        self.answers = Answers(self.links)
        vhost.queue_mesh, vhost.exchange_mesh = self, self.exchanges
        self.exchanges.buffers.restore()
        self.home.restore()

    def set_links(self, links: list[Link]) -> None:
        self.home.consent.configure(self.vhost.context.settings)
        ranked = sorted(links, key=lambda link: -link.settings.priority)
        self.links.by_name = {link.name: link for link in ranked}
        for queue in list(self.vhost.queues.values()):
            self.queue_declared(queue)
        self.exchanges.review()

    def dissolve(self) -> None:
        """Its virtual host is being deleted, and another of the same name must inherit nothing."""
        for session in list(self.home.sessions.values()):
            session.fence()
            session.end()
        for buffer in list(self.exchanges.buffers.by_name.values()):
            self.exchanges.buffers.drop(buffer)
        self.exchanges.seen.keep_only(0)
        self.exchanges.copying.seal.forget()
        self.links.replies.clear()
        self.heir.forget()

    def queue_declared(self, queue: Queue) -> None:
        links = [link for link in self.links.by_name.values() if link.federates(queue)]
        if not isinstance(queue.supply, QueueSupply) or not queue.supply.is_for(links):
            overtakes = queue.supply.overtakes if isinstance(queue.supply, QueueSupply) else OvertakeCheck()
            self._stop_borrowing(queue)
            if links:
                queue.supply = QueueSupply(queue, links, overtakes, self.links.ask)
                queue.wake()
        for binding in queue.incoming:
            self.exchanges.bound(binding)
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

    def has_reply_route(self, name: str) -> bool:
        return self.links.replies.routes.get(name, "") is not None

    def send_reply(self, message: Message, done: Callable[[int], None]) -> None:
        self.links.send_reply(message, {}, done)
