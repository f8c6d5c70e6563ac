"""A connection from a borrower: it finds the session that the connection belongs to."""

import hmac
from typing import TYPE_CHECKING, Final

from meshbroker.amqp091.peers import Peer
from meshbroker.auth.access import Access
from meshbroker.config.checks import NODE_NAME
from meshbroker.federation.lend.session import Lender
from meshbroker.federation.permissions import objection_to
from meshbroker.federation.protocol import methods as link
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.outbox import FRAME_MAX
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes

if TYPE_CHECKING:
    from meshbroker.federation.vhost import Site

MAX_SESSIONS: Final = 10_000
_MOST_LOANS: Final = 1 << 60


class Inbound(Peer):
    def __init__(self, site: "Site", endpoint: Endpoint, access: Access) -> None:
        self._site = site
        self._endpoint = endpoint
        self._access = access
        self._lender: Lender | None = None

    def handle(self, method: Method) -> None:
        lender = self._lender
        if lender is None:
            if not isinstance(method, link.Attach):
                raise AmqpError(Code.COMMAND_INVALID, f"{method.NAME} before link.attach")
            self._attach(method)
        elif lender.endpoint is self._endpoint:
            try:
                lender.handle(method)
            except AmqpError:
                lender.end()  # the two ends no longer agree, so there is nothing to resume
                raise

    def drained(self) -> None:
        if self._lender is not None and self._lender.endpoint is self._endpoint:
            self._lender.drained()

    def expelled(self) -> None:
        if self._lender is not None and self._lender.endpoint is self._endpoint:
            self._lender.expel()

    def closed(self) -> None:
        if self._lender is not None and self._lender.endpoint is self._endpoint:
            self._lender.cut()

    def _attach(self, attach: link.Attach) -> None:
        site = self._site
        if self._endpoint.outbox.frame_max != FRAME_MAX or site.vhost.stopping:
            raise AmqpError(Code.NOT_ALLOWED, f"a link needs a running node and a frame_max of {FRAME_MAX}")
        if attach.last_loan > _MOST_LOANS:
            raise AmqpError(Code.SYNTAX_ERROR, "link.attach names an impossible loan")
        if not NODE_NAME.fullmatch(attach.node):
            raise AmqpError(Code.SYNTAX_ERROR, f"link.attach gives {attach.node!r}, which is no node's name")
        access = self._access
        if objection := objection_to(access, attach.node):
            site.agent.refused(attach.node)
            raise AmqpError(Code.ACCESS_REFUSED, objection)
        key = (access.user, attach.node, attach.vhost, attach.store_id)
        lender = site.lenders.get(key) or self._under_another_user(key, attach.memory)
        if lender is None:
            if len(site.lenders) >= MAX_SESSIONS:
                raise AmqpError(Code.RESOURCE_ERROR, f"this vhost has {MAX_SESSIONS} links already")
            lender = site.lenders[key] = Lender(site, key, attach.memory)
        elif (attach.boots, attach.attempt) <= lender.attached_as:
            raise AmqpError(Code.NOT_ALLOWED, f"a later attach of {attach.node} has been seen")
        lender.fence()
        if lender.key != key:
            site.lenders[key] = site.lenders.pop(lender.key)
            lender.change_user(access.user)
        self._lender = lender
        lender.access = access
        lender.attached_as = (attach.boots, attach.attempt)
        lender.connect(self._endpoint, attach)

    def _under_another_user(self, key: tuple[str, str, str, str], memory: str) -> Lender | None:
        """A session belongs to the user that made it, unless its own borrower has changed logins."""
        for lender in self._site.lenders.values():
            same = hmac.compare_digest(to_bytes(lender.signer.memory), to_bytes(memory))
            if memory and same and lender.key[1:] == key[1:]:
                return lender
        return None
