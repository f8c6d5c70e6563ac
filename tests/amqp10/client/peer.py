"""A scripted broker that is neither a node nor RabbitMQ. Its frames go through Proton's codec."""

import struct
from typing import NamedTuple

from proton import Data, Described, symbol, ubyte, uint, ulong, ushort

OPEN, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE = range(0x10, 0x19)
ERROR, ACCEPTED, REJECTED, RELEASED, MODIFIED, SOURCE, TARGET = 0x1D, *range(0x24, 0x2A)
MECHANISMS, INIT, OUTCOME = 0x40, 0x41, 0x44
HEADER, ANNOTATIONS, PROPERTIES, APPLICATION_PROPERTIES, DATA, VALUE = 0x70, 0x72, 0x73, 0x74, 0x75, 0x77
SASL_HEADER, AMQP_HEADER = b"AMQP\3\1\0\0", b"AMQP\0\1\0\0"
# The two ends number these apart.
CHANNEL, HANDLE = 7, uint(9)
_WINDOW = uint(1 << 30)


def described(code, *fields):
    return Described(ulong(code), list(fields))


def section(code, value):
    data = Data()
    data.put_object(Described(ulong(code), value))
    return bytes(data.encode())


def error(condition, text=None):
    return described(ERROR, symbol(condition), text)


class Frame(NamedTuple):
    kind: int
    channel: int
    fields: list
    payload: bytes


class Peer:
    """It answers this dial, or else the node's next."""

    def __init__(self, rig, *dials):
        while not (dials := dials or rig.node.take_dials()):
            rig.wait(0.05)
        self.wire = rig.wire_to(dials[0])
        self.heartbeats = 0
        self.sent = 0
        self._rig = rig
        self._frames = []
        rig.run(dials[0].ask_attention)

    def hang_up(self):
        self._rig.disconnect(self.wire)

    def send(self, kind, *fields, payload=b""):
        body = section(kind, list(fields)) + payload
        channel = CHANNEL if BEGIN <= kind <= END else 0
        self.wire.send(struct.pack(">IBBH", 8 + len(body), 2, kind >= MECHANISMS, channel) + body)

    def take(self, kind):
        """The frames of this kind that have come since it last asked."""
        output = self.wire.output
        while output:
            size = 8 if output.startswith(b"AMQP") else int.from_bytes(output[:4])
            whole = bytes(output[:size])
            del output[:size]
            self.heartbeats += whole == b"\0\0\0\x08\2\0\0\0"
            if size > 8:
                data = Data()
                used = data.decode(whole[8:])
                data.rewind()
                data.next()
                value = data.get_object()
                fields = [bytes(each) if isinstance(each, memoryview) else each for each in value.value]
                channel = int.from_bytes(whole[6:8])
                self._frames.append(Frame(value.descriptor, channel, fields + [None] * 14, whole[8 + used :]))
        taken = [each for each in self._frames if each.kind == kind]
        self._frames = [each for each in self._frames if each.kind != kind]
        return taken

    def log_in(self, mechanism="PLAIN", outcome=0):
        self.wire.send(SASL_HEADER)
        self.send(MECHANISMS, symbol(mechanism))
        self.send(OUTCOME, ubyte(outcome))

    def open(self, product="apache-activemq-artemis", frame_max=1 << 17, idle_ms=0):
        """Returns the hostname that it was sent."""
        self.log_in()
        self.wire.send(AMQP_HEADER)
        said = {symbol("product"): product}
        self.send(OPEN, "peer", None, uint(frame_max), None, uint(idle_ms), None, None, None, None, said)
        return self.take(OPEN)[0].fields[1]

    def attach(self, refusal=None, most_bytes=0):
        """Returns the terminus that it was asked for, as its address and capabilities."""
        (begin,), (attach,) = self.take(BEGIN), self.take(ATTACH)
        name, _, receives, mode, _, source, target = attach.fields[:7]
        self.sent = 0
        self.send(BEGIN, ushort(begin.channel), uint(0), _WINDOW, _WINDOW)
        ends = (None, None) if refusal else (source, target)
        self.send(
            ATTACH, name, HANDLE, not receives, mode, None, *ends, None, None, uint(0), ulong(most_bytes)
        )
        if refusal:
            self.send(DETACH, HANDLE, True, refusal)
            self.send(END)
        fields = (source if receives else target).value
        capabilities = fields[10 if receives else 6 :]
        return fields[0], [each for array in capabilities for each in array.elements]

    def flow(self, count, credit, drain=False):
        self.send(FLOW, uint(0), _WINDOW, uint(0), _WINDOW, HANDLE, uint(count), uint(credit), None, drain)

    def deliver(self, *payloads):
        for payload in payloads:
            for at in range(0, len(payload), 100_000):
                fields = [HANDLE, uint(self.sent), b"tag", uint(0), False, at + 100_000 < len(payload)]
                self.send(TRANSFER, *fields, payload=payload[at : at + 100_000])
            self.sent += 1

    def settle(self, transfer, outcome, *fields, settled=True):
        state = None if outcome is None else described(outcome, *fields)
        self.send(DISPOSITION, True, uint(transfer.fields[1]), None, settled, state)

    def outcomes(self):
        """By delivery."""
        return {
            number: each.fields[4].descriptor
            for each in self.take(DISPOSITION)
            for number in range(each.fields[1], each.fields[2] + 1)
        }
