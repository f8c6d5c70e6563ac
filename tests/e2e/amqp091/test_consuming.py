"""Consumers, settling, prefetch and consumer priorities."""

import pytest
from pamqp.commands import Basic, Connection

from tests.support.clients import batch, bodies, consume, flagged, pump, refused, round_trip, take
from tests.support.waiting import wait_until

ORDERS = batch("order", 6)


def wait_for(channel, received, count):
    wait_until(pump(channel, lambda: len(received) >= count), f"{count} deliveries")


def test_a_consumer_gets_the_backlog_and_then_new_messages_in_order(node, queue):
    node.publish(queue, ORDERS[:3])
    worker = node.worker(queue, consumer_tag="mine")
    node.publish(queue, ORDERS[3:])
    assert worker.finish(6) == ORDERS
    assert [(d.method.consumer_tag, d.method.delivery_tag) for d in worker.received] == [
        ("mine", tag) for tag in range(1, 7)
    ]
    assert flagged(worker.received) == []
    assert node.drain(queue) == []


def test_the_node_makes_up_missing_consumer_tags_and_refuses_a_repeated_one(node, queue):
    client = node.raw().open()
    first, second = (client.call(Basic.Consume(queue=queue), Basic.ConsumeOk).consumer_tag for _ in range(2))
    assert len({"", first, second}) == 3
    assert client.call(Basic.Consume(queue=queue, consumer_tag=first), Connection.Close).reply_code == 530


def test_a_get_says_how_many_are_left_or_that_the_queue_is_empty(node, channel, queue):
    node.publish(queue, ORDERS[:2])
    assert [take(channel, queue).method.message_count for _ in range(2)] == [1, 0]
    assert channel.basic_get(queue) == (None, None, None)


def test_auto_ack_settles_on_delivery_and_ignores_prefetch(node, queue):
    node.publish(queue, ORDERS)
    worker = node.worker(queue, auto_ack=True, prefetch=1)
    assert worker.wait_for(6) == ORDERS
    worker.close()
    assert node.drain(queue) == []


def test_a_cancelled_consumer_gets_no_more_but_may_still_ack(node, channel, queue):
    node.publish(queue, [b"before"])
    received = consume(channel, queue, consumer_tag="mine")
    wait_for(channel, received, 1)
    channel.basic_cancel("mine")
    node.publish(queue, [b"after"])
    assert (node.ready_count(queue), node.consumer_count(queue)) == (1, 0)
    channel.basic_ack(1)
    round_trip(channel)
    channel.close()
    assert bodies(node.drain(queue)) == [b"after"]


SETTLEMENTS = {
    "ack": (lambda channel: channel.basic_ack(2), [0, 2, 3]),
    "ack multiple": (lambda channel: channel.basic_ack(3, multiple=True), [3]),
    "ack all": (lambda channel: channel.basic_ack(0, multiple=True), []),
    "reject": (lambda channel: channel.basic_reject(2, requeue=False), [0, 2, 3]),
    "nack": (lambda channel: channel.basic_nack(2, requeue=False), [0, 2, 3]),
    "nack multiple": (lambda channel: channel.basic_nack(2, multiple=True, requeue=False), [2, 3]),
}


@pytest.mark.parametrize(("settle", "left"), SETTLEMENTS.values(), ids=SETTLEMENTS)
def test_settling_removes_just_the_messages_it_names(node, channel, queue, settle, left):
    node.publish(queue, ORDERS[:4])
    for _ in range(4):
        take(channel, queue)
    settle(channel)
    round_trip(channel)
    channel.close()
    node.wait_ready_count(queue, len(left))
    assert bodies(node.drain(queue)) == [ORDERS[index] for index in left]


REQUEUES = {
    "reject": lambda channel: [channel.basic_reject(tag) for tag in (2, 3, 1)],
    "nack": lambda channel: [channel.basic_nack(tag) for tag in (3, 1, 2)],
    "nack multiple": lambda channel: channel.basic_nack(3, multiple=True),
    "channel close": lambda channel: channel.close(),
    "connection close": lambda channel: channel.connection.close(),
}


@pytest.mark.parametrize("requeue", REQUEUES.values(), ids=REQUEUES)
def test_a_requeued_message_returns_to_its_place_flagged(node, channel, queue, requeue):
    node.publish(queue, ORDERS)
    for _ in range(3):
        take(channel, queue)
    requeue(channel)
    node.wait_ready_count(queue, 6)
    left = node.drain(queue)
    assert (bodies(left), flagged(left)) == (ORDERS, ORDERS[:3])


def test_a_lost_clients_message_goes_to_the_next_consumer(node, queue):
    node.publish(queue, [b"held"])
    client = node.raw().open()
    client.call(Basic.Get(queue=queue), Basic.GetOk)
    worker = node.worker(queue)
    client.close()
    worker.wait_for(1)
    assert flagged(worker.received) == [b"held"]


@pytest.mark.parametrize("tag", [1, 9], ids=["acked already", "never delivered"])
@pytest.mark.parametrize("settle", ["basic_ack", "basic_nack", "basic_reject"])
def test_an_unknown_delivery_tag_is_refused_with_406(node, channel, queue, settle, tag):
    node.publish(queue, [b"hello"])
    channel.basic_ack(take(channel, queue).method.delivery_tag)
    with refused(406, "unknown delivery tag"):
        getattr(channel, settle)(tag)
        round_trip(channel)


def test_prefetch_bounds_the_unacked_messages(node, queue):
    node.publish(queue, ORDERS)
    worker = node.worker(queue, prefetch=2, stuck=True)
    assert (worker.wait_for(2), node.ready_count(queue)) == (ORDERS[:2], 4)
    worker.call(lambda channel: channel.basic_ack(2))
    assert (worker.wait_for(3), node.ready_count(queue)) == (ORDERS[:3], 3)


def test_prefetch_counts_for_each_consumer_of_a_channel(node, channel, queue):
    channel.basic_qos(prefetch_count=2)
    first, second = consume(channel, queue), consume(channel, queue)
    node.publish(queue, ORDERS)
    wait_for(channel, first, 2)
    wait_for(channel, second, 2)
    assert node.ready_count(queue) == 2


def test_equal_consumers_take_turns(node, queue):
    workers = [node.worker(queue, prefetch=0) for _ in range(2)]
    node.publish(queue, ORDERS)
    assert sorted(worker.wait_for(3) for worker in workers) == [ORDERS[0::2], ORDERS[1::2]]


def test_a_lower_priority_consumer_gets_only_what_the_higher_have_no_room_for(node, queue):
    low = node.worker(queue, prefetch=0, arguments={"x-priority": -1})
    high = node.worker(queue, prefetch=3, stuck=True, arguments={"x-priority": 5})
    plain = node.worker(queue, prefetch=2, stuck=True)
    node.publish(queue, ORDERS)
    assert (high.wait_for(3), plain.wait_for(2), low.wait_for(1)) == (ORDERS[:3], ORDERS[3:5], ORDERS[5:])


def test_a_consumer_priority_that_is_no_number_is_refused_with_406(channel, queue):
    with refused(406, "x-priority"):
        consume(channel, queue, arguments={"x-priority": "high"})
