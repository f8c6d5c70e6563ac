"""How a home carries one borrower's loans from a session to the next, where the borrower reclaims them."""

from typing import TYPE_CHECKING

from meshbroker.broker.base.entry import Entry
from meshbroker.broker.base.message import ACK, GIVE_BACK, INTERRUPT, REJECT
from meshbroker.broker.queues.loan_book import PASSED_ON, LoanBook, uses_of
from meshbroker.broker.storage.page import Stored
from meshbroker.federation.lend.want import LinkHolder
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.places import MOST_HOPS
from meshbroker.federation.protocol.terms import HELD, HOP_BYTES, NO_MESSAGE, Terms, hop_of, read_claims
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.federation.lend.session import Lender


class _Gone(Entry):
    """A message that the restart did not keep. Its consumer still has the queue, if that is for one."""

    def settle(self, outcome: int) -> None:
        pass


def hold_back(lender: "Lender", memory: str) -> None:
    """Its session is over. With another `memory`, it can reclaim only what it had passed on to others."""
    signer, loans = lender.signer, lender.loans
    remembers = memory == signer.memory
    for number, entry in list(loans.open.items()):
        holder = entry.holder
        loans.remove(number, INTERRUPT)
        book = holder.queue.lends().book if holder is not None and (remembers or holder.hops > 1) else None
        if book is not None and book in signer.books and entry.lane_id:
            book.held_back[entry.lane_id, entry.identity] = entry
            book.wait_for(signer)
            book.doubt()
        else:
            entry.settle(INTERRUPT)
    loans.forget()
    if not remembers:
        signer.memory = memory
        for book in signer.books:
            if book in signer.awaited_by:
                book.doubt()
            book.save()


def tidy_books(lender: "Lender", keeping: bool) -> None:
    """The node stops, and leaves in its books only what may be reclaimed."""
    signer, loans = lender.signer, lender.loans
    lending = dict.fromkeys([book.queue for book in signer.awaited_by])
    for number, entry in list(loans.open.items()):
        if entry.holder is not None and entry.holder.booked:
            lending[entry.holder.queue] = None
        else:
            loans.settle(number, INTERRUPT)
    unheard = keeping or len(loans.take_sources()) > 0  # the borrower must tell those settlements again
    for book in list(signer.books):
        if book.queue not in lending and not (unheard and book.uses[signer] & PASSED_ON):
            book.strike(signer)


def reclaim(lender: "Lender", method: link.Reclaim) -> None:
    if len(method.via) % HOP_BYTES or len(method.via) > MOST_HOPS * HOP_BYTES:
        raise AmqpError(Code.SYNTAX_ERROR, "link.reclaim holds a malformed way")
    claims = read_claims(method.claims)
    books = _books_for(lender, method)
    # A user that has since lost its right to read keeps what it holds, as it would through a reload.
    if not books:
        numbers = [number for number, _, outcome in claims if outcome == HELD]
        for number in numbers:
            lender.loans.require_free(number)
        lender.loans.refuse(numbers)
        return
    book = books[0]
    taken = [each for each in claims if each[2] in (HELD, ACK, REJECT)]
    for _, identity, outcome in claims:
        # One that was requeued may since have gone to another borrower, who is yet to reclaim it.
        requeued = book.held_back.get((method.lane, identity))
        if outcome not in (HELD, ACK, REJECT, GIVE_BACK) and isinstance(requeued, Stored):
            requeued.redelivered = True
            requeued.page.note_return(requeued)
    held_in = {
        identity: each
        for each in books
        for _, identity, _ in taken
        if (method.lane, identity) in each.held_back
    }
    passed_on = _pass_on(lender, book, method, [each[1] for each in taken if each[1] not in held_in])
    holder = LinkHolder(lender, book.queue, method.origin, method.holder, method.sole)
    holder.hops = 2 if method.relayed else 1
    for number, identity, outcome in taken:
        lender.loans.require_free(number)
        entry = held_in.get(identity, book).held_back.pop((method.lane, identity), None)
        entry = entry or passed_on.pop(identity, None) or _Gone(NO_MESSAGE)
        entry.holder = holder
        book.queue.lends().lent(holder)
        lender.loans.add(number, entry, entry.message if isinstance(entry, Stored) else None)
        if outcome != HELD:
            lender.loans.settle(number, outcome)


def _books_for(lender: "Lender", method: link.Reclaim) -> list[LoanBook]:
    """Those that await the borrower, the likeliest first. A deleted queue's has only what was passed on."""
    signer = lender.signer
    books = [book for book in lender.site.books_named(method.queue) if signer in book.awaited]
    if not method.via:
        return [book for book in books if not book.queue.deleted]
    uses = uses_of(method.sole, method.relayed)
    return sorted(books, key=lambda book: (not book.uses[signer] & PASSED_ON, uses & ~book.uses[signer]))


def _pass_on(
    lender: "Lender", book: LoanBook, method: link.Reclaim, identities: list[int]
) -> dict[int, Entry]:
    """Those that this node had only relayed are reclaimed from where they came."""
    hop, queue = method.via[:HOP_BYTES], book.queue
    for upstream in lender.site.links.values():
        adopts = hop == hop_of(upstream.name, True)
        if identities and upstream.native and (adopts or hop == hop_of(upstream.name, False)):
            terms = Terms(method.queue, method.lane, method.via[HOP_BYTES:])
            terms.origin, terms.holder, terms.sole = method.origin, method.holder, method.sole
            terms.relayed = True
            loans = upstream.session.pass_on(terms, list(dict.fromkeys(identities)))
            for loan in loans:
                loan.handed_by(queue, adopts)
            return {loan.identity: loan for loan in loans}
    return {}
