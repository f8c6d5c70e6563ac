"""One of the load's connections: a socket under a client."""

import select
import socket
import ssl
import time

from meshbroker.bench.client import Client
from meshbroker.bench.workload import BenchError
from meshbroker.config.addresses import Url
from meshbroker.wire.values.errors import AmqpError

_READ_BYTES = 256 << 10
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Line:
    def __init__(self, url: Url, client: Client, timeout_s: float) -> None:
        self.client = client
        client.wait = self._wait
        self._url = url
        self._timeout_s = timeout_s
        self._unsent = memoryview(b"")
        self.socket = socket.create_connection((url.host, url.port), timeout_s)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if url.tls:
            self.socket = ssl.create_default_context().wrap_socket(self.socket, server_hostname=url.host)
        self.socket.setblocking(False)

    @property
    def backed_up(self) -> bool:
        return len(self._unsent) > 0

    def write(self) -> None:
        while self._unsent or (data := self.client.outbox.take()):
            self._unsent = self._unsent or memoryview(data)
            try:
                self._unsent = self._unsent[self.socket.send(self._unsent) :]
            except _WOULD_BLOCK:
                return
            if not self._unsent:
                self.client.written()

    def read(self) -> None:
        try:
            data = self.socket.recv(_READ_BYTES)
        except _WOULD_BLOCK:
            return
        if not data:
            raise BenchError(f"{self._url} closed the connection")
        self.client.now_us = time.monotonic_ns() // 1000
        try:
            self.client.receive(data)
        except AmqpError as error:
            raise BenchError(
                f"{self._url} does not speak AMQP {self.client.protocol}: {error.reason}"
            ) from None

    def _wait(self, what: str) -> None:
        self.write()
        if not any(select.select([self.socket], [self.socket] * self.backed_up, [], self._timeout_s)):
            raise BenchError(f"{self._url} sent no {what} within {self._timeout_s:g} s")
        self.read()
