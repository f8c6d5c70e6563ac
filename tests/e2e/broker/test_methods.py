"""Smaller parts of the protocol: no-wait, conditional deletes, AMQPLAIN, update-secret and user-id."""

import pika
import pytest
from pamqp.commands import Basic, Confirm, Connection, Exchange, Queue

from tests.support import raw
from tests.support.clients import consume, persistent, refused
from tests.support.waiting import wait_until


def test_no_wait_methods_take_effect_and_get_no_reply(node, name):
    outer, inner = f"{name}-outer", f"{name}-inner"
    client = node.raw().open()

    def send(*commands):
        for command in commands:
            command.nowait = True
            client.send(raw.method(command))

    def count_after_publish(exchange):
        client.publish(name, b"hello", exchange=exchange)
        client.expect(Basic.Ack)
        return client.call(Queue.Declare(queue=name, passive=True), Queue.DeclareOk).message_count

    send(
        Confirm.Select(),
        Exchange.Declare(exchange=outer, durable=True),
        Exchange.Declare(exchange=inner),
        Queue.Declare(queue=name, durable=True),
        Queue.Declare(queue=name, passive=True),
        Exchange.Bind(destination=inner, source=outer, routing_key=name),
        Queue.Bind(queue=name, exchange=inner, routing_key=name),
    )
    assert count_after_publish(outer) == 1
    send(Queue.Purge(queue=name), Exchange.Unbind(destination=inner, source=outer, routing_key=name))
    assert count_after_publish(outer) == 0
    send(Basic.Consume(queue=name, consumer_tag="mine"))
    wait_until(lambda: node.consumer_count(name) == 1, "the consumer")
    send(Basic.Cancel("mine"))
    assert count_after_publish(inner) == 1
    send(Queue.Delete(queue=name), Exchange.Delete(exchange=outer))
    client.call(Basic.Qos(), Basic.QosOk)
    assert (node.has_queue(name), node.has_exchange(outer)) == (False, False)


def test_if_empty_spares_a_queue_with_messages(node, channel, queue):
    node.publish(queue, [b"hello"])
    with refused(406, "not empty"):
        node.channel().queue_delete(queue, if_empty=True)
    assert len(node.drain(queue)) == 1
    channel.queue_delete(queue, if_empty=True)
    assert not node.has_queue(queue)


def test_if_unused_spares_a_queue_with_consumers(node, channel, queue):
    consume(channel, queue, consumer_tag="mine")
    with refused(406, "in use"):
        node.channel().queue_delete(queue, if_unused=True)
    channel.basic_cancel("mine")
    channel.queue_delete(queue, if_unused=True)
    assert not node.has_queue(queue)


def test_if_unused_spares_an_exchange_with_bindings(node, channel, queue, name):
    channel.exchange_declare(name)
    channel.queue_bind(queue, name)
    with refused(406, "in use"):
        node.channel().exchange_delete(name, if_unused=True)
    channel.queue_unbind(queue, name)
    channel.exchange_delete(name, if_unused=True)
    assert not node.has_exchange(name)


@pytest.mark.parametrize(("password", "reply"), [(b"guest", Connection.Tune), (b"wrong", Connection.Close)])
def test_amqplain_checks_the_password(node, password, reply):
    client = node.raw()
    client.send(raw.PROTOCOL_HEADER)
    assert "AMQPLAIN" in client.expect(Connection.Start).mechanisms.split()
    response = b"\x05LOGINS" + raw.sized(b"guest") + b"\x08PASSWORDS" + raw.sized(password)
    properties = {"capabilities": {"authentication_failure_close": True}}
    client.call(Connection.StartOk(properties, "AMQPLAIN", response.decode()), reply, channel=0)


def test_update_secret_succeeds_and_the_connection_goes_on(node):
    client = node.raw().open()
    client.call(Connection.UpdateSecret("guest", "renewed"), Connection.UpdateSecretOk, channel=0)
    client.call(Basic.Qos(), Basic.QosOk)


def test_a_user_id_must_be_the_publishers_own(node, queue):
    with refused(406, "user_id"):
        node.publish(queue, [b"forged"], properties=pika.BasicProperties(user_id="admin"))
    node.publish(queue, [b"true"], properties=persistent(user_id="guest", content_type="text/plain"))
    assert [(d.body, d.properties.user_id) for d in node.drain(queue)] == [(b"true", "guest")]
