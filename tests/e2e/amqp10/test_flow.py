import random

import pytest
from proton import Link, Message, symbol

from tests.support.clients import batch, bodies
from tests.support.proton import ACCEPTED, COPY, ended, section

SETTLED = {"snd_settle_mode": Link.SND_SETTLED}


def noise(size):
    return random.Random(size).randbytes(size)


def test_settling_gives_no_credit_back(node, client, queue):
    client.sender(queue).put(*range(5))
    receiver = client.receiver(queue)
    for each in receiver.take(2):
        each.settle()
    client.sync()
    assert (receiver.arrived, node.ready_count(queue)) == ([], 3)
    assert bodies(receiver.take(3)) == [2, 3, 4]


def test_credit_that_is_taken_back_is_not_used(node, client, queue):
    receiver = client.receiver(queue, 10)
    receiver.flow(-9)
    client.sender(queue).put(1, 2, 3)
    client.sync()
    assert (bodies(receiver.arrived), node.ready_count(queue)) == ([1], 2)


@pytest.mark.parametrize("options", [{}, {"link": SETTLED}, COPY, {"selector": "TRUE"}], ids=str)
def test_a_drain_is_answered_whether_there_is_less_or_more_than_its_credit(client, queue, options):
    sender, receiver = client.sender(queue), client.receiver(queue, **options)
    assert receiver.drain(3) == []
    sender.put(*range(7))
    assert [bodies(receiver.drain(3)) for _ in range(4)] == [[0, 1, 2], [3, 4, 5], [6], []]
    sender.put(7)
    client.sync()
    assert (receiver.link.credit, receiver.arrived) == (0, [])
    assert receiver.get().body == 7


def test_a_drain_is_answered_when_the_session_may_hold_no_more_unsettled(mesh, connect):
    node = mesh.node("small")
    node.config["limits"] = {"memory_bytes": 4 << 20}
    node.add_queue("q")
    channel, sent = node.start().channel(), batch("job", 4500)
    for body in sent:
        channel.basic_publish("", "q", body)
    node.wait_ready_count("q", len(sent))
    receiver = connect(node).receiver("q")
    held = receiver.drain(len(sent))
    assert 0 < len(held) < len(sent)
    for each in held:
        each.settle()
    assert receiver.get().body == sent[len(held)]


def test_a_sender_is_given_more_credit_unasked(node, client, queue):
    sender, message = client.sender(queue, link=SETTLED), Message(body=b"x").encode()
    for _ in range(4500):
        sender.start(message)
    client.sync()
    assert node.ready_count(queue) == 4500


@pytest.mark.parametrize("options", [{}, {"link": SETTLED}, COPY], ids=str)
def test_the_node_stops_at_the_sessions_window_even_within_a_message(node, connect, queue, options):
    client = connect(node, max_frame_size=512)
    sent = [noise(20_000), b"small", noise(3000)]
    client.sender(queue).put(*sent)
    session = client.begin(incoming_capacity=4 * 512)
    receiver = client.receiver(queue, session=session, **options)
    receiver.reading = False
    receiver.link.drain(10)
    client.wait(lambda: session.incoming_bytes > 3 * 512, "a full window")
    client.sync()
    assert session.incoming_bytes <= 4 * 512
    receiver.reading = True
    assert bodies(receiver.drain(0)) == sent


@pytest.mark.parametrize("durable", [False, True])
def test_messages_of_every_size_arrive_whole(node, connect, queue, durable):
    client = connect(node, max_frame_size=4096)
    sent = [noise(size) for size in (0, 1, 255, 256, *range(3940, 3990, 7), 65_536, 131_073, 3_000_000)]
    client.sender(queue).put(*sent, durable=durable, inferred=True)
    is_intact = bodies(client.receiver(queue).take(len(sent))) == sent
    assert is_intact


def test_the_frames_of_two_links_may_interleave(client, queue):
    sent = [noise(300_000), noise(300_001)]
    senders, payloads = [client.sender(queue) for _ in sent], [Message(body=each).encode() for each in sent]
    client.sync()
    deliveries = [each.link.delivery("tag") for each in senders]
    for at in range(0, 400_000, 50_000):
        for sender, payload in zip(senders, payloads, strict=True):
            sender.link.stream(payload[at : at + 50_000])
            client.flush()
    for sender, delivery in zip(senders, deliveries, strict=True):
        sender.link.advance()
        assert sender.outcome(delivery) == ACCEPTED
    is_intact = bodies(client.receiver(queue).drain()) == sent
    assert is_intact


@pytest.mark.parametrize("size", [2, 100, 400_000])
def test_an_aborted_delivery_is_dropped_and_its_link_goes_on(client, queue, size):
    sender = client.sender(queue)
    sender.put("before")
    delivery = sender.link.delivery("aborted")
    sender.link.stream(Message(body=bytes(500_000), durable=True).encode()[:size])
    client.sync()
    delivery.abort()
    sender.put("after")
    assert bodies(client.receiver(queue).drain()) == ["before", "after"]


@pytest.mark.parametrize("options", [{}, {"link": SETTLED}], ids=str)
def test_a_message_whose_link_closes_halfway_through_it_is_kept(node, connect, queue, options):
    client = connect(node, max_frame_size=512)
    client.sender(queue).put(noise(20_000))
    session = client.begin(incoming_capacity=4 * 512)
    receiver = client.receiver(queue, session=session, **options)
    receiver.reading = False
    receiver.flow(1)
    client.wait(lambda: session.incoming_bytes, "the first frames")
    receiver.close()
    assert client.receiver(queue).get().body == noise(20_000)


def test_a_message_over_the_nodes_limit_costs_only_its_link(mesh, connect):
    node = mesh.node("small")
    node.config["limits"] = {"max_message_bytes": 200_000}
    client = connect(node.start())
    sender = client.sender("q")
    assert sender.link.remote_max_message_size == 200_000
    overhead = len(Message(body=bytes(1000)).encode()) - 1000
    sender.put(bytes(200_000 - overhead))
    with ended("amqp:link:message-size-exceeded", "200000"):
        sender.send(body=bytes(600_000))
    client.sender("q").put(b"next")
    assert node.ready_count("q") == 2


@pytest.mark.parametrize("options", [{}, COPY], ids=["consumer", "browser"])
def test_a_message_over_the_receivers_limit_is_not_sent(client, queue, options):
    client.sender(queue).send(section(0x75, b"small") + section(0x78, {symbol("x-long"): bytes(2000)}))
    with ended("amqp:link:message-size-exceeded", "1000"):
        client.receiver(queue, link={"max_message_size": 1000}, **options).get()
    assert client.receiver(queue).get().history == (True, 0)


@pytest.mark.parametrize("key", ["priority", "rabbitmq:priority"])
def test_a_receiver_of_higher_priority_is_served_first(node, client, queue, key):
    low, high = client.receiver(queue, 10), client.receiver(queue, 3, link={"properties": {key: 5}})
    client.sync()
    sent = batch("job", 5)
    node.publish(queue, sent)
    assert (bodies(high.take(3)), bodies(low.take(2))) == (sent[:3], sent[3:])
