"""What every connection that this node dials has: a time for its handshake, heartbeats, and an end."""

from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.context import Context
from meshbroker.dialing.dials import Caller, Dialled, Ending
from meshbroker.wire.endpoint import HEARTBEAT_S, Handler
from meshbroker.wire.values.errors import AmqpError

_CLOSE_WAIT_S: Final = 2.0
_UNSENT_LIMIT_BYTES: Final = 1 << 30


class DialledConnection(Handler):
    """The server has `patience_s` for its first word, and then the usual time for the handshake."""

    def __init__(
        self, context: Context, endpoint: Dialled, caller: Caller, patience_s: float, heartbeat: bytes
    ) -> None:
        self.context = context
        self.endpoint = endpoint
        self.caller = caller
        self.name = f"{caller.purpose()} from {context.name}"
        self.greeted = False
        self.open = False
        self.closing = False
        self._heartbeat = heartbeat
        self._timer = Timer(context.clock, self._tick)
        self._timer.after(patience_s)
        endpoint.handler = self

    def say_close(self, error: AmqpError) -> None:
        raise NotImplementedError

    def mark_greeted(self) -> None:
        self.greeted = True
        self._timer.after(self.context.limits.handshake_s)

    def mark_open(self) -> None:
        self.open = True
        self._timer.after(HEARTBEAT_S / 2)

    def close(self, error: AmqpError) -> None:
        if not self.greeted:
            self.lost(str(error))
        elif not self.closing:
            self.hang_up(Ending(str(error), error.code, True))
            self._timer.after(_CLOSE_WAIT_S)
            self.say_close(error)

    def hang_up(self, ending: Ending) -> None:
        if not self.closing:
            self.closing = True
            self.caller.ended(ending)

    def lost(self, reason: str) -> None:
        self.hang_up(Ending(reason))
        self._timer.cancel()
        self.endpoint.finish()

    def _tick(self) -> None:
        if self.closing or not self.open:
            self._give_up("no answer")
        elif self.endpoint.outbox.unsent_bytes > _UNSENT_LIMIT_BYTES:
            self.lost("it does not read what this node sends")
        elif self.endpoint.pulse(self._heartbeat):
            self._timer.after(HEARTBEAT_S / 2)
        else:
            self._give_up(f"silent for {2 * HEARTBEAT_S} s")

    def _give_up(self, reason: str) -> None:
        self.endpoint.unanswered = True
        self.lost(reason)
