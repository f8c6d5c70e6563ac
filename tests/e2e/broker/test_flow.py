"""What holds deliveries back or sends them again: flow, prefetch, recover and the ack timeout."""

import pytest
from pamqp.commands import Basic, Channel, Connection

from tests.support import raw
from tests.support.clients import batch, bodies, consume, flagged, pump, round_trip, take
from tests.support.waiting import stays_true, wait_until


def receives_exactly(channel, count, *lists):
    def total():
        return sum(map(len, lists))

    wait_until(pump(channel, lambda: total() >= count), f"{count} deliveries")
    return stays_true(pump(channel, lambda: total() == count), 0.15)


def test_flow_pauses_a_channels_deliveries_and_resumes_them(node, channel, queue):
    received = consume(channel, queue)
    assert channel.flow(False) is False
    node.publish(queue, batch("job", 3))
    assert node.ready_count(queue) == 3
    assert channel.flow(True) is True
    assert receives_exactly(channel, 3, received)
    assert bodies(received) == batch("job", 3)


def test_a_paused_channel_may_publish_and_leaves_its_share_to_others(node, channel, queue):
    consume(channel, queue)
    channel.flow(False)
    worker = node.worker(queue)
    for body in batch("job", 4):
        channel.basic_publish("", queue, body)
    assert worker.wait_for(4) == batch("job", 4)


def test_a_global_prefetch_is_shared_by_the_channels_consumers(node, channel, name):
    queues = [node.declare(f"{name}-{number}") for number in range(2)]
    channel.basic_qos(prefetch_count=3, global_qos=True)
    first, second = (consume(channel, queue) for queue in queues)
    node.publish(queues[0], batch("first", 3))
    assert receives_exactly(channel, 3, first)
    node.publish(queues[1], batch("second", 5))
    assert receives_exactly(channel, 3, first, second)
    channel.basic_ack(1)  # Wakes the other queue.
    assert receives_exactly(channel, 1, second)
    channel.basic_qos(prefetch_count=5, global_qos=True)
    assert receives_exactly(channel, 3, second)
    channel.basic_qos(prefetch_count=0, global_qos=True)
    assert receives_exactly(channel, 5, second)


def test_a_global_and_a_consumers_prefetch_both_hold(node, channel, queue):
    node.publish(queue, batch("job", 9))
    channel.basic_qos(prefetch_count=2)
    channel.basic_qos(prefetch_count=3, global_qos=True)
    first = consume(channel, queue)
    assert receives_exactly(channel, 2, first)
    assert receives_exactly(channel, 1, consume(channel, queue))


@pytest.mark.parametrize("is_global", [False, True])
def test_a_prefetch_size_bounds_the_unacked_bytes_but_admits_one_message(node, channel, queue, is_global):
    node.publish(queue, [bytes(size) for size in (400, 400, 400, 5000, 10)])
    channel.basic_qos(prefetch_size=1000, global_qos=is_global)
    received = consume(channel, queue)
    assert receives_exactly(channel, 2, received)
    channel.basic_ack(1)
    assert receives_exactly(channel, 3, received)
    channel.basic_ack(3, multiple=True)
    assert receives_exactly(channel, 4, received)
    channel.basic_ack(4)
    assert receives_exactly(channel, 5, received)


def test_recover_delivers_the_unacked_messages_again_flagged(node, channel, queue):
    sent = batch("job", 3)
    node.publish(queue, sent)
    take(channel, queue)
    channel.basic_qos(prefetch_count=2)
    received = consume(channel, queue)
    assert receives_exactly(channel, 2, received)
    channel.basic_ack(2)
    channel.basic_recover(requeue=True)
    assert receives_exactly(channel, 4, received)
    assert flagged(received) == [sent[0], sent[2]]
    assert [delivery.method.delivery_tag for delivery in received] == [2, 3, 4, 5]


def test_recover_without_requeue_is_refused_with_540(node):
    assert node.raw().open().call(Basic.Recover(requeue=False), Connection.Close).reply_code == 540


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_recover_async_requeues_and_has_no_reply(node, queue):
    node.publish(queue, [b"hello"])
    client = node.raw().open()
    client.send(raw.method(Basic.Get(queue=queue)))
    client.receive_message(Basic.GetOk)
    client.send(raw.method(Basic.RecoverAsync(requeue=True)))
    client.call(Basic.Qos(), Basic.QosOk)
    assert flagged(node.collect(queue, 1)) == [b"hello"]


@pytest.mark.parametrize(
    "ask", [Basic.Get(queue="jobs"), Basic.Consume(queue="jobs", nowait=True)], ids=["get", "consume"]
)
def test_an_ack_timeout_closes_just_that_channel_with_406_and_requeues(solo, ask):
    solo.config["limits"] = {"ack_timeout_s": 0.5}
    solo.start().publish(solo.declare("jobs"), [b"hello"])
    client = solo.raw().open()
    client.call(Channel.Open(), Channel.OpenOk, channel=2)
    client.send(raw.method(ask))
    client.receive_message(Basic.GetOk | Basic.Deliver)
    close = client.expect(Channel.Close)
    assert close.reply_code == 406
    assert "ack_timeout_s" in close.reply_text
    assert flagged(solo.collect("jobs", 1)) == [b"hello"]
    client.call(Basic.Qos(), Basic.QosOk, channel=2)


def test_an_ack_timeout_spares_a_consumer_that_always_holds_a_message_but_none_for_long(solo):
    solo.config["limits"] = {"ack_timeout_s": 1.5}
    solo.start().publish(solo.declare("jobs"), batch("job", 30))
    idle = solo.channel()
    idle.basic_ack(take(idle, "jobs").method.delivery_tag)
    worker = solo.worker("jobs", work_s=0.1)
    assert worker.finish(29) == batch("job", 30)[1:]
    round_trip(idle)
