"""One end of a connection, as the code that owns the socket sees it."""

from typing import Final

from meshbroker.wire.memory import Memory
from meshbroker.wire.outbox import Outbox
from meshbroker.wire.values.errors import AmqpError

# `pulse` runs twice per heartbeat interval, and a peer is dead after two silent intervals.
_SILENT_PULSES: Final = 4
_OVERDUE_PULSES: Final = 3
HEARTBEAT_S: Final = 5  # what this node asks for when it dials


class Handler:
    """The protocol that an endpoint speaks."""

    @property
    def reading(self) -> bool:
        return True

    def read_bytes(self, usual_bytes: int) -> int:
        """How much to read at most."""
        return usual_bytes

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def written(self) -> None:
        """The outbox may have room again."""

    def close(self, error: AmqpError) -> None:
        """Tell the peer why, and give it a moment to agree."""
        raise NotImplementedError

    def lost(self, reason: str) -> None:
        raise NotImplementedError


class Endpoint:
    """Passes bytes to its handler, and joins `attention` when its socket has work.

    The socket's owner calls `receive` while `reading`, writes what `outbox.take()` gives and calls
    `written`, closes the socket once `finished`, and always ends with `lost`.
    """

    def __init__(self, attention: list["Endpoint"], memory: Memory) -> None:
        self.outbox = Outbox(memory, self.ask_attention, self.lost)
        self.handler = Handler()
        self.finished = False
        self.wants_attention = False
        self._attention = attention
        self.silent_pulses = 0
        self.frames = 0  # received so far, as its handler counts them

    @property
    def reading(self) -> bool:
        return self.handler.reading

    @property
    def silent(self) -> bool:
        """Whether the peer's heartbeat is overdue."""
        return self.silent_pulses >= _OVERDUE_PULSES

    def receive(self, data: bytes) -> None:
        self.heard()
        self.handler.receive(data)

    def written(self) -> None:
        self.outbox.written()
        self.handler.written()

    def lost(self, reason: str) -> None:
        self.handler.lost(reason)
        self.outbox.abandon()

    def ask_attention(self) -> None:
        if not self.wants_attention:
            self.wants_attention = True
            self._attention.append(self)

    def finish(self) -> None:
        """Have the socket closed, after a last try at writing the outbox."""
        self.finished = True
        self.ask_attention()

    def pulse(self, heartbeat: bytes) -> bool:
        """Returns whether the peer is alive."""
        self.keep_alive(heartbeat)
        self.silent_pulses += 1
        return self.silent_pulses <= _SILENT_PULSES

    def keep_alive(self, heartbeat: bytes) -> None:
        """Send it if nothing else was sent since the last call."""
        if not self.outbox.used and not self.outbox.unsent_bytes:
            self.outbox.raw(heartbeat)
        self.outbox.used = False

    def heard(self) -> None:
        self.silent_pulses = 0


class Accepted(Endpoint):
    """One that a peer has dialled."""

    def __init__(
        self, attention: list[Endpoint], memory: Memory, address: str, from_loopback: bool, now: float
    ) -> None:
        super().__init__(attention, memory)
        self.address = address
        self.from_loopback = from_loopback
        self.accepted_at = now
        # The socket's owner sets these.
        self.local_address = ""
        self.encrypted = False
        self.certificate_name = ""
