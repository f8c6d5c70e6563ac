"""How a home carries one borrower's loans from a session to the next, where the borrower reclaims them."""

from meshbroker.broker.base.message import ACK, GIVE_BACK, INTERRUPT, REJECT, RELEASE, REQUEUE, Entry
from meshbroker.broker.base.notes import checked_notes
from meshbroker.broker.queues.loan_book import PASSED_ON, LoanBook, Signer, uses_of
from meshbroker.broker.storage.stored import Stored
from meshbroker.federation.borrow.links import Links
from meshbroker.federation.lend.loans import LoanHolder, Loans, holder_of
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.loans import HELD, HOP_BYTES, NO_MESSAGE, LoanTerms, hop_of, read_claims
from meshbroker.federation.protocol.places import MOST_HOPS, place_of, sum_of
from meshbroker.wire.values.errors import AmqpError, Code


class _Gone(Entry):
    """A message that the restart did not keep. Its consumer still has the queue, if that is for one."""

    def settle(self, outcome: int) -> None:
        pass


def hold_back(signer: Signer, loans: Loans, memory: str) -> None:
    """Its session is over. With another `memory`, it can reclaim only what it had passed on to others."""
    remembers = memory == signer.memory
    for number, entry in list(loans.open.items()):
        holder = holder_of(entry)
        loans.remove(number, INTERRUPT)
        book = holder.queue.lends().book if remembers or holder.hops > 1 else None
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


def tidy_books(signer: Signer, loans: Loans, keeping: bool) -> None:
    """The node stops, and leaves in its books only what may be reclaimed."""
    lending = dict.fromkeys([book.queue for book in signer.awaited_by])
    for number, entry in list(loans.open.items()):
        if holder_of(entry).booked:
            lending[holder_of(entry).queue] = None
        else:
            loans.settle(number, INTERRUPT)
    unheard = keeping or len(loans.take_sources()) > 0  # the borrower must tell those settlements again
    for book in list(signer.books):
        if book.queue not in lending and not (unheard and book.uses[signer] & PASSED_ON):
            book.strike(signer)


def reclaim(
    signer: Signer, loans: Loans, method: protocol.Reclaim, named: list[LoanBook], links: Links
) -> None:
    """`named` are the books of all queues that have had the name which it gives."""
    if len(method.via) % HOP_BYTES or len(method.via) > MOST_HOPS * HOP_BYTES:
        raise AmqpError(Code.SYNTAX_ERROR, "link.reclaim holds a malformed way")
    claims = read_claims(method.claims)
    notes = checked_notes(method.notes) if method.notes else b""
    books = _books_for(signer, named, method)
    # A user that has since lost its right to read keeps what it holds, as it would through a reload.
    if not books:
        numbers = [number for number, _, outcome in claims if outcome == HELD]
        for number in numbers:
            loans.require_free(number)
        loans.refuse(numbers)
        return
    book = books[0]
    taken = [each for each in claims if each[2] in (HELD, ACK, REJECT)]
    for _, identity, outcome in claims:
        # One that was requeued may since have gone to another borrower, who is yet to reclaim it.
        requeued = book.held_back.get((method.lane, identity))
        if outcome not in (HELD, ACK, REJECT, GIVE_BACK) and isinstance(requeued, Stored):
            if notes:
                requeued.annotate(notes)
            requeued.flag(outcome == RELEASE)
            if outcome == REQUEUE:
                book.queue.dispatcher.back_off_held(requeued)
            requeued.page.note_return(requeued)
    held_in = {
        identity: each
        for each in books
        for _, identity, _ in taken
        if (method.lane, identity) in each.held_back
    }
    holder = LoanHolder(loans, book.queue, signer.key.node, method.origin, method.holder, method.sole)
    holder.hops = 2 if method.path_sum else 1
    holder.path_sum = sum_of([place_of(signer.key.node, signer.key.vhost)], method.path_sum)
    passed_on = _pass_on(links, holder, method, [each[1] for each in taken if each[1] not in held_in])
    for number, identity, outcome in taken:
        loans.require_free(number)
        entry = held_in.get(identity, book).held_back.pop((method.lane, identity), None)
        entry = entry or passed_on.pop(identity, None) or _Gone(NO_MESSAGE)
        entry.holder = holder
        entry.handed_at = book.queue.context.clock.now
        book.queue.lends().lent(holder)
        loans.add(number, entry, entry.message if isinstance(entry, Stored) else None)
        if notes:
            entry.annotate(notes)
        if outcome != HELD:
            loans.settle(number, outcome)
        elif isinstance(entry, Stored) and entry.group:
            book.queue.dispatcher.sorts().groups.reclaim(entry, holder)


def _books_for(signer: Signer, named: list[LoanBook], method: protocol.Reclaim) -> list[LoanBook]:
    """Those that await the borrower, the likeliest first. A deleted queue's has only what was passed on."""
    books = [book for book in named if signer in book.awaited]
    if not method.via:
        return [book for book in books if not book.queue.deleted]
    uses = uses_of(method.sole, method.path_sum != 0)
    return sorted(books, key=lambda book: (not book.uses[signer] & PASSED_ON, uses & ~book.uses[signer]))


def _pass_on(
    links: Links, holder: LoanHolder, method: protocol.Reclaim, identities: list[int]
) -> dict[int, Entry]:
    """Those that this node had only relayed are reclaimed from where they came."""
    hop, queue = method.via[:HOP_BYTES], holder.queue
    for upstream in links.by_name.values():
        adopts = hop == hop_of(upstream.name, True)
        if identities and upstream.native and (adopts or hop == hop_of(upstream.name, False)):
            terms = LoanTerms(method.queue, method.lane, method.via[HOP_BYTES:])
            terms.origin, terms.holder, terms.sole = method.origin, method.holder, method.sole
            terms.path_sum = holder.path_sum
            loans = upstream.session.pass_on(terms, list(dict.fromkeys(identities)))
            for loan in loans:
                loan.handed_by(queue, adopts)
            return {loan.identity: loan for loan in loans}
    return {}
