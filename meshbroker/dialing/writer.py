"""What a writer to one queue or exchange of another broker must offer."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.message import Message, without_copy_keys
from meshbroker.broker.routing.exchange import REFUSED
from meshbroker.config.addresses import Url
from meshbroker.wire.values import properties as props

LOST: Final = REFUSED | 16  # the channel or session closed first, so it may have arrived
UNFIT: Final = REFUSED | 32  # the fault is the message's own, so others may pass it


class Author:
    """Whoever has a writer."""

    def ready(self) -> None:
        """The destination is there. It is said again whenever there is new room."""
        raise NotImplementedError

    def refused(self, code: int, text: str) -> None:
        """The server has ended the writer. A lost connection is for its caller to pass on."""
        raise NotImplementedError


class Writer:
    @property
    def unconfirmed(self) -> int:
        raise NotImplementedError

    @property
    def unconfirmed_bytes(self) -> int:
        raise NotImplementedError

    def room(self, most: int) -> int:
        """How many of so many messages the server would take now."""
        return most

    def publish(self, message: Message, key: str, done: Callable[[int, str], None]) -> None:
        """`done` gets 0, UNROUTABLE, REFUSED, UNFIT or LOST, and the reason if one is known."""
        raise NotImplementedError

    def close(self) -> None:
        """What is unconfirmed is LOST."""
        raise NotImplementedError


def passed_on(properties: bytes, url: Url) -> bytes:
    """Less what would send a message to more queues there, or get it refused."""
    properties = without_copy_keys(properties)
    user = None if url.external else url.user
    if props.has(properties, props.USER_ID) and props.text(properties, props.USER_ID) != user:
        return props.replace(properties, props.USER_ID, None)
    return properties
