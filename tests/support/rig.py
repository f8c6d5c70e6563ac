"""A node driven by hand, with no socket, thread or real clock."""

import gc
import logging
import sys
from collections import defaultdict
from contextlib import contextmanager
from itertools import chain
from random import Random
from types import BuiltinFunctionType, FunctionType, ModuleType

from pika import frame
from pika.spec import Basic, BasicProperties, Channel, Connection, Queue

from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.routing.guard import no_plugins
from meshbroker.config.settings import Settings
from meshbroker.node import Node
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.outbox import Outbox
from tests.support.memory_store import MemoryStore
from tests.support.raw import BODY, FRAME_MAX, HEADER, HEARTBEAT, METHOD, PROTOCOL_HEADER

LONGEST_TIMER_S = 65536  # a heartbeat's
# All but 541, which would be the node's own fault.
REPLY_CODES = {311, 320, 402, 403, 404, 405, 406, 501, 502, 503, 504, 505, 506, 530, 540}


def encode(channel, method, properties=None, body=b""):
    frames = [frame.Method(channel, method)]
    if properties is not None:
        frames.append(frame.Header(channel, len(body), properties))
        frames.extend(frame.Body(channel, body[at : at + 4000]) for at in range(0, len(body), 4000))
    return [each.marshal() for each in frames]


_CLIENT = {"capabilities": {"consumer_cancel_notify": True, "authentication_failure_close": True}}
OPENING = [
    PROTOCOL_HEADER,
    *encode(0, Connection.StartOk(_CLIENT, "PLAIN", "\0guest\0guest")),
    *encode(0, Connection.TuneOk(2047, FRAME_MAX, 60)),
    *encode(0, Connection.Open("/")),
    *encode(1, Channel.Open()),
    *encode(2, Channel.Open()),
]


class Rig:
    """Does the runtime's job. The store and a client can each be made to stall."""

    def __init__(self, settings, find_type=no_plugins):
        self.store = MemoryStore()
        self.store_stalled = False
        self.after_turn = lambda: None
        self.now = 1_700_000_000.0
        self.node = Node(settings, self.store.load(), self.now, Random(settings.node.name), find_type)
        self._wires = {}
        self.run()

    def restart(self):
        """As after a crash."""
        settings = self.node.context.settings
        self.node = Node(settings, self.store.load(), self.now, Random(self.node.context.token()))
        self.store_stalled = False
        self._wires = {}
        self.run()

    def connect(self):
        return self.wire_to(self.node.accept("a test", True))

    def wire_to(self, endpoint):
        wire = self._wires[endpoint] = Wire(self, endpoint)
        return wire

    def open(self, *requests):
        """A connection with channels 1 and 2, which has sent these lists of frames."""
        wire = self.connect()
        wire.send(b"".join(OPENING))
        wire.ask(*requests)
        return wire

    def disconnect(self, wire):
        del self._wires[wire.endpoint]
        self.run(wire.endpoint.lost, "dropped")

    def wait(self, seconds):
        self.now += seconds
        self.run(self.node.run_timers)

    def run(self, step=None, *arguments):
        """Take a turn, and every further one that is due without time passing."""
        node = self.node
        self._turn(step or node.end_turn, *arguments)
        for _ in range(10_000):
            if not self.store_stalled and (job := node.take_job()):
                self._turn(node.finish_job, job.run(self.store))
            elif node.deadline <= self.now:
                self._turn(node.run_timers)
            else:
                return
        raise AssertionError("the node never comes to rest")

    def _turn(self, step, *arguments):
        self.node.begin_turn(self.now)
        step(*arguments)
        self.node.end_turn()
        while endpoints := self.node.take_attention():
            for endpoint in endpoints:
                wire = self._wires.get(endpoint)
                if wire and not wire.stalled and (data := endpoint.outbox.take()):
                    wire.output += data
                    endpoint.written()
            self.node.end_turn()
        self.after_turn()

    def held_objects(self):
        """All the data that the node can reach."""
        found, waiting = {}, [self.node]
        while waiting:
            each = waiting.pop()
            if id(each) in found or isinstance(each, type | ModuleType | logging.Logger):
                continue
            found[id(each)] = each
            if isinstance(each, FunctionType):
                waiting.extend(each.__closure__ or ())
            elif isinstance(each, BuiltinFunctionType):
                waiting.append(each.__self__)
            else:
                waiting.extend(gc.get_referents(each))
        return list(found.values())

    def held_bytes(self):
        return sum(map(sys.getsizeof, self.held_objects()))

    def check_connections_are_freed(self):
        for wire in list(self._wires.values()):
            self.disconnect(wire)
        self.wait(LONGEST_TIMER_S)
        left = [each for each in self.held_objects() if isinstance(each, Endpoint | Outbox | Consumer)]
        assert not left, f"the node still holds {left}"

    def check_another_client_is_served(self):
        wire = self.connect()
        conversation = [
            *OPENING,
            *encode(1, Queue.Declare(queue="bystander", durable=True)),
            *encode(1, Basic.Publish(routing_key="bystander"), BasicProperties(delivery_mode=2), b"hello"),
            *encode(1, Basic.Get(queue="bystander", no_ack=True)),
        ]
        wire.send(b"".join(conversation))
        method, _, body = wire.answers()[1][-1]
        assert (type(method), body) == (Basic.GetOk, b"hello")


class Wire:
    """A client's end of a connection."""

    def __init__(self, rig, endpoint):
        self.endpoint = endpoint
        self.output = bytearray()
        self.stalled = False
        self._rig = rig

    def send(self, data):
        """Returns whether the node was willing to read."""
        willing = self.endpoint.reading and not self.endpoint.finished
        if willing:
            self._rig.run(self.endpoint.receive, data)
        return willing

    def ask(self, *requests):
        assert self.send(b"".join(chain.from_iterable(requests)))

    def read_once(self):
        """A stalled client takes what is waiting for it, and stalls again."""
        self.output += self.endpoint.outbox.take()
        self._rig.run(self.endpoint.written)

    def answers(self):
        """(method, undecoded properties, body) by channel. Fails unless all is well-formed AMQP."""
        answers = defaultdict(list)
        frames = _frames(b"" if self.output == PROTOCOL_HEADER else bytes(self.output))
        for kind, channel, whole in frames:
            if kind == HEARTBEAT:
                continue
            assert kind == METHOD
            method, properties, body = frame.decode_frame(whole)[1].method, None, b""
            if isinstance(method, Basic.Deliver | Basic.GetOk | Basic.Return):
                kind, on, header = next(frames)
                assert (kind, on) == (HEADER, channel)
                size, properties = int.from_bytes(header[11:19]), header[19:-1]
                while len(body) < size:
                    kind, on, piece = next(frames)
                    assert (kind, on) == (BODY, channel)
                    body += piece[7:-1]
                assert len(body) == size
            if isinstance(method, Channel.Close | Connection.Close):
                assert method.reply_code in REPLY_CODES, method
            answers[channel].append((method, properties, body))
        return answers


def _frames(data):
    at = 0
    while at < len(data):
        end = at + 8 + int.from_bytes(data[at + 3 : at + 7])
        assert data[end - 1 : end] == b"\xce", "a frame is cut short"
        yield data[at], int.from_bytes(data[at + 1 : at + 3]), data[at:end]
        at = end


class _Faults(logging.Handler):
    def __init__(self):
        super().__init__()
        self.texts = []

    def emit(self, record):
        if record.exc_info or (record.levelno >= logging.ERROR and "disk is full" not in record.getMessage()):
            self.texts.append(self.format(record))


@contextmanager
def running_rig(settings=None):
    """A rig whose node must log no fault of its own."""
    log, faults = logging.getLogger("meshbroker"), _Faults()
    log.addHandler(faults)
    log.propagate = False  # or pytest would show the warnings of every seed so far
    try:
        yield Rig(settings or Settings())
    finally:
        log.propagate = True
        log.removeHandler(faults)
        assert not faults.texts, "\n".join(faults.texts)
