"""A client that breaks the protocol or a limit costs only its own connection or channel."""

import struct

import pytest
from pamqp.commands import Basic, Channel, Connection, Queue

from tests.support import raw
from tests.support.clients import bodies, refused, round_trip

PUBLISH = raw.method(Basic.Publish(routing_key="nowhere"))
QOS = raw.method(Basic.Qos(prefetch_count=1))


def declare_with(arguments):
    """Declares an exclusive, server-named queue with this undecoded table."""
    return raw.frame(raw.METHOD, struct.pack(">HHHBB", 50, 10, 0, 0, 0b100) + arguments)


def nested_table(depth):
    return raw.sized(b"\x01kF" + nested_table(depth - 1) if depth > 1 else b"")


@pytest.fixture
def bystander(node, queue):
    """Call it to check that a client which connected earlier is still served."""
    worker = node.worker(queue)

    def is_served():
        node.publish(queue, [b"still here"])
        return worker.wait_for(1) == [b"still here"]

    return is_served


@pytest.mark.parametrize(
    "greeting", [b"GET / HTTP/1.1\r\n\r\n", b"AMQP\x01\x01\x00\x0a"], ids=["http", "0-10"]
)
def test_a_wrong_protocol_is_told_the_right_one(node, bystander, greeting):
    client = node.raw()
    client.send(greeting)
    assert client.read_to_end() == raw.PROTOCOL_HEADER
    assert bystander()


# Where there are several codes, each is a fair reading of the specification.
MALFORMED = {
    "wrong end byte": (QOS[:-1] + b"\x00", {501}),
    "unknown frame type": (raw.frame(9, b"what"), {501}),
    "frame past the agreed size": (struct.pack(">BHI", raw.BODY, 1, 2**31) + bytes(64), {501}),
    "heartbeat on a channel": (raw.frame(raw.HEARTBEAT, b""), {501, 503, 505}),
    "unknown method": (raw.frame(raw.METHOD, struct.pack(">HH", 60, 999)), {501, 503, 540}),
    "truncated method": (raw.frame(raw.METHOD, struct.pack(">HHB", 50, 10, 0)), {501, 502}),
    "unknown field type": (declare_with(raw.sized(b"\x01k?")), {501, 502}),
    "table longer than its frame": (declare_with(b"\xff\xff\xff\xff"), {501, 502}),
    "channel never opened": (raw.method(Basic.Qos(), 5), {504}),
    "channel opened twice": (raw.method(Channel.Open()), {503, 504}),
    "header without a publish": (raw.content_header(1), {505}),
    "body without a header": (PUBLISH + raw.frame(raw.BODY, b"x"), {505}),
    "method amid content": (PUBLISH + raw.content_header(1) + QOS, {505}),
    "body longer than announced": (PUBLISH + raw.content_header(1) + raw.frame(raw.BODY, b"xx"), {501, 505}),
}


@pytest.mark.parametrize(("data", "codes"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_frame_closes_only_its_connection(node, bystander, data, codes):
    client = node.raw().open()
    client.send(data)
    assert client.expect(Connection.Close).reply_code in codes
    assert bystander()


def test_a_publish_before_login_reaches_no_queue(node, queue):
    client = node.raw()
    client.send(raw.PROTOCOL_HEADER)
    client.expect(Connection.Start)
    client.publish(queue, b"uninvited")
    client.read_to_end()
    assert node.ready_count(queue) == 0


def test_half_a_message_from_a_lost_client_is_not_delivered(node, queue, bystander):
    client = node.raw().open()
    publish = raw.method(Basic.Publish(routing_key=queue))
    client.send(publish + raw.content_header(8) + raw.frame(raw.BODY, b"half"))
    client.close()
    assert bystander()


def test_tables_nested_too_deep_are_closed_with_502(node):
    client = node.raw().open()
    client.send(declare_with(nested_table(32)))
    client.expect(Queue.DeclareOk)
    client.send(declare_with(nested_table(34)))
    assert client.expect(Connection.Close).reply_code == 502


def test_a_message_past_16_mib_is_refused_at_its_header(node):
    client = node.raw().open()
    client.send(PUBLISH + raw.content_header(16 * 2**20 + 1))
    close = client.expect(Channel.Close)
    assert close.reply_code == 406
    assert "max_message_bytes" in close.reply_text


def test_the_message_size_limit_is_a_setting(mesh):
    node = mesh.node("solo")
    node.config["limits"] = {"max_message_bytes": 5000}
    node.add_queue("orders")
    channel = node.start().channel()
    channel.basic_publish("", "orders", bytes(5000))
    with refused(406, "max_message_bytes"):
        channel.basic_publish("", "orders", bytes(5001))
        round_trip(channel)
    round_trip(channel.connection.channel())
    assert bodies(node.drain("orders")) == [bytes(5000)]


def test_a_client_that_stalls_in_the_handshake_is_dropped(mesh):
    node = mesh.node("solo")
    node.config["limits"] = {"handshake_s": 1}
    established = node.start().channel()
    silent, half_a_header, logged_in = node.raw(), node.raw(), node.raw()
    half_a_header.send(b"AM")
    logged_in.log_in()
    for client in (silent, half_a_header, logged_in):
        client.read_to_end()
    round_trip(established)


def test_a_consumer_that_stops_reading_is_not_sent_the_whole_queue(node, queue):
    node.raw().open().call(Basic.Consume(queue=queue, no_ack=True), Basic.ConsumeOk)
    node.publish(queue, [bytes(2**20)] * 32, properties=None)
    assert len(node.drain(queue)) >= 16
