"""Handshake, login, heartbeats and channels."""

import pika
import pytest
from pamqp.commands import Basic, Channel, Connection
from pamqp.heartbeat import Heartbeat

from tests.support import raw
from tests.support.clients import batch, bodies, connect, flagged, refused
from tests.support.waiting import stays_true


def test_the_node_names_itself_and_the_capabilities_that_clients_need(node):
    client = node.raw()
    client.send(raw.PROTOCOL_HEADER)
    start = client.expect(Connection.Start)
    assert "PLAIN" in start.mechanisms.split()
    assert {name for name, on in start.server_properties["capabilities"].items() if on} >= {
        "authentication_failure_close",
        "basic.nack",
        "consumer_priorities",
        "per_consumer_qos",
        "publisher_confirms",
    }
    assert start.server_properties["cluster_name"]
    assert start.server_properties["product"] == "meshbroker"


def test_the_node_offers_the_default_limits(node):
    tune = node.raw().log_in()
    assert (tune.frame_max, tune.channel_max, tune.heartbeat) == (131072, 2047, 60)


def test_the_protocol_header_may_arrive_in_pieces(node):
    client = node.raw()
    for byte in raw.PROTOCOL_HEADER:
        assert stays_true(client.is_silent, 0.02)
        client.send(bytes([byte]))
    client.expect(Connection.Start)


@pytest.mark.parametrize(("user", "password"), [("guest", "wrong"), ("guest", ""), ("nobody", "guest")])
def test_a_bad_login_is_closed_with_403(node, user, password):
    close = node.raw().log_in(user, password)
    assert close.reply_code == 403
    assert close.reply_text.startswith("ACCESS_REFUSED - ")


def test_an_unknown_virtual_host_is_closed_with_530(node):
    with pytest.raises(pika.exceptions.AMQPConnectionError, match=r"530.*NOT_ALLOWED"):
        connect(node.port, virtual_host="elsewhere")


def test_heartbeats_keep_an_idle_connection_open(node):
    client = node.raw().open(heartbeat=1)
    for _ in range(7):  # Outlasts two intervals, even at two heartbeats an interval.
        client.expect(Heartbeat)
        client.send(raw.frame(raw.HEARTBEAT, b"", 0))


def test_a_client_that_misses_its_heartbeats_is_dropped_and_its_messages_requeued(node, queue):
    node.publish(queue, [b"held"])
    without_heartbeats = node.raw().open(heartbeat=0)
    client = node.raw().open(heartbeat=1)
    client.call(Basic.Get(queue=queue), Basic.GetOk)
    node.wait_ready_count(queue, 1)
    client.read_to_end()
    assert flagged(node.drain(queue)) == [b"held"]
    assert without_heartbeats.is_silent()


def test_a_channel_error_closes_only_that_channel_and_frees_its_number(node, channel, queue):
    failing = channel.connection.channel(7)
    with refused(404, "NOT_FOUND - "):
        failing.queue_declare(f"{queue}-missing", passive=True)
    channel.basic_publish("", queue, b"old channel")
    assert channel.basic_get(queue, auto_ack=True)[2] == b"old channel"
    assert channel.connection.channel(7).basic_get(queue)[0] is None


def test_a_channel_past_the_agreed_maximum_is_closed_with_530(node):
    client = node.raw().open(channel_max=2)
    client.call(Channel.Open(), Channel.OpenOk, channel=2)
    assert client.call(Channel.Open(), Connection.Close, channel=3).reply_code == 530


def test_channel_max_limits_how_many_channels_and_not_their_numbers(node):
    client = node.raw().open(channel_max=2)
    client.call(Channel.Open(), Channel.OpenOk, channel=65535)


def test_content_of_two_channels_may_interleave(node, queue):
    client = node.raw().open()
    client.call(Channel.Open(), Channel.OpenOk, channel=2)
    sent = batch("channel", 2)
    frames = [
        [
            raw.method(Basic.Publish(routing_key=queue), number),
            raw.content_header(len(body), channel=number),
            raw.frame(raw.BODY, body[:4], number),
            raw.frame(raw.BODY, body[4:], number),
        ]
        for number, body in enumerate(sent, 1)
    ]
    for first, second in zip(*frames, strict=True):
        client.send(first + second)
    node.wait_ready_count(queue, 2)
    assert sorted(bodies(node.drain(queue))) == sent


def test_a_body_is_cut_to_the_receivers_frame_size(node, queue):
    body = bytes(range(256)) * 100
    node.publish(queue, [body])
    client = node.raw().open(frame_max=4096)
    client.call(Basic.Get(queue=queue), Basic.GetOk)
    _, pieces = client.receive_content()
    assert b"".join(pieces) == body
    assert max(map(len, pieces)) <= 4096 - raw.FRAME_OVERHEAD
