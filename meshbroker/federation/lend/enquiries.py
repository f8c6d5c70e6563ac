"""Enquiries from a borrower: what it may be told, and passing on those that are for a node further on."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.restriction import allows
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.consent import refusal
from meshbroker.federation.lend.session import LendSession
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.enquiries import (
    MOST_OPEN,
    MOST_REQUEST_BYTES,
    REFUSED,
    UNREACHABLE,
    Enquiry,
    parts_of,
)
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import MOST_HOPS, names_on
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes, to_text

_OBSERVER: Final = "observer"
_MOST_UNSENT_BYTES: Final = 8 << 20


class Asker:
    """Whoever an enquiry is from. With no session that is this node, which checks its own callers."""

    def __init__(self, vhost: VirtualHost, enquiry: Enquiry, session: LendSession | None) -> None:
        self.vhost = vhost
        self.enquiry = enquiry
        self.local = session is None
        self.observes = session is None or (enquiry.observes and _OBSERVER in session.access.tags)
        self._session = session
        self._reached = names_on(enquiry.path)

    def borrows(self, queue_name: str) -> bool:
        """Whether it would be lent that queue's messages."""
        session = self._session
        if session is None:
            return True
        if self.enquiry.queue not in ("", queue_name):  # the relays have judged only that one
            return False
        return self.enquiry.borrows and session.status_of(queue_name, self.enquiry.path) == Status.SERVING

    def counts(self, queue_name: str) -> bool:
        """Whether it may have that queue's figures."""
        return self.observes or self.borrows(queue_name)

    def may_have(self, restriction: str) -> bool:
        return not restriction or all(allows(restriction, node) for node in self._reached)

    def may_go_on(self, link: Link) -> bool:
        return self.observes or self.borrows_through(link)

    def borrows_through(self, link: Link) -> bool:
        queue = self.vhost.queues.get(self.enquiry.queue)
        if queue is None or len(self.enquiry.path) >= link.settings.max_hops:
            return False
        return link.federates(queue) and self.borrows(queue.name)

    def why_not_lent(self, queue: Queue) -> str:
        session, path = self._session, self.enquiry.path
        if session is None or not self.enquiry.borrows:
            return "a node on the way would not pass it on"
        return refusal(session.status_of(queue.name, path), queue, session.access, session.borrower, path)

    def why_limited(self) -> str:
        session = self._session
        if session is None or _OBSERVER in session.access.tags:
            return "it tells this caller only of the queues that it would lend"
        lack = f"user {session.access.user!r} needs the tag {_OBSERVER} there"
        return f"it tells only of the queues that it would lend: {lack}"


Answerer = Callable[[Asker], None]  # it sees to it that the enquiry is heard, once


def answer_nothing(asker: Asker) -> None:
    asker.enquiry.fail(REFUSED, "it answers no enquiries")


class Enquiries:
    """Those of one connection."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._open = 0

    def receive(self, session: LendSession, method: protocol.Enquire) -> None:
        route = to_text(method.route).split()
        too_large = len(method.request) + len(method.route) > MOST_REQUEST_BYTES
        if too_large or len(route) + len(method.path) > MOST_HOPS or self._open >= MOST_OPEN:
            raise AmqpError(Code.COMMAND_INVALID, "a link.enquire is too large, or one too many")
        endpoint = session.endpoint

        def heard(outcome: int, answer: bytes) -> None:
            self._open -= 1
            if endpoint is None or session.endpoint is not endpoint:
                return
            if endpoint.outbox.unsent_bytes > _MOST_UNSENT_BYTES:
                outcome, answer = UNREACHABLE, to_bytes(f"the link from {session.borrower} is too busy")
            for part in parts_of(method.enquiry, outcome, answer):
                session.send(part)

        enquiry = Enquiry(route, method.queue, method.request, heard)
        enquiry.path = session.vouch(method.path)
        enquiry.observes, enquiry.borrows = method.observes, method.borrows
        self._open += 1
        asker = Asker(session.vhost, enquiry, session)
        if not route:
            self._answerer(asker)
            return
        links = session.home.links
        link = links.by_name.get(route[0])
        if not asker.observes and (link is None or not asker.may_go_on(link)):
            enquiry.fail(REFUSED, f"{session.vhost.context.name} does not ask on: {asker.why_limited()}")
            return
        if link is not None and enquiry.queue:
            enquiry.borrows = asker.borrows_through(link)
        enquiry.observes = asker.observes
        links.enquire(enquiry)
