"""A connection from a borrower: it finds the session that the connection belongs to."""

import logging
from typing import TYPE_CHECKING, Final

from meshbroker.broker.access import Access
from meshbroker.broker.peers import Peer
from meshbroker.federation import methods as link
from meshbroker.federation.lender import Lender
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.methods import Method
from meshbroker.wire.outbox import FRAME_MAX

if TYPE_CHECKING:
    from meshbroker.federation.site import Site

log: Final = logging.getLogger("meshbroker")

MAX_SESSIONS: Final = 10_000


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

    def closed(self) -> None:
        if self._lender is not None and self._lender.endpoint is self._endpoint:
            self._lender.cut()

    def _attach(self, attach: link.Attach) -> None:
        site = self._site
        if self._endpoint.outbox.frame_max != FRAME_MAX or site.vhost.stopping:
            raise AmqpError(Code.NOT_ALLOWED, f"a link needs a running node and a frame_max of {FRAME_MAX}")
        key = (self._access.user, attach.node, attach.vhost, attach.store_id)
        lender = site.lenders.get(key)
        if lender is not None:
            if (attach.boots, attach.attempt) <= lender.attached_as:
                raise AmqpError(Code.NOT_ALLOWED, f"a later attach of {attach.node} has been seen")
            lender.fence()
            if attach.session == lender.session:
                log.info("%s has resumed its link to this node", attach.node)
            else:
                lender.end()
                lender = None
        if lender is None:
            if len(site.lenders) >= MAX_SESSIONS:
                raise AmqpError(Code.RESOURCE_ERROR, f"this vhost has {MAX_SESSIONS} links already")
            lender = site.lenders[key] = Lender(site, key, attach, self._access)
            log.info("%s has linked to this node", attach.node)
        self._lender = lender
        lender.access = self._access
        lender.attached_as = (attach.boots, attach.attempt)
        lender.connect(self._endpoint, attach.last_loan)
