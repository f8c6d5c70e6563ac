"""Where a connection hands over to federation, once the client turns out to be another node."""

from typing import Final

from meshbroker.auth.access import Access
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.vhost import VirtualHost
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values.errors import AmqpError, Code

LINK_CAPABILITY: Final = "meshbroker.link.2"
# Version 0.1's. A node still offers it, or that version would take the node for RabbitMQ, and go on.
OLD_LINK_CAPABILITY: Final = "meshbroker.link.1"
LINK_CLASS: Final = 900  # the class id of the methods that it switches on
LINK_NAME_PREFIX: Final = "link from "  # of its connection, before its node's name
FAREWELL: Final = "MESHBROKER-FAREWELL"  # a login mechanism that can only drop a removed link's buffer
# Its two answers. Their reply texts are part of the protocol, as version 0.1 gives both the same code.
DROPPED: Final = AmqpError(Code.REPLY_SUCCESS, "farewell")
NOT_YET: Final = AmqpError(Code.REPLY_SUCCESS, "ask again")


class Peer:
    """Serves the link methods of one inbound connection."""

    def handle(self, method: Method) -> None:
        raise NotImplementedError

    def drained(self) -> None:
        """The outbox has room again."""
        raise NotImplementedError

    def expelled(self) -> None:
        """Its user may no longer connect, and the connection is about to be closed."""
        raise NotImplementedError

    def closed(self) -> None:
        raise NotImplementedError


class PeerAcceptor:
    def accept(self, vhost: VirtualHost, writer: FrameWriter, access: Access) -> Peer:
        raise NotImplementedError

    def refused(self, borrower: str) -> None:
        """A client that calls itself this node's link was not let in."""
        raise NotImplementedError

    def keeps_from_plugin(self, queue: Queue) -> str:
        """Why RabbitMQ's federation plugin may not take from the queue, if it may not."""
        raise NotImplementedError

    def farewell(self, token: bytes) -> bool:
        """Returns whether the buffer is gone for good. If not, the borrower must ask again."""
        raise NotImplementedError
