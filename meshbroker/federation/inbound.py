"""A connection from a borrower: it finds the session that the connection belongs to."""

import hmac
from typing import Final

from meshbroker.amqp091.peers import Peer
from meshbroker.auth.access import Access
from meshbroker.broker.queues.loan_book import BorrowerKey
from meshbroker.config.checks import NODE_NAME
from meshbroker.federation.lend.absences import Cause
from meshbroker.federation.lend.enquiries import Answerer, Enquiries
from meshbroker.federation.lend.home import objection_to
from meshbroker.federation.lend.session import LendSession
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.retiring.heir import Inheritance
from meshbroker.federation.vhost import VhostFederation
from meshbroker.wire.amqp091.frames import FRAME_MAX, FrameWriter
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes

MAX_SESSIONS: Final = 10_000
_MOST_LOANS: Final = 1 << 60


class Inbound(Peer):
    def __init__(
        self, federation: VhostFederation, writer: FrameWriter, access: Access, answerer: Answerer
    ) -> None:
        self._enquiries = Enquiries(answerer)
        self._inheritance = Inheritance(federation.heir)
        self._federation = federation
        self._writer = writer
        self._endpoint = writer.endpoint
        self._access = access
        self._session: LendSession | None = None

    def handle(self, method: Method) -> None:
        session = self._session
        if session is None:
            if not isinstance(method, protocol.Attach):
                raise AmqpError(Code.COMMAND_INVALID, f"{method.NAME} before link.attach")
            self._attach(method)
        elif session.endpoint is self._endpoint:
            try:
                if isinstance(method, protocol.Ask):
                    self._federation.answers.answer(session, method)
                elif isinstance(method, protocol.Enquire):
                    self._enquiries.receive(session, method)
                elif isinstance(method, protocol.Bequest):
                    self._inheritance.receive(session, method)
                elif isinstance(method, protocol.Export | protocol.Bind | protocol.Sync):
                    self._federation.exchanges.buffers.handle(session, method)
                else:
                    session.handle(method)
            except AmqpError:
                session.end()  # the two ends no longer agree, so there is nothing to resume
                raise

    def drained(self) -> None:
        if self._session is not None and self._session.endpoint is self._endpoint:
            self._session.drained()

    def expelled(self) -> None:
        if self._session is not None and self._session.endpoint is self._endpoint:
            self._session.expel()

    def closed(self) -> None:
        if self._session is not None and self._session.endpoint is self._endpoint:
            self._session.cut()

    def _attach(self, attach: protocol.Attach) -> None:
        home = self._federation.home
        if self._writer.frame_max != FRAME_MAX or home.vhost.stopping:
            raise AmqpError(Code.NOT_ALLOWED, f"a link needs a running node and a frame_max of {FRAME_MAX}")
        if attach.last_loan > _MOST_LOANS:
            raise AmqpError(Code.SYNTAX_ERROR, "link.attach names an impossible loan")
        if not NODE_NAME.fullmatch(attach.node):
            raise AmqpError(Code.SYNTAX_ERROR, f"link.attach gives {attach.node!r}, which is no node's name")
        access = self._access
        if objection := objection_to(access, attach.node):
            home.refusals.note(attach.node, Cause.REFUSED, home.vhost.clock.now)
            raise AmqpError(Code.ACCESS_REFUSED, objection)
        key = BorrowerKey(access.user, attach.node, attach.vhost, attach.store_id)
        session = home.sessions.get(key) or self._under_another_user(key, attach.memory)
        if session is None:
            if len(home.sessions) >= MAX_SESSIONS:
                raise AmqpError(Code.RESOURCE_ERROR, f"this vhost has {MAX_SESSIONS} links already")
            session = home.sessions[key] = LendSession(home, key, attach.memory)
        elif (attach.boots, attach.attempt) <= session.attached_as:
            raise AmqpError(Code.NOT_ALLOWED, f"a later attach of {attach.node} has been seen")
        session.fence()
        if session.signer.key != key:
            home.sessions[key] = home.sessions.pop(session.signer.key)
            session.change_user(access.user)
        self._session = session
        session.access = access
        session.attached_as = (attach.boots, attach.attempt)
        session.connect(self._writer, attach)

    def _under_another_user(self, key: BorrowerKey, memory: str) -> LendSession | None:
        """A session belongs to the user that made it, unless its own borrower has changed logins."""
        for session in self._federation.home.sessions.values():
            same = hmac.compare_digest(to_bytes(session.signer.memory), to_bytes(memory))
            if memory and same and session.signer.key._replace(user=key.user) == key:
                return session
        return None
