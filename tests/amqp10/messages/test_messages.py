"""Proton's messages into the broker's form and out again, and pika's view of them."""

from random import Random
from uuid import UUID

import proton
import pytest
from pika.spec import BasicProperties

from meshbroker.amqp10.messages.assembly import Assembly, Reader
from meshbroker.amqp10.messages.sections import Sections
from meshbroker.broker.base.message import Message, address_of
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import envelope, typed
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError
from tests.amqp091.server.conversations import split
from tests.support import raw10
from tests.support.rig import running_rig
from tests.wire.values.protons import any_value, encoded, scalar, text

SEEDS = range(300)
HEADER, PROPERTIES = raw10.described(d.HEADER, durable=True), raw10.described(d.PROPERTIES, subject="s")
VALUE, FOOTER = typed.descriptor(d.VALUE) + typed.encode(1), raw10.annotations({"x-sum": 1}, d.FOOTER)


@pytest.fixture(scope="module")
def context():
    with running_rig() as rig:
        yield rig.node.context


def any_message(random):
    def any_id():
        return random.choice(
            [None, text(random), UUID(int=7), random.randrange(1 << 64), random.randbytes(4)]
        )

    fields = {
        "durable": True,
        "priority": random.randrange(256),
        "ttl": random.randrange(1000),
        "id": any_id(),
        "correlation_id": any_id(),
        "creation_time": random.randrange(1 << 32),
        "properties": {text(random): scalar(random) for _ in range(3)},
        "annotations": {proton.symbol(f"x-opt-{number}"): any_value(random) for number in range(2)},
        "instructions": {proton.symbol("x-hop"): 1},
    } | {name: text(random) for name in ("address", "subject", "reply_to", "group_id")}
    payload = proton.Message(**{name: fields[name] for name in fields if random.random() < 0.5}).encode()
    bodies = [
        b"".join(
            raw10.data(random.randbytes(random.choice([0, 3, 300]))) for _ in range(random.randint(1, 3))
        ),
        typed.descriptor(d.VALUE) + encoded(any_value(random)),
        (typed.descriptor(d.SEQUENCE) + encoded([any_value(random)])) * random.randint(1, 2),
        b"",
    ]
    return bytes(payload) + random.choice(bodies) + FOOTER * (random.random() < 0.3)


def assembled(context, pieces):
    assembly = Assembly(context)
    for piece in pieces:
        assembly.add(b"ab" + piece + b"cd", 2, len(piece) + 2)
    return assembly.finish()


def sent(message, sections=None):
    sections = sections or Sections(addressed=False)
    parts, at = [sections.lead(message, True, 0)], 0
    for offset, data in sections.inserts:
        parts += [message.body[at:offset], data]
        at = offset
    return b"".join([*parts, message.body[at:]])


def for_proton(payload):
    message = proton.Message()
    message.decode(payload)
    return message


def for_pika(message):
    props.check(message.properties)
    return BasicProperties().decode(message.properties)


def from_pika(body=b"", **properties):
    return Message(address_of("", "q"), b"".join(BasicProperties(**properties).encode()), body, False)


def test_a_bare_message_leaves_byte_for_byte_however_it_was_split(context):
    for random in map(Random, SEEDS):
        payload = any_message(random)
        message = assembled(context, split(random, payload))
        envelope.check(message.envelope, len(message.body))
        props.check(message.properties)
        came, left = raw10.read_message(payload), raw10.read_message(sent(message))
        assert (left.bare, left.annotations) == (came.bare, came.annotations)
        assert (bool(left.header.durable), left.header.priority) == (
            bool(came.header.durable),
            came.header.priority,
        )
        assert left.header.ttl_ms == came.header.ttl_ms
        assert b"x-hop" not in sent(message)


def test_a_message_that_is_like_the_last_is_still_its_own(context):
    reader, sections = Reader(context), Sections(addressed=False)
    for random in map(Random, SEEDS):
        lead = random.choice([HEADER + PROPERTIES, PROPERTIES, b""])
        for _ in range(3):
            body = random.randbytes(random.choice([4, 4, 9]))
            payload = lead + random.choice(
                [raw10.data(body), raw10.data(body) + FOOTER, raw10.data(body) * 2, VALUE]
            )
            message = reader.read(payload, 0, len(payload))
            assert sent(message, sections) == sent(assembled(context, [payload]))


def test_a_damaged_message_is_refused_or_can_leave_by_either_protocol(context):
    for random in map(Random, range(1500)):
        payload = bytearray(any_message(random))
        for _ in range(random.randint(1, 3)):
            payload[random.randrange(len(payload))] = random.choice([0, 0x40, 255, random.randrange(256)])
        try:
            message = assembled(context, split(random, bytes(payload)))
        except AmqpError:
            continue
        envelope.check(message.envelope, len(message.body))
        props.check(message.properties)
        props.headers(message.properties)
        assert not message.body or sent(message).endswith(payload[-1:])


@pytest.mark.parametrize(
    "payload",
    [
        PROPERTIES + HEADER,
        PROPERTIES * 2,
        VALUE * 2,
        raw10.data(b"a") + VALUE,
        FOOTER + VALUE + FOOTER,
        raw10.data(b"abc")[:-1],
        PROPERTIES[:-1],
        typed.descriptor(d.DATA) + typed.string("text"),
        typed.descriptor(0x79) + typed.NULL,
        typed.string("no section"),
    ],
)
def test_sections_out_of_order_or_cut_short_are_refused(context, payload):
    with pytest.raises(AmqpError):
        assembled(context, [payload])


def test_a_section_that_claims_to_be_huge_is_refused_before_it_has_come(context):
    start = typed.descriptor(d.APPLICATION_PROPERTIES) + b"\xd1\x7f\xff\xff\xff\0\0\0\2"
    with pytest.raises(AmqpError, match="beside the content"):
        Assembly(context).add(start, 0, len(start))


@pytest.mark.parametrize("body", [b"", b"a"])
def test_sections_without_end_are_refused(context, body):
    with pytest.raises(AmqpError, match="beside the content"):
        assembled(context, [raw10.data(body) * 1000] * 100)


def test_pika_reads_protons_fields(context):
    message = proton.Message(
        durable=True,
        priority=7,
        ttl=1.5,
        id=UUID(int=1),
        correlation_id=42,
        user_id=b"guest",
        reply_to="/queues/a%20b",
        content_type="text/plain",
        content_encoding="gzip",
        creation_time=1234.9,
        group_id="group",
        subject="dropped",
        properties={"colour": "red"},
        annotations={"x-note": 1, "x-cc": ["other"], "x-basic-type": "kind", "plain": 2},
        body="text",
    )
    converted = assembled(context, [bytes(message.encode())])
    assert converted.body == b"text"
    assert for_pika(converted) == BasicProperties(
        "text/plain",
        "gzip",
        {"colour": "red", "x-note": 1, "CC": ["other"]},
        delivery_mode=2,
        priority=7,
        correlation_id="42",
        reply_to="a b",
        expiration="1500",
        message_id=UUID(int=1).urn,
        timestamp=1234,
        type="kind",
        user_id="guest",
        app_id="group",
    )


def test_protons_fields_are_pikas_and_convert_back(context):
    for random in map(Random, range(100)):
        names = ["correlation_id", "reply_to", "message_id", "type", "app_id", "user_id"]
        fields = {name: random.choice([None, "é" + text(random)[:50], UUID(int=5).urn]) for name in names}
        fields |= {
            "priority": random.randrange(256),
            "timestamp": random.randrange(1, 1 << 32),
            "delivery_mode": 1,
        }
        fields["headers"] = {"plain": text(random), "x-note": [1, {"a": None}], "CC": ["other"]}
        payload = sent(from_pika(body := random.randbytes(random.choice([0, 255, 256])), **fields))

        read = for_proton(payload)
        assert (bytes(read.body), read.priority, read.creation_time) == (
            body,
            fields["priority"],
            fields["timestamp"],
        )
        assert (read.reply_to, read.group_id) == (fields["reply_to"], fields["app_id"])
        assert read.id == (UUID(int=5) if fields["message_id"] == UUID(int=5).urn else fields["message_id"])
        assert read.properties == {"plain": fields["headers"]["plain"]}
        assert for_pika(assembled(context, [payload])) == BasicProperties(**fields)


@pytest.mark.parametrize("long_id", [b"\0\xff", "x" * 256])
def test_an_id_that_no_property_can_hold_goes_by_a_header(context, long_id):
    converted = for_pika(assembled(context, [bytes(proton.Message(id=long_id).encode())]))
    assert (converted.message_id, converted.headers) == (None, {"x-message-id": long_id})
    assert for_proton(sent(from_pika(headers=converted.headers))).id == long_id


def test_a_value_stays_encoded_for_pika_and_is_a_value_again_if_pika_passes_it_on(context):
    converted = assembled(context, [bytes(proton.Message(body={"a": [1]}).encode())])
    assert for_pika(converted).type == "amqp-1.0"
    assert for_proton(sent(from_pika(converted.body, type="amqp-1.0"))).body == {"a": [1]}
    assert bytes(for_proton(sent(from_pika(b"no sections", type="amqp-1.0"))).body) == b"no sections"
