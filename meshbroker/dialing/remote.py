"""Another broker, as a route sees it, whichever protocol the two speak."""

from collections.abc import Callable

from meshbroker.dialing.reader import Reader, Recipient
from meshbroker.dialing.standoff import Standoff
from meshbroker.dialing.writer import Author, Writer


class Remote:
    """It lasts as long as one open connection."""

    def __init__(self) -> None:
        # Why it takes no messages for now, or "" once it does again.
        self.on_blocked: Callable[[str], None] = lambda reason: None

    def reader(self, queue_name: str, tag: str, standoff: Standoff, recipient: Recipient) -> Reader:
        """`tag` is for the name that the server shows."""
        raise NotImplementedError

    def writer(self, exchange: str, key: str | None, author: Author) -> Writer:
        """With no exchange, the key names a queue. With no key, each message has its own."""
        raise NotImplementedError
