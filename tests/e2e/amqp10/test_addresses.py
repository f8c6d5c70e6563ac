from urllib.parse import quote

import pika
import pytest
from proton import Link, byte, symbol

from tests.support.clients import bodies, consume, pump, refused
from tests.support.proton import ACCEPTED, DURABLE, RELEASED, ended
from tests.support.waiting import wait_until

NOT_FOUND = "amqp:not-found"


@pytest.mark.parametrize("capabilities", [[], ["queue"]])
@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_bare_name_makes_a_durable_queue(node, client, name, role, capabilities):
    assert getattr(client, role)(name, capabilities=capabilities).address == name
    assert node.api.queue(name)["durable"]


def test_a_setting_forbids_making_queues(mesh, connect):
    node = mesh.node("fixed")
    node.config["amqp"]["create_queues"] = False
    client = connect(node.start())
    for attach in (client.sender, client.receiver):
        with ended(NOT_FOUND, "'q'"):
            attach("q")
    assert client.sender(None).send(address="q") == RELEASED


@pytest.mark.parametrize("form", ["/queues/{}", "/queue/{}", "/amq/queue/{}"])
def test_a_queues_name_is_percent_encoded_in_a_path(node, client, name, form):
    address = form.format(quote(node.declare(f"{name} /é%+"), safe=""))
    client.sender(address).put("by link")
    client.sender(None).put("by relay", address=address)
    assert bodies(client.receiver(address).drain()) == ["by link", "by relay"]


@pytest.mark.parametrize(
    ("form", "exchange", "key"),
    [
        ("/exchanges/amq.direct/a%2F{}", "amq.direct", "a/{}"),
        ("/exchanges/amq.direct", "amq.direct", ""),
        ("/exchange/amq.direct/{}", "amq.direct", "{}"),
        ("/topic/{}", "amq.topic", "{}"),
        ("address::{}", "", "{}"),
    ],
)
def test_an_address_names_an_exchange_and_a_key(node, client, channel, queue, form, exchange, key):
    if exchange:
        node.bind(queue, exchange, key.format(queue))
    client.sender(form.format(queue)).put(b"by link")
    client.sender(None).put(b"by relay", address=form.format(queue))
    notes = client.receiver(queue).get().message.annotations
    [other] = node.drain(queue)
    channel.queue_delete(queue)
    assert (notes["x-exchange"], notes["x-routing-key"]) == (exchange, key.format(queue))
    assert (other.method.exchange, other.method.routing_key) == (exchange, key.format(queue))


@pytest.mark.parametrize(
    ("role", "address", "capabilities", "error"),
    [
        ("sender", "/queues/missing", [], NOT_FOUND),
        ("receiver", "/queues/missing", [], NOT_FOUND),
        ("sender", "/exchanges/missing/key", [], NOT_FOUND),
        ("sender", "missing", ["temporary-queue"], NOT_FOUND),
        ("receiver", "missing", ["temporary-queue"], NOT_FOUND),
        ("sender", "amq.gen-missing", [], NOT_FOUND),
        ("sender", "/queues/a/b", [], "amqp:invalid-field"),
        ("sender", "x" * 256, [], "amqp:invalid-field"),
        ("receiver", None, [], "amqp:invalid-field"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refused_link_leaves_its_session_alive(client, queue, role, address, capabilities, error):
    with ended(error):
        getattr(client, role)(address, capabilities=capabilities)
    assert client.sender(queue).send(body="alive") == ACCEPTED


def test_a_refusal_repeats_the_settle_modes_and_has_no_terminus(client):
    link = client.session.sender("refused")
    link.target.address = "/queues/missing"
    link.snd_settle_mode, link.rcv_settle_mode = Link.SND_UNSETTLED, Link.RCV_SECOND
    link.open()
    client.wait(lambda: link.remote_condition, "the refusal")
    assert (link.remote_snd_settle_mode, link.remote_rcv_settle_mode) == (Link.SND_UNSETTLED, Link.RCV_SECOND)
    assert not link.remote_target.type


def test_a_terminus_need_not_be_as_durable_as_its_queue(client, channel, queue):
    channel.queue_declare(f"{queue}-transient")
    for address, terminus in ((queue, {}), (f"{queue}-transient", DURABLE)):
        client.sender(address, **terminus).put("any")
        assert client.receiver(address, **terminus).get().body == "any"


def test_on_the_relay_a_bad_address_costs_only_that_message(node, client, name):
    relay = client.sender(None)
    assert relay.rejection(body="none").name == "amqp:invalid-field"
    assert relay.rejection(address="/queues/a/b").name == "amqp:invalid-field"
    assert relay.rejection(address="/exchanges/missing").name == NOT_FOUND
    assert relay.send(address=f"/queues/{name}") == RELEASED
    assert relay.send(address=name, body=b"made") == ACCEPTED
    assert bodies(node.drain(name)) == [b"made"]


def test_on_the_relay_jms_says_in_an_annotation_what_the_address_is(node, client, name):
    subscriber, relay = client.receiver(name, capabilities=["topic"]), client.sender(None)
    relay.put("topic", address=name, annotations={symbol("x-opt-jms-dest"): byte(1)})
    assert relay.send(address=name, annotations={symbol("x-opt-jms-dest"): byte(2)}) == RELEASED
    assert (bodies(subscriber.drain()), node.has_queue(name)) == (["topic"], False)


@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_dynamic_queue_goes_with_the_link_that_made_it(node, client, connect, role):
    maker = getattr(client, role)(None, dynamic=True, capabilities=["temporary-queue"])
    other = connect(node)
    assert maker.remote.dynamic
    for body in ("first", "second"):
        other.sender(maker.address, capabilities=["temporary-queue"]).put(body)
        receiver = client.receiver(maker.address, capabilities=["temporary-queue"])
        assert receiver.get().settle().body == body
        receiver.close()
    with ended("amqp:resource-locked"):
        other.receiver(maker.address)
    maker.close()
    with ended(NOT_FOUND):
        other.sender(maker.address)


def test_a_temporary_topic_goes_with_the_link_that_made_it(node, client, connect):
    kind = {"capabilities": ["temporary-topic"]}
    maker = client.sender(None, dynamic=True, **kind)
    subscribers = [client.receiver(maker.address, **kind) for _ in range(2)]
    connect(node).sender(maker.address, **kind).put("both")
    assert [each.get().body for each in subscribers] == ["both"] * 2
    for each in (*subscribers, maker):
        each.close()
    with ended(NOT_FOUND):
        client.receiver(maker.address, **kind)


@pytest.mark.parametrize("form", ["{}", "/queues/{}"])
def test_a_request_is_answered_over_0_9_1(node, client, channel, queue, form):
    replies = client.receiver(None, dynamic=True)
    client.sender(queue).put("ping", reply_to=form.format(replies.address), correlation_id="7")
    [request] = node.drain(queue)
    about = pika.BasicProperties(correlation_id=request.properties.correlation_id)
    channel.basic_publish("", request.properties.reply_to, request.body + b" pong", about)
    reply = replies.get()
    assert (reply.body, reply.message.correlation_id) == (b"ping pong", "7")


@pytest.mark.parametrize("by_relay", [False, True])
@pytest.mark.parametrize("direct", [False, True])
def test_a_request_that_came_over_0_9_1_is_answered(node, client, channel, queue, direct, by_relay):
    inbox = "amq.rabbitmq.reply-to" if direct else channel.queue_declare("", exclusive=True).method.queue
    replies = consume(channel, inbox, auto_ack=True)
    channel.basic_publish("", queue, b"ping", pika.BasicProperties(reply_to=inbox, correlation_id="7"))
    request = client.receiver(queue).get().message
    sender = client.sender(None if by_relay else request.reply_to)
    sender.put("pong", address=request.reply_to, correlation_id=request.correlation_id)
    [reply] = wait_until(pump(channel, lambda: replies), "the reply")
    assert (reply.body, reply.properties.correlation_id) == (b"pong", "7")
    channel.connection.close()
    assert client.sender(None).send(address=request.reply_to) == RELEASED


def test_another_connections_exclusive_queue_is_locked_in_both_protocols(client, channel, name):
    channel.queue_declare(name, exclusive=True)
    with ended("amqp:resource-locked"):
        client.receiver(name)
    with refused(405):
        channel.basic_get(client.receiver(None, dynamic=True).address)
