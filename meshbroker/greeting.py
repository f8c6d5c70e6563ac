"""A client's first eight bytes, which name its protocol."""

from collections.abc import Callable
from typing import Final

from meshbroker.operations.clients import Client, Clients
from meshbroker.wire.endpoint import Accepted
from meshbroker.wire.values.errors import AmqpError

_BYTES: Final = 8
_TLS_HANDSHAKE: Final = 0x16

Protocols = dict[bytes, Callable[[int, Accepted], Client]]


class Greeting(Client):
    """`protocols` says what takes its place, for each greeting. A stranger is sent the first of them."""

    def __init__(self, clients: Clients, endpoint: Accepted, protocols: Protocols) -> None:
        super().__init__(clients, clients.next_id(), endpoint)
        self._protocols = protocols
        self._heard = b""

    def receive(self, data: bytes) -> None:
        needed = _BYTES - len(self._heard)
        self._heard += data[:needed]
        if self._heard in self._protocols:
            self.timer.cancel()
            self._protocols[self._heard](self.id, self.endpoint).receive(data[needed:])
        elif not any(each.startswith(self._heard) for each in self._protocols):
            self.endpoint.outbox.raw(next(iter(self._protocols)))
            tls = self._heard[0] == _TLS_HANDSHAKE
            self.end("it speaks TLS on the plain port" if tls else "it does not speak AMQP 0-9-1 or 1.0")

    def close(self, error: AmqpError) -> None:
        self.end("")

    def end(self, complaint: str) -> None:
        """A health check connects and leaves without a word, which is not worth a line."""
        super().end(complaint if self._heard else "")
