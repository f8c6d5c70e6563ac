"""One of the load's connections: a socket under a client."""

import select
import socket
import ssl
import time
from typing import Generic, TypeVar

from meshbroker.bench.clients import CHANNEL, Client
from meshbroker.bench.workload import BenchError
from meshbroker.config.addresses import Url
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import FRAME_MAX, PROTOCOL_HEADER
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

C = TypeVar("C", bound=Client)
M = TypeVar("M", bound=m.Method)

_READ_BYTES = 256 << 10
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Line(Generic[C]):
    def __init__(self, url: Url, client: C, timeout_s: float) -> None:
        self.client = client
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

    def open(self) -> None:
        url = self._url
        self.client.outbox.raw(PROTOCOL_HEADER)
        self._await(m.ConnectionStart)
        capabilities = {"authentication_failure_close": True, "consumer_cancel_notify": True}
        properties: Table = {"product": "meshbroker bench", "capabilities": capabilities}
        response = to_bytes(f"\0{url.user}\0{url.password}")
        login = m.ConnectionStartOk(properties=properties, mechanism="PLAIN", response=response)
        tune = self.call(login, m.ConnectionTune, 0)
        frame_max = self.client.writer.frame_max = min(tune.frame_max or FRAME_MAX, FRAME_MAX)
        self.client.writer.method(0, m.ConnectionTuneOk(channel_max=1, frame_max=frame_max, heartbeat=0))
        self.call(m.ConnectionOpen(vhost=url.vhost), m.ConnectionOpenOk, 0)
        self.call(m.ChannelOpen(), m.ChannelOpenOk)

    def call(self, request: m.Method, reply: type[M], channel: int = CHANNEL) -> M:
        self.client.writer.method(channel, request)
        return self._await(reply)

    def write(self) -> None:
        while self._unsent or (data := self.client.outbox.take()):
            self._unsent = self._unsent or memoryview(data)
            try:
                self._unsent = self._unsent[self.socket.send(self._unsent) :]
            except _WOULD_BLOCK:
                return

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
            raise BenchError(f"{self._url} does not speak AMQP 0-9-1: {error.reason}") from None

    def _await(self, kind: type[M]) -> M:
        while True:
            while self.client.replies:
                reply = self.client.replies.popleft()
                if isinstance(reply, kind):
                    return reply
            self.write()
            if not any(select.select([self.socket], [self.socket] * self.backed_up, [], self._timeout_s)):
                raise BenchError(f"{self._url} sent no {kind.NAME} within {self._timeout_s:g} s")
            self.read()
