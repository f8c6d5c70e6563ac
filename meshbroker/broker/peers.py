"""Where a connection hands over to federation, once the client turns out to be another node."""

from typing import Final

from meshbroker.broker.access import Access
from meshbroker.broker.vhost import VirtualHost
from meshbroker.wire.methods import Method
from meshbroker.wire.outbox import Outbox

LINK_CAPABILITY: Final = "meshbroker.link.1"
LINK_CLASS: Final = 900  # the class id of the methods that it switches on


class Peer:
    """Serves the link methods of one inbound connection."""

    def handle(self, method: Method) -> None:
        raise NotImplementedError

    def drained(self) -> None:
        """The outbox has room again."""
        raise NotImplementedError

    def closed(self) -> None:
        raise NotImplementedError


class PeerAcceptor:
    def accept(self, vhost: VirtualHost, outbox: Outbox, access: Access) -> Peer:
        raise NotImplementedError
