"""The connections that this node asks for, and what their protocol tells their owner."""

from typing import Final, NamedTuple

from meshbroker.broker.context import Context
from meshbroker.config.addresses import Url
from meshbroker.dialing.marks import PAUSED_LINK, PAUSED_ROUTE, Marks
from meshbroker.dialing.standoff import restore_standoffs
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

RETRY_S: Final = 1.0  # after the server has refused something
_BULK_BYTES: Final = 512
_STREAM_S: Final = 2.0


class Dialled(Endpoint):
    """One that this node dials. It waits in `Dials` for a socket."""

    def __init__(self, attention: list[Endpoint], url: Url, context: Context) -> None:
        super().__init__(attention, context.memory)
        self.url = url
        self.busy_at = 0.0  # when more arrived than heartbeats and small talk
        self.streamed_at = 0.0  # when that had last gone on for a while
        self.unanswered = False  # whether it was given up for the other end's silence
        self._busy_since = 0.0
        self._clock = context.clock

    def receive(self, data: bytes) -> None:
        if len(data) >= _BULK_BYTES:
            now = self._clock.now
            if now > self.busy_at + _STREAM_S:
                self._busy_since = now
            elif now > self._busy_since + _STREAM_S:
                self.streamed_at = now
            self.busy_at = now
        super().receive(data)


class Dials:
    def __init__(self, context: Context, attention: list[Endpoint]) -> None:
        self.context = context
        self.waiting: list[Dialled] = []
        self.paused_links = Marks(context, PAUSED_LINK)
        self.paused_routes = Marks(context, PAUSED_ROUTE)
        self.standoffs = restore_standoffs(context)
        self._attention = attention

    def dial(self, url: Url) -> Dialled:
        self.waiting.append(Dialled(self._attention, url, self.context))
        return self.waiting[-1]


class Ending(NamedTuple):
    reason: str  # for people
    code: int = 0  # the reply code, if either end closed it with one
    goodbye: bool = False  # what is sent on hearing of it still reaches the other end
    reply_text: str = ""  # if the other end closed it


class Caller:
    """Whoever has a dialled connection."""

    def purpose(self) -> str:
        """For the name that the server shows."""
        return "link"

    def greeted(self, server: Table) -> str | None:
        """Look at the server's properties before any password is sent. Return why not to go on."""
        raise NotImplementedError

    def credentials(self, url: Url) -> tuple[str, bytes]:
        """A login mechanism and its response."""
        return ("EXTERNAL", b"") if url.external else ("PLAIN", to_bytes(f"\0{url.user}\0{url.password}"))

    def ended(self, ending: Ending) -> None:
        """Called once."""
        raise NotImplementedError
