"""The load over AMQP 1.0. It declares as RabbitMQ's clients do, through /management."""

import struct
from collections import deque
from typing import Final
from urllib.parse import quote

from meshbroker.amqp10.addresses import MANAGEMENT
from meshbroker.amqp10.windows import WINDOW, Unfinished, Windows, transfer_prefix
from meshbroker.bench.bodies import Bodies
from meshbroker.bench.client import HEADERS, Client
from meshbroker.bench.workload import BenchError, Workload
from meshbroker.config.addresses import Url
from meshbroker.wire.amqp10 import frames
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import read_error
from meshbroker.wire.amqp10.frames import FrameReader, FrameWriter
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import envelope, typed
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table
from meshbroker.wire.values.typed import NULL

# Handles.
_REQUESTS: Final = 0
_ANSWERS: Final = 1
_LOAD: Final = 2

_MOST_CREDIT: Final = 0xFFFF
_ERROR_FIELDS: Final = {d.DETACH: 2, d.END: 0, d.CLOSE: 0}
_ACCEPT: Final = struct.Struct(">16sI6s").pack
_ACCEPT_HEAD: Final = b"\0\0\0\x1a\x02\0\0\0\x00\x53\x15\xc0\x0d\x05\x41\x70"
_ACCEPT_TAIL: Final = NULL + typed.TRUE + p.ACCEPTED


class Client10(Client):
    def __init__(self, workload: Workload, bodies: Bodies) -> None:
        super().__init__("1.0", workload, bodies)
        self._writer = FrameWriter(self.endpoint)
        self._reader = FrameReader(self.endpoint)
        self._windows = Windows(self._writer, 0)
        self._frames: deque[Composite] = deque()  # those that a request may wait for
        self._theirs: dict[int, int] = {}  # our handles, by the broker's
        self._limits: dict[int, int] = {}  # how many it may have sent on each link
        self._requests = 0
        self._answer = b""
        self._first_id = 0  # of the load's deliveries
        self._prefix = transfer_prefix(0, _LOAD)
        self._header = b""
        self._lead = b""
        self._credit = workload.prefetch or _MOST_CREDIT
        self._delivery_count = 0
        self._since_flow = 0
        self._delivery_id = 0
        self._pieces: list[bytes] = []

    @property
    def room(self) -> int:
        return self._limits.get(_LOAD, 0) - self.sent.count if self._windows.has_room else 0

    def written(self) -> None:
        super().written()
        self._windows.go_on()

    def open(self, url: Url) -> None:
        self.outbox.raw(frames.SASL_HEADER)
        self._reader.expects_header, self._reader.frame_max = True, frames.FRAME_MAX
        self._await(d.SASL_MECHANISMS, "login mechanisms")
        login = [typed.symbol("PLAIN"), typed.binary(to_bytes(f"\0{url.user}\0{url.password}"))]
        self._writer.send(0, typed.composite(d.SASL_INIT, login), frames.SASL)
        if self._await(d.SASL_OUTCOME, "outcome of the login").number(0):
            raise BenchError("the broker refused the login")
        self.outbox.raw(frames.AMQP_HEADER)
        self._reader.expects_header = True
        ours = p.Open("meshbroker bench")
        ours.hostname, ours.frame_max = f"vhost:{url.vhost}", frames.FRAME_MAX
        self._writer.send(0, ours.encode())
        self._writer.frame_max = p.read_open(self._await(d.OPEN, "open")).frame_max
        self._writer.send(0, p.begin(-1, WINDOW, _LOAD))
        self._await(d.BEGIN, "begin")
        self._attach(_REQUESTS, False, MANAGEMENT, p.SETTLED)
        count = self._attach(_ANSWERS, True, MANAGEMENT, p.SETTLED)
        self._windows.send_flow(p.link_flow(_ANSWERS, count, _MOST_CREDIT))

    def declare(self, queue: str, arguments: Table) -> tuple[int, int]:
        answer = self._request("PUT", _path("queues", queue), {"durable": True, "arguments": arguments})
        counts = answer if isinstance(answer, dict) else {}
        return int(counts.get("message_count") or 0), int(counts.get("consumer_count") or 0)

    def bind(self, queue: str, exchange: str, key: str) -> None:
        body: Table = {"source": exchange, "destination_queue": queue, "binding_key": key, "arguments": {}}
        self._request("POST", "/bindings", body)

    def start_publishing(self, exchange: str, key: str) -> None:
        workload = self.workload
        address = _path("exchanges", exchange, key) if exchange else _path("queues", key)
        self._attach(_LOAD, False, address, p.UNSETTLED if workload.confirms else p.SETTLED)
        self._first_id = self._windows.next_id
        self._header = typed.composite(d.HEADER, [typed.boolean(workload.persistent)])
        headers = (
            typed.descriptor(d.APPLICATION_PROPERTIES) + typed.encode(HEADERS) if workload.features else b""
        )
        self._lead = headers + typed.descriptor(d.DATA) + typed.binary_head(workload.size)

    def publish(self, count: int) -> None:
        windows, settled, with_ids = self._windows, not self.workload.confirms, self.workload.features
        lead = self._lead_with(NULL)
        for number in range(self.sent.count, self.sent.count + count):
            if not windows.has_room:
                return
            stamp, filler = self.bodies.stamp(number, self.now_us), self.bodies.filler(number)
            stamped = (self._lead_with(typed.ulong(number)) if with_ids else lead) + stamp
            self.sent.add(1, self.now_us)
            if not windows.send_whole(self._prefix, settled, stamped, filler):
                windows.send(Unfinished(self._prefix, settled, stamped, filler, [], lambda: None))

    def start_consuming(self, queue: str) -> None:
        self._delivery_count = self._attach(_LOAD, True, _path("queues", queue), p.UNSETTLED)
        self._give_credit()

    def stop(self) -> None:
        self._writer.send(0, p.detach(_LOAD, True, None))
        self._await(d.DETACH, "detach")

    def delete(self, queue: str) -> None:
        self._request("DELETE", _path("queues", queue), None)

    def close(self) -> None:
        self._writer.send(0, p.close(None))
        self._await(d.CLOSE, "close")

    def receive(self, data: bytes) -> None:
        frame = self._reader
        frame.feed(data)
        while frame.next():
            if frame.kind != frames.PROTOCOL_HEADER:
                self._on_frame(Composite(frame.data, frame.start, frame.stop), frame.stop)
            elif frame.data[frame.start : frame.stop] not in (frames.SASL_HEADER, frames.AMQP_HEADER):
                raise typed.malformed("it has answered with another protocol's header")

    def _lead_with(self, message_id: bytes) -> bytes:
        fields = [message_id, NULL, NULL, NULL, NULL, NULL, typed.symbol(self.bodies.content_type)]
        return self._header + typed.composite(d.PROPERTIES, fields) + self._lead

    def _attach(self, handle: int, receiver: bool, address: str, settle_mode: int) -> int:
        """Returns the broker's delivery count."""
        request = p.Attach(address if address == MANAGEMENT else "bench", handle, receiver)
        request.source, request.target = p.Terminus(d.SOURCE, address), p.Terminus(d.TARGET, address)
        request.settle_mode = settle_mode
        if address == MANAGEMENT:
            request.properties = {"paired": typed.TRUE}
        self._writer.send(0, request.encode())
        return p.read_attach(self._await(d.ATTACH, "attach")).delivery_count

    def _request(self, verb: str, path: str, body: Table | None) -> object:
        while self._requests >= self._limits.get(_REQUESTS, 0) or not self._windows.has_room:
            self.wait("credit")
        self._requests += 1
        fields = [
            typed.ulong(self._requests),
            NULL,
            typed.string(path),
            typed.string(verb),
            typed.string("$me"),
        ]
        request = typed.composite(d.PROPERTIES, fields) + typed.descriptor(d.VALUE) + typed.encode(body)
        self._windows.send(Unfinished(transfer_prefix(0, _REQUESTS), True, request, b"", [], lambda: None))
        while not self._answer:
            self.wait(f"answer to {verb} {path}")
        answer, self._answer, at = self._answer, b"", 0
        sections: dict[int, bytes] = {}
        while at < len(answer):
            start, at = at, typed.skip(answer, at, len(answer))
            sections[d.descriptor_at(answer, start, at)] = answer[d.value_at(answer, start, at) : at]
        properties, value = sections.get(d.PROPERTIES, NULL), typed.decode(sections.get(d.VALUE, NULL))
        status = typed.Items(properties, 0, len(properties)).text(envelope.SUBJECT)
        if not status.startswith("2"):
            raise BenchError(f"the broker said {status} - {value}")
        return value

    def _await(self, kind: int, what: str) -> Composite:
        while True:
            while self._frames:
                fields = self._frames.popleft()
                if fields.kind == kind:
                    return fields
            self.wait(what)

    def _on_frame(self, fields: Composite, stop: int) -> None:
        kind = fields.kind
        if kind == d.TRANSFER:
            self._on_transfer(fields, stop)
        elif kind == d.DISPOSITION:
            first = fields.number(p.DISPOSITION_FIRST)
            last, state = fields.number(p.DISPOSITION_LAST, first), fields.inner(p.DISPOSITION_STATE)
            accepted = state is not None and state.kind == d.ACCEPTED
            self.sent.answer(first - self._first_id, last - self._first_id, accepted, self.now_us)
        elif kind == d.FLOW:
            flow = p.Flow(fields)
            self._windows.on_flow(flow)
            self._windows.go_on()
            if flow.handle in self._theirs:
                self._limits[self._theirs[flow.handle]] = max(flow.delivery_count, 0) + flow.credit
        else:
            self._on_other(fields)

    def _on_other(self, fields: Composite) -> None:
        if fields.kind == d.BEGIN:
            self._windows.begun(fields)
        elif fields.kind == d.ATTACH:  # they are answered in turn
            self._theirs[fields.number(1)] = len(self._theirs)
        elif fields.kind in _ERROR_FIELDS and (error := read_error(fields.inner(_ERROR_FIELDS[fields.kind]))):
            raise BenchError(f"the broker said {error.condition} - {error.reason}")
        self._frames.append(fields)

    def _on_transfer(self, fields: Composite, stop: int) -> None:
        self._windows.on_transfer()
        data, start = fields.data, fields.stop
        if not self._pieces:
            self._delivery_id = fields.number(p.TRANSFER_ID)
        if self._pieces or fields.flag(p.TRANSFER_MORE):
            self._pieces.append(data[start:stop])
            if fields.flag(p.TRANSFER_MORE):
                return
            data, self._pieces = b"".join(self._pieces), []
            start, stop = 0, len(data)
        if self._theirs.get(fields.number(p.TRANSFER_HANDLE)) != _LOAD:
            self._answer = data[start:stop]
            return
        if self.received.check(data, max(start, stop - self.received.body_bytes), stop, self.now_us):
            self.outbox.raw(_ACCEPT(_ACCEPT_HEAD, self._delivery_id, _ACCEPT_TAIL))
        self._since_flow += 1
        if 2 * self._since_flow >= self._credit:
            self._give_credit()

    def _give_credit(self) -> None:
        self._delivery_count, self._since_flow = (self._delivery_count + self._since_flow) & p.SERIAL, 0
        self._windows.send_flow(p.link_flow(_LOAD, self._delivery_count, self._credit))


def _path(kind: str, *names: str) -> str:
    return "/".join(["", kind, *[quote(to_bytes(name), safe="") for name in names]])
