"""A client's first eight bytes, which name its protocol."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.log import log
from meshbroker.operations.clients import Client, Clients
from meshbroker.wire.endpoint import Accepted
from meshbroker.wire.values.errors import AmqpError

_BYTES: Final = 8
_TLS_HANDSHAKE: Final = 0x16


class Greeting(Client):
    """`protocols` says what takes its place, for each greeting. A stranger is sent the first of them."""

    def __init__(
        self, clients: Clients, endpoint: Accepted, protocols: dict[bytes, Callable[[int, Accepted], Client]]
    ) -> None:
        super().__init__(clients, clients.next_id(), endpoint)
        self._protocols = protocols
        self._heard = b""
        self._timer = Timer(self.context.clock, self._too_slow)
        self._timer.after(self.context.limits.handshake_s)

    def receive(self, data: bytes) -> None:
        needed = _BYTES - len(self._heard)
        self._heard += data[:needed]
        if self._heard in self._protocols:
            self._timer.cancel()
            self._protocols[self._heard](self.id, self.endpoint).receive(data[needed:])
        elif not any(each.startswith(self._heard) for each in self._protocols):
            self.endpoint.outbox.raw(next(iter(self._protocols)))
            tls = self._heard[0] == _TLS_HANDSHAKE
            self._end("it speaks TLS on the plain port" if tls else "it does not speak AMQP 0-9-1")

    def close(self, error: AmqpError) -> None:
        self._end("")

    def lost(self, reason: str) -> None:
        self._end(reason)
        self.clients.all.pop(self.id, None)

    def _too_slow(self) -> None:
        self._end(f"no handshake within {self.context.limits.handshake_s:g} s")

    def _end(self, complaint: str) -> None:
        if not self.endpoint.finished:
            # A health check connects and leaves without a word, which is not worth a line.
            if complaint and self._heard:
                log.warning("lost the connection from %s: %s", self.endpoint.address, complaint)
            self._timer.cancel()
            self.endpoint.finish()
