"""Declaring, purging and deleting queues."""

import pytest
from pika.exceptions import AMQPError

from tests.support.clients import batch, bodies, consume, refused, round_trip, take
from tests.support.waiting import wait_until


def exists(connection, queue):
    try:
        with connection.channel() as channel:
            channel.queue_declare(queue, passive=True)
    except AMQPError as error:
        return error.reply_code != 404
    return True


def test_a_declare_counts_ready_messages_and_consumers(node, channel, queue):
    node.publish(queue, batch("order", 3))
    node.worker(queue, stuck=True).wait_for(1)
    reply = channel.queue_declare(queue, durable=True).method
    assert (reply.queue, reply.message_count, reply.consumer_count) == (queue, 2, 1)


@pytest.mark.parametrize(
    "different", [{"durable": False}, {"durable": True, "auto_delete": True}], ids=["durable", "auto_delete"]
)
def test_a_different_redeclare_is_refused_with_406(channel, queue, different):
    with refused(406, "PRECONDITION_FAILED - "):
        channel.queue_declare(queue, **different)


def test_a_passive_declare_ignores_every_other_field(channel, queue):
    reply = channel.queue_declare(queue, passive=True, auto_delete=True, arguments={"x-federated": True})
    assert reply.method.queue == queue


def test_unknown_arguments_are_accepted_and_not_compared(channel, name):
    channel.queue_declare(name, arguments={"x-team": "billing"})
    assert channel.queue_declare(name, arguments={"x-team": "sales"}).method.queue == name


def test_a_queue_type_that_the_node_lacks_is_refused_by_name(channel, name):
    with pytest.raises(AMQPError, match=r"stream|x-queue-type"):
        channel.queue_declare(name, durable=True, arguments={"x-queue-type": "stream"})


@pytest.mark.parametrize(
    "suffix", [" with spaces: a -> b", "-größe-注文", "x" * 238], ids=["marks", "utf8", "255"]
)
def test_a_name_holds_any_text_up_to_255_bytes(node, channel, name, suffix):
    queue = name + suffix
    assert channel.queue_declare(queue).method.queue == queue
    node.publish(queue, [b"hello"])
    assert [delivery.method.routing_key for delivery in node.drain(queue)] == [queue]


def test_names_that_start_with_amq_dot_are_reserved(channel, name):
    channel.queue_declare(f"amq{name}")
    with refused(403, "ACCESS_REFUSED - "):
        channel.queue_declare(f"amq.{name}")


def test_each_server_named_queue_gets_a_name_of_its_own(node, channel):
    first, second = (channel.queue_declare("").method.queue for _ in range(2))
    node.publish(first, [b"hello"])
    assert (node.ready_count(first), node.ready_count(second)) == (1, 0)


def test_an_empty_name_means_the_channels_last_declared_queue(node, channel, name):
    channel.queue_declare("", exclusive=True)
    channel.queue_bind("", "amq.direct", name)
    node.publish(name, [b"hello"], exchange="amq.direct")
    assert take(channel, "").body == b"hello"


USES = {
    "passive declare": lambda channel, queue: channel.queue_declare(queue, passive=True),
    "bind": lambda channel, queue: channel.queue_bind(queue, "amq.direct"),
    "consume": consume,
    "get": lambda channel, queue: channel.basic_get(queue),
    "purge": lambda channel, queue: channel.queue_purge(queue),
}
CLAIMS = {
    "declare": lambda channel, queue: channel.queue_declare(queue, exclusive=True),
    "delete": lambda channel, queue: channel.queue_delete(queue),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_missing_queue_is_refused_with_404(channel, name, use):
    with refused(404, name):
        use(channel, name)


@pytest.mark.parametrize("use", (USES | CLAIMS).values(), ids=USES | CLAIMS)
def test_an_exclusive_queue_is_locked_to_other_connections_with_405(node, channel, name, use):
    channel.queue_declare(name, exclusive=True)
    with refused(405, "RESOURCE_LOCKED - "):
        use(node.channel(), name)
    use(channel.connection.channel(), name)


def test_an_exclusive_queue_outlives_its_channel_and_ends_with_its_connection(node, channel, name):
    owner = node.channel()
    owner.queue_declare(name, exclusive=True)
    owner.close()
    assert exists(channel.connection, name)
    owner.connection.close()
    wait_until(lambda: not exists(channel.connection, name), "the queue to go")


def test_an_auto_delete_queue_ends_with_its_last_consumer(node, channel, name):
    declarer = node.channel()
    declarer.queue_declare(name, auto_delete=True)
    declarer.connection.close()
    first, last = node.worker(name), node.worker(name)
    first.close()
    assert exists(channel.connection, name)
    last.close()
    wait_until(lambda: not exists(channel.connection, name), "the queue to go")


def test_a_purge_drops_ready_messages_and_spares_unacked_ones(node, channel, queue):
    node.publish(queue, [b"held", b"ready", b"ready too"])
    held = take(channel, queue)
    assert channel.queue_purge(queue).method.message_count == 2
    channel.basic_reject(held.method.delivery_tag)
    node.wait_ready_count(queue, 1)
    assert bodies(node.drain(queue)) == [b"held"]


def test_a_delete_takes_the_messages_and_bindings_with_it(node, channel, queue):
    channel.queue_bind(queue, "amq.direct", queue)
    node.publish(queue, batch("order", 2))
    assert channel.queue_delete(queue).method.message_count == 2
    assert not exists(channel.connection, queue)
    channel.queue_declare(queue, durable=True)
    node.publish(queue, [b"unbound"], exchange="amq.direct")
    assert node.drain(queue) == []


def test_a_message_of_a_deleted_queue_is_not_requeued_into_its_successor(node, channel, queue):
    node.publish(queue, [b"old"])
    held = take(channel, queue)
    channel.queue_delete(queue)
    channel.queue_declare(queue, durable=True)
    channel.basic_reject(held.method.delivery_tag)
    round_trip(channel)
    assert node.drain(queue) == []


def test_deleting_or_unbinding_what_is_missing_succeeds(channel, queue):
    assert channel.queue_delete(f"{queue}-missing").method.message_count == 0
    channel.exchange_delete(f"{queue}-missing")
    channel.queue_unbind(queue, "amq.direct", "never bound")
    assert channel.is_open
