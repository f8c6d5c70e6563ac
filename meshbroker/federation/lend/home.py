"""One virtual host as a home: the sessions of those who borrow from it."""

from collections.abc import Callable
from typing import Final

from meshbroker.auth.access import Access
from meshbroker.broker.base.message import Message, evict
from meshbroker.broker.queues.loan_book import LOANS_KIND, PASSED_ON, SOLE, BorrowerKey, LoanBook, Signer
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.links import Links
from meshbroker.federation.consent import Consent
from meshbroker.federation.lend.absences import Absences
from meshbroker.federation.lend.deleted_queues import DeletedQueues
from meshbroker.federation.lend.loans import holder_of
from meshbroker.federation.lend.session import LendSession
from meshbroker.federation.lend.want import IncomingWant
from meshbroker.log import log

_ABSENCE_S: Final = 3600.0


class Exports:
    """What sessions need of the buffers that hold copies for their borrowers."""

    def serves(self, session: LendSession) -> bool:
        raise NotImplementedError

    def disconnected(self, session: LendSession) -> None:
        raise NotImplementedError

    def ended(self, session: LendSession) -> None:
        raise NotImplementedError

    def take_back(self, shares: Message, done: Callable[[int], None]) -> None:
        raise NotImplementedError


class Home:
    def __init__(
        self, vhost: VirtualHost, links: Links, refusals: Absences, on_disconnect: Callable[[], None]
    ) -> None:
        self.vhost = vhost
        self.links = links  # by which it relays
        self.refusals = refusals
        self.on_disconnect = on_disconnect
        self.on_linked: Callable[[str], None] = lambda borrower: None
        self.consent = Consent(vhost.context.settings, vhost.name)
        self.exports = Exports()
        self.sessions: dict[BorrowerKey, LendSession] = {}
        self.wants: dict[str, dict[IncomingWant, None]] = {}  # by queue name
        self.deleted = DeletedQueues(vhost.clock, self._finish_books)
        self.absences = Absences(vhost.clock, _ABSENCE_S)  # of those whose session has ended

    def review_access(self, changed: dict[str, Access]) -> None:
        """`changed` is by user."""
        for session in list(self.sessions.values()):
            if session.endpoint is None or session.access.revoked:
                continue
            if objection_to(session.access, session.borrower):
                session.cut_off()
            elif session.access.user in changed:
                for want in session.wants.values():
                    want.connect()

    def session_connected(self, session: LendSession) -> None:
        self.absences.forget(session.borrower)
        self.refusals.forget(session.borrower)
        self.on_linked(session.borrower)

    def session_ended(self, session: LendSession) -> None:
        del self.sessions[session.signer.key]
        self.deleted.review.schedule()
        self.exports.ended(session)
        self.absences.note(session.borrower, session.absence, session.since)
        self.review_reclaiming()
        self.on_disconnect()

    def reconnect_wants(self, queue_name: str) -> None:
        for want in self.wants.get(queue_name, ()):
            want.connect()

    def recall(self, queue: Queue, node: str) -> int:
        """Take back the loans that are at or beyond that node, or all for "". Returns how many."""
        loans = [
            entry
            for session in self.sessions.values()
            for entry in session.loans.open.values()
            if holder_of(entry).queue is queue and node in ("", session.borrower, holder_of(entry).node)
        ]
        evict(loans, f"an operator at {self.vhost.context.name} has recalled this consumer's loans")
        return len(loans) + self._stop_waiting(queue, node)

    def _stop_waiting(self, queue: Queue, node: str) -> int:
        """For borrowers that are away. A sole consumer may still be at work, so it has its grace."""
        if queue.lending is None:
            return 0
        book = queue.lending.book
        held_back = len(book.held_back)
        for session in self.sessions.values():
            away = session.endpoint is None and session.signer in book.awaited
            if away and node in ("", session.borrower) and not book.uses[session.signer] & SOLE:
                book.doubt()
                book.release(session.signer)
        self.review_reclaiming()
        return held_back - len(book.held_back)

    def awaits_claims_for(self, link: Link) -> bool:
        """Whether a borrower may yet reclaim what this node relayed to it, perhaps from that upstream."""
        return any(
            book.uses[session.signer] & PASSED_ON
            for session in self.sessions.values()
            if session.place != link.place
            for book in session.signer.awaited_by
        )

    def review_reclaiming(self) -> None:
        for link in self.links.all:
            link.session.review_reclaiming()

    def books_named(self, name: str) -> list[LoanBook]:
        queue = self.vhost.queues.get(name)
        living = [] if queue is None or queue.lending is None else [queue.lending.book]
        return living + self.deleted.books.get(name, [])

    def restore(self) -> None:
        for fields in self.vhost.restored(LOANS_KIND):
            borrowers: dict[Signer, int] = {}
            for uses, memory, user, node, vhost, store_id in fields["borrowers"]:
                key = BorrowerKey(user, node, vhost, store_id)
                if key not in self.sessions:
                    self.sessions[key] = LendSession(self, key, memory)
                    log.info("what %s may have borrowed is held back, for it to reclaim", node)
                borrowers[self.sessions[key].signer] = uses
            name, deletion = fields["name"], fields.get("deletion", "")
            is_gone = deletion or name not in self.vhost.queues
            # Loans are counted on a queue.
            queue = self.vhost.stand_in_for(name) if is_gone else self.vhost.queues[name]
            book = queue.lends().book
            book.deletion = deletion
            book.restore(fields["bound"], fields.get("floor", [0]), fields["in_doubt"], borrowers)
            if is_gone:
                queue.destroy()
                self.deleted.add(queue)
        for session in self.sessions.values():
            session.wait()  # only now, as its books decide for how long

    def _finish_books(self, signers: set[Signer]) -> None:
        for session in self.sessions.values():
            if session.signer in signers:
                session.keep()


def objection_to(access: Access, node: str) -> str:
    if "link" not in access.tags:
        return f'user {access.user!r} may open no link; add "link" to its tags'
    if access.nodes and not access.vouches_for(node):
        return f"user {access.user!r} may open no link for {node!r}; add that name to its nodes"
    return ""
