"""AMQP 1.0 frame by frame, for what real clients do not let a test say or see.

A field that is not a number, a flag or a text is given already encoded.
"""

import struct
from dataclasses import dataclass

from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.typed import NULL, composite

AMQP_HEADER, SASL_HEADER = b"AMQP\0\1\0\0", b"AMQP\3\1\0\0"
WIDE = 1 << 30  # a window or a credit that never runs out
UNSETTLED, SETTLED, MIXED = range(3)
_HEAD = struct.Struct(">IBBH")
# In the standard's order.
_FIELDS = {
    d.OPEN: "container hostname frame_max channel_max idle_ms _ _ offered desired properties",
    d.BEGIN: "remote_channel next_outgoing_id incoming_window outgoing_window handle_max",
    d.ATTACH: "name handle receiver settle_mode settles_second source target _ _ delivery_count most_bytes "
    "offered desired properties",
    d.FLOW: "next_incoming_id incoming_window next_outgoing_id outgoing_window handle delivery_count credit "
    "available drain echo",
    d.TRANSFER: "handle id tag format settled more _ state resume aborted",
    d.DISPOSITION: "receiver first last settled state",
    d.DETACH: "handle closed error",
    d.END: "error",
    d.CLOSE: "error",
    d.SASL_MECHANISMS: "mechanisms",
    d.SASL_INIT: "mechanism response",
    d.SASL_CHALLENGE: "challenge",
    d.SASL_RESPONSE: "response",
    d.SASL_OUTCOME: "code",
    d.SOURCE: "address durable expiry _ dynamic _ distribution filters default_outcome outcomes capabilities",
    d.TARGET: "address durable expiry _ dynamic _ capabilities",
    d.MODIFIED: "failed undeliverable annotations",
    d.HEADER: "durable priority ttl_ms first_acquirer delivery_count",
    d.PROPERTIES: "message_id user_id to subject reply_to correlation_id content_type _ _ _ group_id",
}
_NAMES = {kind: names.split() for kind, names in _FIELDS.items()}
_UBYTES = ("settle_mode", "settles_second", "priority")


def _field(name, value):
    if isinstance(value, bytes):
        return value
    if type(value) is int:
        return typed.ubyte(value) if name in _UBYTES else typed.uint(value & 0xFFFFFFFF)
    return typed.encode(value)


def described(kind, **fields):
    assert fields.keys() <= {*_NAMES[kind]}
    return composite(kind, [_field(name, fields.get(name)) for name in _NAMES[kind]])


def framed(body, channel=0, kind=0):
    return _HEAD.pack(8 + len(body), 2, kind, channel) + body


def frame(kind, payload=b"", channel=0, **fields):
    return framed(described(kind, **fields) + payload, channel, int(kind >= d.SASL_MECHANISMS))


HEARTBEAT = framed(b"")
ACCEPTED, REJECTED, RELEASED = (composite(kind, []) for kind in (d.ACCEPTED, d.REJECTED, d.RELEASED))
FAILED = described(d.MODIFIED, failed=True)
UNDELIVERABLE = described(d.MODIFIED, failed=True, undeliverable=True)
COORDINATOR = composite(d.COORDINATOR, [])
DECLARE = typed.descriptor(d.VALUE) + composite(d.DECLARE, [])


def login(password="guest", **fields):
    """Up to the open frame, without waiting for an answer."""
    response = typed.binary(f"\0guest\0{password}".encode())
    init = frame(d.SASL_INIT, mechanism=typed.symbol("PLAIN"), response=response)
    return [SASL_HEADER, init, AMQP_HEADER, frame(d.OPEN, **{"container": "a test"} | fields)]


def begin(channel=0, window=WIDE, first_id=0):
    return frame(
        d.BEGIN, b"", channel, next_outgoing_id=first_id, incoming_window=window, outgoing_window=WIDE
    )


def sender(handle, address=None, channel=0, **fields):
    usual = {"name": f"link {handle}", "target": described(d.TARGET, address=address), "delivery_count": 0}
    return frame(d.ATTACH, b"", channel, handle=handle, receiver=False, **usual | fields)


def receiver(handle, address=None, channel=0, **fields):
    usual = {"name": f"link {handle}", "source": described(d.SOURCE, address=address)}
    return frame(d.ATTACH, b"", channel, handle=handle, receiver=True, **usual | fields)


def flow(channel=0, **fields):
    usual = {"next_incoming_id": 0, "incoming_window": WIDE, "next_outgoing_id": 0, "outgoing_window": WIDE}
    return frame(d.FLOW, b"", channel, **usual | fields)


def transfers(handle, delivery_id, payload, channel=0, most_bytes=100_000, **fields):
    """Only the first has the id and the tag."""
    starts = range(0, len(payload) or 1, most_bytes)
    first = {"id": delivery_id, "tag": typed.binary(b"%d" % delivery_id), "format": 0} | fields
    return [
        frame(
            d.TRANSFER,
            payload[at : at + most_bytes],
            channel,
            **{"handle": handle, "more": at != starts[-1]} | ({} if at else first),
        )
        for at in starts
    ]


def disposition(first, last=None, state=ACCEPTED, channel=0, settled=True):
    return frame(
        d.DISPOSITION, b"", channel, receiver=True, first=first, last=last, settled=settled, state=state
    )


def transactional(transaction_id, outcome=NULL):
    return composite(d.TRANSACTIONAL_STATE, [typed.binary(transaction_id), outcome])


def discharge(transaction_id, fail=False):
    order = composite(d.DISCHARGE, [typed.binary(transaction_id), typed.boolean(fail)])
    return typed.descriptor(d.VALUE) + order


def selector(text):
    return typed.symbol_map({"selector": typed.descriptor(d.SELECTOR_FILTER) + typed.string(text)})


def data(body):
    return typed.descriptor(d.DATA) + typed.binary(body)


def annotations(entries, kind=d.MESSAGE_ANNOTATIONS):
    return typed.descriptor(kind) + typed.symbol_map({key: typed.encode(entries[key]) for key in entries})


class Fields:
    """A described list. Its fields are attributes, decoded, and None where they are missing."""

    def __init__(self, value):
        self.kind = value.descriptor
        names = _NAMES[self.kind]
        vars(self).update(dict.fromkeys(names) | dict(zip(names, value.value, strict=False)))

    def __repr__(self):
        return repr({name: value for name, value in vars(self).items() if value is not None})[:400]


class Frame(Fields):
    def __init__(self, whole):
        size, offset, _, self.channel = _HEAD.unpack_from(whole)
        stop = typed.skip(whole, 4 * offset, size)
        super().__init__(typed.decode(whole[4 * offset : stop]))
        self.size_bytes, self.performative, self.payload = size, whole[4 * offset : stop], whole[stop:]


class Splitter:
    def __init__(self):
        self.rest = b""

    def split(self, data):
        """The frames that are now whole, less heartbeats and protocol headers."""
        data, at, frames = self.rest + data, 0, []
        while len(data) - at >= 8:
            size = 8 if data[at : at + 8] in (AMQP_HEADER, SASL_HEADER) else int.from_bytes(data[at : at + 4])
            assert size >= 8, "a frame is smaller than its head"
            if at + size > len(data):
                break
            if size > 8:
                frames.append(Frame(data[at : at + size]))
            at += size
        self.rest = data[at:]
        return frames


@dataclass
class Message:
    header: Fields
    annotations: dict
    properties: Fields
    bare: bytes  # and the footer
    body: bytes  # the binaries among its sections


def read_message(payload):
    at, bare_at, sections, body = 0, len(payload), {d.HEADER: [], d.PROPERTIES: []}, b""
    while at < len(payload):
        stop = typed.skip(payload, at, len(payload))
        section = typed.decode(payload[at:stop])
        sections[section.descriptor] = section.value
        if section.descriptor >= d.PROPERTIES:
            bare_at = min(at, bare_at)
        if isinstance(section.value, bytes):
            body += section.value
        at = stop
    header, properties = (Fields(typed.Described(kind, sections[kind])) for kind in (d.HEADER, d.PROPERTIES))
    return Message(header, sections.get(d.MESSAGE_ANNOTATIONS, {}), properties, payload[bare_at:], body)
