"""A client that has named its protocol: how fast its frames are read, and what it may make the node hold."""

from typing import Final

from meshbroker.broker.base.clock import NEVER, Timer
from meshbroker.broker.queues.turns import Turns
from meshbroker.log import log
from meshbroker.operations.clients import Client, Clients
from meshbroker.wire.endpoint import Accepted
from meshbroker.wire.framing import Framing
from meshbroker.wire.memory import Holding
from meshbroker.wire.values.errors import AmqpError, Code

CLOSE_WAIT_S: Final = 2.0
HELD_FRAME_BYTES: Final = 100  # what holding a frame costs beyond its payload
# Past either of these the socket is not read, so the client's own writes wait.
HELD_LIMIT_BYTES: Final = 1 << 20
UNREAD_REPLY_LIMIT_BYTES: Final = 4 << 20
# A client may interleave its messages. It has room for this many of the largest size.
_LARGEST_AT_ONCE: Final = 16


class FramedClient(Client):
    def __init__(self, clients: Clients, client_id: int, endpoint: Accepted, reader: Framing) -> None:
        super().__init__(clients, client_id, endpoint)
        self.outbox = endpoint.outbox
        self.held = Holding(self.context.memory)  # frames that wait for their channel
        self.partial = Holding(self.context.memory)  # the part of `assembling_bytes` that cannot be paged yet
        self.assembling_bytes = 0  # messages whose bodies are still arriving
        self.uncommitted_bytes = 0  # publishes in open transactions
        self.turns = Turns(self.context.clock, lambda: not self.outbox.full, for_bytes=True)
        self._paused = False
        self._reader = reader
        self._read_on = Timer(self.context.clock, self._resume_reading)  # set while part of a read waits

    @property
    def reading(self) -> bool:
        if self._read_on.at != NEVER or (self._paused and self._reader.has_more):
            return False
        unread = self.outbox.reply_bytes >= self.context.memory.allowance(UNREAD_REPLY_LIMIT_BYTES)
        return not unread and not self.held_up

    @property
    def held_up(self) -> bool:
        """Whether it is the node's doing that the client is not heard."""
        return self.held.reaches(HELD_LIMIT_BYTES)

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, stop: int) -> None:
        raise NotImplementedError

    def pause(self) -> None:
        """No frame is read until `resume`."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._read_on.after(0)

    def pulse(self, heartbeat: bytes) -> bool:
        """As the endpoint's."""
        if self.held_up:
            self.endpoint.heard()
        self.endpoint.ask_attention()  # its allowance may have grown
        return self.endpoint.pulse(heartbeat)

    def require_room_to_assemble(self) -> None:
        if self.assembling_bytes > _LARGEST_AT_ONCE * self.context.limits.max_message_bytes:
            raise AmqpError(
                Code.RESOURCE_ERROR,
                f"unfinished messages hold more than {_LARGEST_AT_ONCE} times limits.max_message_bytes",
            )

    def ended(self) -> None:
        self._read_on.cancel()
        self.held.close()

    def read_bytes(self, usual_bytes: int) -> int:
        """What is read under an alarm may have to be held."""
        return self.context.memory.allowance(usual_bytes) if self.context.alarms.raised else usual_bytes

    def receive(self, data: bytes) -> None:
        self._reader.feed(data)
        self._read_frames()

    def lost(self, reason: str) -> None:
        while self._read_on.at != NEVER:  # it may hold acks and publishes
            self._resume_reading()
        super().lost(reason)

    def _resume_reading(self) -> None:
        self.context.clock.run_soon()
        self.endpoint.heard()
        try:
            self._read_frames()
        except Exception:
            log.exception("internal error on a connection")
            self.endpoint.lost("internal error")
        self.endpoint.ask_attention()

    def _read_frames(self) -> None:
        """Once the turn is spent, the rest waits, and so does the socket."""
        frame, clock = self._reader, self.context.clock
        self._read_on.cancel()
        until = clock.share_ends_at()
        try:
            while not self._paused and frame.next():
                self.on_frame(frame.kind, frame.channel, frame.data, frame.start, frame.stop)
                if clock.steps >= until and frame.has_more and not self.endpoint.finished:
                    self._read_on.after(0)
                    return
        except AmqpError as error:
            self.close(error)
            self.end("")
