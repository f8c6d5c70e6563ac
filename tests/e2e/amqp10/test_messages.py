"""What a message keeps, through a restart too, and what it becomes in the other protocol."""

import datetime
import uuid

import pika
import pytest
from proton import Described, Message, char, float32, int32, symbol, timestamp, ubyte, ulong

from tests.support.clients import bodies, dead_letter_to
from tests.support.proton import (
    ACCEPTED,
    COPY,
    DURABLE,
    MODIFIED,
    REJECTED,
    RELEASED,
    section,
    sections,
)

ID = uuid.UUID(int=0x1234)
DURABLE_HEADER = section(0x70, [True])
FOOTER = section(0x78, {symbol("x-sum"): b"\1\2"})
PROPERTIES = section(0x73, [ID, None, "to", "subject", "/queues/reply", ulong(7), None, None, timestamp(1)])
HEADERS = section(0x74, {"z": ubyte(1), "a": char("é"), "f": float32(0.5), "s": symbol("s"), "n": None})
BARE = {
    "data": PROPERTIES + HEADERS + section(0x75, b"one"),
    "several data": section(0x75, b"") + section(0x75, b"one") + section(0x75, b"") + section(0x75, b"two"),
    "sequences": HEADERS + section(0x76, [1, [2]]) + section(0x76, []),
    "value": PROPERTIES + section(0x77, {"k": Described(symbol("mine"), [ID])}),
    "text": section(0x77, "é" * 300),
    "null": section(0x77, None),
    "no body": PROPERTIES,
    "wide encodings": b"\x00\x80" + (0x75).to_bytes(8) + b"\xb0\x00\x00\x00\x01x",
    "large": HEADERS + section(0x75, bytes(range(256)) * 900) + section(0x75, b"tail" * 40_000),
}


def send_samples(sender):
    notes = section(0x71, {symbol("x-hop"): 1}) + section(0x72, {symbol("x-note"): [1], ulong(5): "five"})
    for bare in BARE.values():
        assert sender.send(DURABLE_HEADER + notes + bare + FOOTER) == ACCEPTED


def take_samples(receiver):
    received = receiver.take(len(BARE))
    assert [
        kind for (kind, bare), each in zip(BARE.items(), received, strict=True) if each.bare != bare
    ] == []
    for each in received:
        found = dict(sections(each.payload))
        assert (0x71 in found, found[0x78], each.message.durable) == (False, FOOTER, True)
        assert (each.message.annotations["x-note"], each.message.annotations[5]) == ([1], "five")
    return received


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_bare_message_is_kept_byte_for_byte_through_restarts_and_dead_lettering(mesh, connect, ending):
    node = mesh.node("keeper").start()
    node.declare("q", dead_letter_to(node.declare("dead")))
    client = connect(node)
    send_samples(client.sender("q"))
    take_samples(client.receiver("q", **COPY))
    take_samples(client.receiver("q"))
    client.close()
    getattr(node, ending)()
    client = connect(node.start())
    for each in take_samples(client.receiver("q")):
        assert not each.message.first_acquirer and each.message.delivery_count >= 1
        each.settle(REJECTED)
    take_samples(client.receiver("dead"))
    client.close()
    getattr(node, ending)()
    for each in take_samples(connect(node.start()).receiver("dead")):
        assert each.message.annotations["x-first-death-reason"] == "rejected"


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_restart_keeps_notes_groups_schedules_and_subscriptions(mesh, connect, ending):
    node = mesh.node("keeper")
    node.set_clock_error(0)
    client = connect(node.start(), container="app")
    subscription = {"name": "sub", "capabilities": ["topic"], "selector": "n = 1", **DURABLE}
    client.receiver("news", **subscription).detach()
    client.sender("news", capabilities=["topic"]).put("before", durable=True, properties={"n": 1})
    client.sender("groups").put("a1", "a2", durable=True, group_id="a")
    client.sender("late").put("late", durable=True, annotations={symbol("x-opt-delivery-delay"): 600_000})
    client.sender("notes").put("noted", durable=True)
    client.sender("notes").send(section(0x77, "no header"))
    receiver = client.receiver("notes")
    for _ in range(2):
        receiver.get().settle(MODIFIED, failed=True, annotations={symbol("x-why"): "busy"})
    coordinator = client.coordinator()
    for body in ("committed", "open"):
        transaction = coordinator.declare()
        client.sender("work").send(body=body, durable=True, transaction=transaction)
        if body == "committed":
            coordinator.commit(transaction)
    client.close()
    getattr(node, ending)()

    client = connect(node.start(), container="app")
    for n in (0, 1):
        client.sender("news", capabilities=["topic"]).put(n, properties={"n": n})
    assert bodies(client.receiver("news", **subscription).drain()) == ["before", 1]
    assert client.receiver("groups").get().body == "a1"
    assert client.receiver("groups").drain() == client.receiver("late").drain() == []
    assert bodies(client.receiver("work").drain()) == ["committed"]
    [noted] = client.receiver("notes").drain()
    assert (noted.message.annotations["x-why"], noted.message.first_acquirer) == ("busy", False)
    assert noted.message.delivery_count >= 2
    client.close()
    node.stop()
    node.set_clock_error(601)
    assert connect(node.start()).receiver("late").get().body == "late"


def test_a_message_without_a_header_is_transient(node, client, queue):
    for _ in range(2):
        client.sender(queue).send(section(0x75, b"bare"))
    assert not client.receiver(queue).get().message.durable
    assert node.drain(queue)[0].properties.delivery_mode == 1


def test_a_ttl_expires_a_message(node, client, name):
    dead = node.declare(f"{name}-dead")
    client.sender(node.declare(name, dead_letter_to(dead))).put("brief", ttl=0.01)
    assert client.receiver(dead).get().message.annotations["x-first-death-reason"] == "expired"


@pytest.mark.parametrize("kind", ["null", "text", "large"])
def test_a_footer_that_comes_before_the_body_as_rheas_does_leaves_after_it(client, queue, kind):
    head = b"".join(raw for code, raw in sections(BARE[kind]) if code < 0x75)
    early = head + FOOTER + BARE[kind][len(head) :]
    sender = client.sender(queue)
    assert [sender.send(early) for _ in range(2)] == [ACCEPTED] * 2
    assert sender.rejection(early + FOOTER).name == "amqp:decode-error"
    assert [each.payload.endswith(BARE[kind] + FOOTER) for each in client.receiver(queue).drain()] == [
        True
    ] * 2


def test_a_malformed_message_is_rejected_and_its_link_goes_on(client, queue):
    sender = client.sender(queue)
    for payload in (b"junk", section(0x75, b"cut")[:-1], section(0x75, b"") + PROPERTIES, section(0x73, "x")):
        assert sender.rejection(payload).name == "amqp:decode-error"
    sender.put("sound")
    assert bodies(client.receiver(queue).drain()) == ["sound"]


def test_properties_are_converted_for_0_9_1(node, client, queue):
    client.sender(queue).put(
        b"body",
        inferred=True,
        durable=True,
        priority=7,
        ttl=60,
        id="id",
        correlation_id="c",
        user_id=b"guest",
        reply_to="replies",
        content_type="text/plain",
        content_encoding="gzip",
        creation_time=1000.9,
        group_id="g",
        address="to",
        subject="subject",
        group_sequence=1,
        reply_to_group_id="r",
        properties={"s": "é", "i": int32(-1), "t": timestamp(2500), "b": b"\xff", "yes": True, "no": None},
        annotations={symbol("x-note"): "n", symbol("x-basic-type"): "kind", symbol("plain"): 1},
    )
    [delivery] = node.drain(queue)
    moment = datetime.datetime.fromtimestamp(2, datetime.UTC)
    assert {key: value for key, value in vars(delivery.properties).items() if value is not None} == {
        "delivery_mode": 2,
        "priority": 7,
        "expiration": "60000",
        "message_id": "id",
        "correlation_id": "c",
        "user_id": "guest",
        "reply_to": "replies",
        "content_type": "text/plain",
        "content_encoding": "gzip",
        "timestamp": 1000,
        "app_id": "g",
        "type": "kind",
        "headers": {"s": "é", "i": -1, "t": moment, "b": b"\xff", "yes": True, "no": None, "x-note": "n"},
    }


def test_properties_are_converted_from_0_9_1(node, client, queue):
    same = {"priority": 7, "reply_to": "r", "content_type": "a/b", "content_encoding": "gzip"}
    headers = {"s": "é", "i": 5, "x-note": "n", "table": {"a": 1}, "array": [1], "CC": ["copy"]}
    about = pika.BasicProperties(
        delivery_mode=2,
        expiration="60000",
        message_id=ID.urn,
        correlation_id="c",
        user_id="guest",
        timestamp=1000,
        app_id="app",
        type="kind",
        headers=headers,
        **same,
    )
    node.publish(queue, [b"body"], properties=about)
    received = client.receiver(queue).get()
    expected = same | {
        "durable": True,
        "ttl": 60,
        "id": ID,
        "correlation_id": "c",
        "user_id": b"guest",
        "creation_time": 1000,
        "group_id": "app",
        "properties": {"s": "é", "i": 5},
        "annotations": {
            "x-note": "n",
            "x-cc": ["copy"],
            "x-basic-type": "kind",
            "x-exchange": "",
            "x-routing-key": queue,
        },
    }
    assert {field: getattr(received.message, field) for field in expected} == expected
    assert received.payload.endswith(section(0x75, b"body"))


@pytest.mark.parametrize(
    ("sent", "as_property", "as_header"),
    [(ID, ID.urn, None), (ulong(7), "7", None), (b"\xff", None, b"\xff"), ("x" * 256, None, "x" * 256)],
    ids=["uuid", "ulong", "binary", "long"],
)
def test_an_id_that_no_property_can_hold_goes_to_a_header(node, client, queue, sent, as_property, as_header):
    client.sender(queue).put("", id=sent, correlation_id=sent)
    about = node.drain(queue)[0].properties
    headers = about.headers or {}
    assert (about.message_id, about.correlation_id) == (as_property, as_property)
    assert (headers.get("x-message-id"), headers.get("x-correlation-id")) == (as_header, as_header)


@pytest.mark.parametrize(
    ("sent", "body", "kind"),
    [
        (BARE["several data"], b"onetwo", None),
        (section(0x77, "é"), "é".encode(), None),
        (section(0x77, b"\0"), b"\0", None),
        (section(0x77, {"k": 1}), section(0x77, {"k": 1}), "amqp-1.0"),
        (section(0x76, [1]) * 2, section(0x76, [1]) * 2, "amqp-1.0"),
    ],
    ids=["data", "text", "binary", "map", "sequences"],
)
def test_a_body_stays_encoded_for_0_9_1_only_if_it_must(node, client, queue, sent, body, kind):
    client.sender(queue).send(sent + FOOTER)
    [delivery] = node.drain(queue)
    assert (delivery.body, delivery.properties.type) == (body, kind)
    node.publish(queue, [body], properties=delivery.properties)
    assert client.receiver(queue).get().payload.endswith(sent if kind else section(0x75, body))


def test_a_visit_to_a_0_9_1_consumer_changes_nothing(client, channel, queue):
    client.sender(queue).send(BARE["value"])
    channel.basic_reject(channel.basic_get(queue)[0].delivery_tag)
    assert client.receiver(queue).get().bare == BARE["value"]


def test_the_annotation_x_cc_adds_routing_keys(node, client, queue):
    other = node.declare(f"{queue}-other")
    client.sender(queue).send(Message(body=b"both", annotations={symbol("x-cc"): [other]}))
    assert bodies(node.drain(queue)) == bodies(node.drain(other)) == [b"both"]


def test_a_message_from_0_9_1_takes_annotations_too(node, client, queue):
    node.publish(queue, [b"old"])
    receiver = client.receiver(queue)
    first = receiver.get().settle(MODIFIED, annotations={symbol("x-why"): "busy"})
    second = receiver.get().settle(RELEASED)
    assert (second.message.annotations["x-why"], second.bare) == ("busy", first.bare)
    assert node.collect(queue, 1)[0].properties.headers["x-why"] == "busy"
