"""The load over AMQP 0-9-1."""

from collections import deque
from typing import Final, TypeVar

from meshbroker.bench.bodies import Bodies
from meshbroker.bench.client import HEADERS, Client, new_endpoint
from meshbroker.bench.workload import BenchError, Workload
from meshbroker.config.addresses import Url
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.amqp091.frames import (
    FRAME_BODY,
    FRAME_HEADER,
    FRAME_MAX,
    PROTOCOL_HEADER,
    FrameReader,
    FrameWriter,
)
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.scalars import short_string, to_bytes, u32, u64
from meshbroker.wire.values.tables import Table

M = TypeVar("M", bound=m.Method)

_CHANNEL: Final = 1
_DELIVER: Final = 60 << 16 | 60


class Client091(Client):
    def __init__(self, workload: Workload, bodies: Bodies) -> None:
        super().__init__("0-9-1", workload, bodies)
        self._writer = FrameWriter(self.endpoint)
        self._reader = FrameReader(self._writer)
        self._replies: deque[m.Method] = deque()
        self._head = b""
        self._tails: list[bytes] = []
        self._tag = 0
        self._missing_bytes = 0
        self._pieces: list[bytes] = []

    def open(self, url: Url) -> None:
        self.outbox.raw(PROTOCOL_HEADER)
        self._await(m.ConnectionStart)
        capabilities = {"authentication_failure_close": True, "consumer_cancel_notify": True}
        properties: Table = {"product": "meshbroker bench", "capabilities": capabilities}
        response = to_bytes(f"\0{url.user}\0{url.password}")
        login = m.ConnectionStartOk(properties=properties, mechanism="PLAIN", response=response)
        tune = self._call(login, m.ConnectionTune, 0)
        frame_max = self._writer.frame_max = min(tune.frame_max or FRAME_MAX, FRAME_MAX)
        self._writer.method(0, m.ConnectionTuneOk(channel_max=1, frame_max=frame_max, heartbeat=0))
        self._call(m.ConnectionOpen(vhost=url.vhost), m.ConnectionOpenOk, 0)
        self._call(m.ChannelOpen(), m.ChannelOpenOk)

    def declare(self, queue: str, arguments: Table) -> tuple[int, int]:
        declared = self._call(
            m.QueueDeclare(queue=queue, durable=True, arguments=arguments), m.QueueDeclareOk
        )
        return declared.messages, declared.consumers

    def bind(self, queue: str, exchange: str, key: str) -> None:
        self._call(m.QueueBind(queue=queue, exchange=exchange, routing_key=key, arguments={}), m.QueueBindOk)

    def start_publishing(self, exchange: str, key: str) -> None:
        """Frame a message for each filler, to be sent with a new stamp each time."""
        workload, publish = self.workload, m.BasicPublish(exchange=exchange, routing_key=key)
        properties = props.replace(b"\0\0", props.CONTENT_TYPE, short_string(self.bodies.content_type))
        properties = props.replace(properties, props.DELIVERY_MODE, b"\2" if workload.persistent else b"\1")
        if workload.features:
            properties = props.with_headers(properties, HEADERS)
        template = FrameWriter(new_endpoint())
        template.frame_max = self._writer.frame_max
        stamp_at = 8 + len(publish.encode()) + 20 + len(properties) + 7
        blank = bytes(self.bodies.stamp_bytes)
        for filler in self.bodies.fillers:
            template.content(_CHANNEL, publish, properties, blank + filler)
            frames = template.outbox.take()
            template.outbox.written()
            self._head = frames[:stamp_at]
            self._tails.append(frames[stamp_at + len(blank) :])
        if workload.confirms:
            self._call(m.ConfirmSelect(), m.ConfirmSelectOk)

    def publish(self, count: int) -> None:
        for number in range(self.sent.count, self.sent.count + count):
            self.outbox.raw(self._head)
            self.outbox.raw(self.bodies.stamp(number, self.now_us))
            self.outbox.raw(self._tails[number % len(self._tails)])
        self.sent.add(count, self.now_us)

    def start_consuming(self, queue: str) -> None:
        self._call(m.BasicQos(prefetch=self.workload.prefetch), m.BasicQosOk)
        self._call(m.BasicConsume(queue=queue, consumer_tag="bench", arguments={}), m.BasicConsumeOk)

    def stop(self) -> None:
        self._call(m.BasicCancel(consumer_tag="bench"), m.BasicCancelOk)

    def delete(self, queue: str) -> None:
        self._call(m.QueueDelete(queue=queue), m.QueueDeleteOk)

    def close(self) -> None:
        self._call(m.ConnectionClose(code=200, text="done"), m.ConnectionCloseOk, 0)

    def receive(self, data: bytes) -> None:
        frame = self._reader
        frame.feed(data)
        while frame.next():
            self._on_frame(frame.kind, frame.data, frame.start, frame.stop)

    def _call(self, request: m.Method, reply: type[M], channel: int = _CHANNEL) -> M:
        self._writer.method(channel, request)
        return self._await(reply)

    def _await(self, kind: type[M]) -> M:
        while True:
            while self._replies:
                reply = self._replies.popleft()
                if isinstance(reply, kind):
                    return reply
            self.wait(kind.NAME)

    def _on_frame(self, kind: int, data: bytes, start: int, stop: int) -> None:
        if kind == FRAME_BODY:
            self._missing_bytes -= stop - start
            if self._missing_bytes <= 0 and not self._pieces:
                self._check(data, start, stop)
                return
            self._pieces.append(data[start:stop])
            if self._missing_bytes <= 0:
                body = b"".join(self._pieces)
                self._pieces = []
                self._check(body, 0, len(body))
        elif kind == FRAME_HEADER:
            self._missing_bytes = u64(data, start + 4)
            if not self._missing_bytes:
                self._check(b"", 0, 0)
        elif u32(data, start) == _DELIVER:
            self._tag = u64(data, start + 5 + data[start + 4])
        else:
            self._on_method(m.decode(data[start:stop]))

    def _on_method(self, method: m.Method) -> None:
        if isinstance(method, m.ConnectionClose | m.ChannelClose):
            raise BenchError(f"the broker said {method.text}")
        if isinstance(method, m.BasicCancel):
            raise BenchError("the queue was deleted")
        if isinstance(method, m.BasicAck | m.BasicNack):
            last: int = method.tag - 1
            first = self.sent.lowest_open if method.multiple else last
            self.sent.answer(first, last, isinstance(method, m.BasicAck), self.now_us)
        else:
            self._replies.append(method)

    def _check(self, data: bytes, start: int, stop: int) -> None:
        if self.received.check(data, start, stop, self.now_us):
            self._writer.ack(_CHANNEL, self._tag)
