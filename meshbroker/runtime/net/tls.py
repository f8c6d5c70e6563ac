"""Pumps that encrypt. TLS runs in memory, so the socket is handled just as a plain one is."""

import ssl
from contextlib import suppress
from typing import Any

from meshbroker.dialing.dials import Dialled
from meshbroker.log import log
from meshbroker.runtime.net.pump import Host, Pump
from meshbroker.wire.endpoint import Accepted, Endpoint

_RECORD_BYTES = 16 << 10
# A memory buffer never shrinks, so it is given only this much at a time.
_SLICE_BYTES = 64 << 10


class _TlsPump(Pump):
    """The endpoint's own handshake limit is already running, and so covers TLS too."""

    def __init__(
        self, host: Host, endpoint: Endpoint, context: ssl.SSLContext, server_name: str | None
    ) -> None:
        super().__init__(host, endpoint)
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._first_bytes = b""
        self._secured = False
        self._over = False

    def _on_secured(self) -> None:
        pass

    def _on_failure(self, reason: str) -> None:
        self.endpoint.lost(reason)

    def _output(self) -> list[bytes]:
        parts = []
        if self._secured and not self._over:
            plain = memoryview(self.endpoint.outbox.take())
            try:
                while plain:
                    plain = plain[self._tls.write(plain[:_SLICE_BYTES]) :]
                    parts.append(self._outgoing.read())
            except ssl.SSLError as error:
                self._fail(error)
            if self.endpoint.finished and not self.endpoint.outbox.streaming:
                self._over = True
                with suppress(ssl.SSLError):  # the peer's own goodbye is not waited for
                    self._tls.unwrap()
        if self._outgoing.pending:
            parts.append(self._outgoing.read())
        return parts

    def _input(self, data: bytes) -> None:
        self._first_bytes += data[: 4 - len(self._first_bytes)]
        parts: list[bytes] = []
        ending: ssl.SSLError | None = None
        try:
            for start in range(0, len(data), _SLICE_BYTES):
                self._incoming.write(memoryview(data)[start : start + _SLICE_BYTES])
                self._decrypt(parts)
        except ssl.SSLError as error:
            ending = error
        if parts:
            self.endpoint.receive(b"".join(parts))
        if isinstance(ending, ssl.SSLZeroReturnError):
            self.endpoint.lost(self.reason)
        elif ending is not None:
            self._fail(ending)
        if self._outgoing.pending:
            self.endpoint.ask_attention()

    def _decrypt(self, parts: list[bytes]) -> None:
        with suppress(ssl.SSLWantReadError):
            if not self._secured:
                self._tls.do_handshake()
                self._secured = True
                self._on_secured()
                self.endpoint.ask_attention()
            while part := self._tls.read(_RECORD_BYTES):
                parts.append(part)
            raise ssl.SSLZeroReturnError

    def _fail(self, error: ssl.SSLError) -> None:
        self._over = True
        if self._first_bytes == b"AMQP":
            self._on_failure("it speaks plain AMQP, not TLS")
        elif isinstance(error, ssl.SSLCertVerificationError):
            self._on_failure(f"its TLS certificate is not accepted: {error.verify_message.rstrip('.')}")
        else:
            self._on_failure(f"TLS failed: {(error.reason or 'unknown error').replace('_', ' ').lower()}")


class ServerPump(_TlsPump):
    def __init__(self, host: Host, endpoint: Accepted, context: ssl.SSLContext) -> None:
        super().__init__(host, endpoint, context, None)
        self._accepted = endpoint

    def _on_secured(self) -> None:
        certificate: dict[str, Any] = self._tls.getpeercert() or {}  # empty unless it was verified
        subject = certificate.get("subject", ())
        names = [value for part in subject for key, value in part if key == "commonName"]
        if len(names) == 1:
            self._accepted.certificate_name = names[0]

    def _on_failure(self, reason: str) -> None:
        if not self._secured:  # the connection has heard nothing yet, and would end in silence
            log.warning("lost the connection from %s: %s", self._accepted.address, reason)
        super()._on_failure(reason)


class ClientPump(_TlsPump):
    def __init__(self, host: Host, endpoint: Dialled, context: ssl.SSLContext) -> None:
        super().__init__(host, endpoint, context, endpoint.url.host.removesuffix("."))
        self._decrypt([])  # the client speaks first
