"""Federation in one virtual host: it ties links to queues and exchanges as those come and go."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.mesh import Mesh
from meshbroker.broker.queues.consumers import evict
from meshbroker.broker.queues.loan_book import LOANS_KIND, PASSED_ON, SOLE, LoanBook, Signer
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.destination import Destination
from meshbroker.broker.routing.exchange import Binding, Exchange
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.consent import Consent
from meshbroker.federation.exchanges.buffers import Buffers
from meshbroker.federation.exchanges.exchanges import FederatedExchanges
from meshbroker.federation.lend.absences import Absences
from meshbroker.federation.lend.answers import Surveys, borrower_of
from meshbroker.federation.lend.deleted_queues import DeletedQueues
from meshbroker.federation.lend.session import Lender
from meshbroker.federation.lend.want import Demand
from meshbroker.federation.protocol.places import place_of
from meshbroker.federation.queues.overtaking import Order
from meshbroker.federation.queues.supply import QueueSupply
from meshbroker.federation.replies.ways import Replies

if TYPE_CHECKING:
    from meshbroker.federation.agent import Agent

log: Final = logging.getLogger("meshbroker")

_ABSENCE_S: Final = 3600.0


class Site(Mesh):
    def __init__(self, agent: "Agent", vhost: VirtualHost) -> None:
        self.agent = agent
        self.vhost: VirtualHost = vhost
        self.place = place_of(vhost.broker.name, vhost.name)
        self.consent = Consent(vhost)
        self.links: dict[str, Link] = {}  # by name, the highest priority first
        self.leaving: list[Link] = []  # no longer in the settings, but with loans to settle
        self.lenders: dict[tuple[str, str, str, str], Lender] = {}
        self.demands: dict[str, dict[Demand, None]] = {}  # what other nodes want, by queue name
        self.deleted = DeletedQueues(vhost, self._finish_books)
        self.replies: Replies = Replies(self)
        self.exchanges: FederatedExchanges = FederatedExchanges(self)
        self.buffers: Buffers = Buffers(self)
        self.surveys: Surveys = Surveys(self)
        self.absences: Absences = Absences(vhost.clock, _ABSENCE_S)  # of those whose session has ended
        vhost.mesh = self
        self.buffers.restore()
        self._restore_books()

    def set_links(self, links: list[Link]) -> None:
        self.consent = Consent(self.vhost)
        self.links = {link.name: link for link in sorted(links, key=lambda link: -link.settings.priority)}
        for queue in list(self.vhost.queues.values()):
            self.queue_declared(queue)
        self.exchanges.review()

    def lender_ended(self, lender: Lender) -> None:
        del self.lenders[lender.key]
        self.deleted.review.schedule()
        self.buffers.drop_if_unused(lender.buffer_name)
        self.absences.note(lender.borrower, lender.absence, lender.since)
        self.review_reclaiming()
        self.agent.lender_left()

    def link_named(self, name: str) -> Link | None:
        return self.links.get(name) or next((link for link in self.leaving if link.name == name), None)

    # Loans from before a restart

    def awaits_claims_for(self, link: Link) -> bool:
        """Whether a borrower may yet reclaim what this node relayed to it, perhaps from that upstream."""
        return any(
            book.uses[lender.signer] & PASSED_ON
            for lender in self.lenders.values()
            if lender.place != link.place
            for book in lender.signer.awaited_by
        )

    def review_reclaiming(self) -> None:
        for link in [*self.links.values(), *self.leaving]:
            link.session.review_reclaiming()

    def books_named(self, name: str) -> list[LoanBook]:
        queue = self.vhost.queues.get(name)
        living = [] if queue is None or queue.lending is None else [queue.lending.book]
        return living + self.deleted.books.get(name, [])

    def _finish_books(self, signers: set[Signer]) -> None:
        for lender in self.lenders.values():
            if lender.signer in signers:
                lender.keep()

    def _restore_books(self) -> None:
        for fields in self.stored(LOANS_KIND):
            borrowers: dict[Signer, int] = {}
            for uses, memory, user, node, vhost, store_id in fields["borrowers"]:
                key = (user, node, vhost, store_id)
                if key not in self.lenders:
                    self.lenders[key] = Lender(self, key, memory)
                    log.info("what %s may have borrowed is held back, for it to reclaim", node)
                borrowers[self.lenders[key].signer] = uses
            name, deletion = fields["name"], fields.get("deletion", "")
            is_gone = deletion or name not in self.vhost.queues
            queue = self.deleted.stand_in(name) if is_gone else self.vhost.queues[name]
            book = queue.lends().book
            book.deletion = deletion
            book.restore(fields["bound"], fields["in_doubt"], borrowers)
            if is_gone:
                queue.destroy()
                self.deleted.add(queue)
        for lender in self.lenders.values():
            lender.wait()  # only now, as its books decide for how long

    # Queues

    def queue_declared(self, queue: Queue) -> None:
        links = [link for link in self.links.values() if link.federates(queue)]
        if not isinstance(queue.supply, QueueSupply) or not queue.supply.is_for(links):
            order = queue.supply.order if isinstance(queue.supply, QueueSupply) else Order()
            self._stop_borrowing(queue)
            if links:
                queue.supply = QueueSupply(queue, links, order)
                queue.wake()
        for binding in queue.incoming:
            self.bound(binding)
        self.reconnect_demands(queue.name)

    def sees_to_deletion(self, queue: Queue) -> bool:
        return self.buffers.sees_to_deletion(queue)

    def queue_deleted(self, queue: Queue) -> None:
        self._stop_borrowing(queue)
        self.buffers.queue_deleted(queue)
        self.deleted.add(queue)
        self.reconnect_demands(queue.name)

    def recall(self, queue: Queue, node: str) -> int:
        """Take back the loans that are at or beyond that node, or all for "". Returns how many."""
        loans = [
            entry
            for lender in self.lenders.values()
            for entry in lender.loans.open.values()
            if entry.holder is not None
            and entry.holder.queue is queue
            and node in ("", lender.borrower, borrower_of(entry.holder))
        ]
        evict(loans, f"an operator at {self.vhost.broker.name} has recalled this consumer's loans")
        return len(loans) + self._stop_waiting(queue, node)

    def _stop_waiting(self, queue: Queue, node: str) -> int:
        """For borrowers that are away. A sole consumer may still be at work, so it has its grace."""
        if queue.lending is None:
            return 0
        book = queue.lending.book
        held_back = len(book.held_back)
        for lender in self.lenders.values():
            away = lender.endpoint is None and lender.signer in book.awaited
            if away and node in ("", lender.borrower) and not book.uses[lender.signer] & SOLE:
                book.doubt()
                book.release(lender.signer)
        self.review_reclaiming()
        return held_back - len(book.held_back)

    def reconnect_demands(self, queue_name: str) -> None:
        for demand in self.demands.get(queue_name, ()):
            demand.connect()

    def _stop_borrowing(self, queue: Queue) -> None:
        if isinstance(queue.supply, QueueSupply):
            queue.supply.end()
            queue.supply = None

    # Exchanges

    def exchange_declared(self, exchange: Exchange) -> None:
        self.exchanges.changed(exchange)

    def exchange_deleted(self, exchange: Exchange) -> None:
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
        return self.replies.routes.get(name, "") is not None

    def send_reply(self, message: Message, done: Callable[[int], None]) -> None:
        self.replies.send(message, {}, done)

    def stored(self, kind: str) -> list[dict[str, Any]]:
        return [each for each in self.vhost.broker.restored.get(kind, []) if each["vhost"] == self.vhost.name]
