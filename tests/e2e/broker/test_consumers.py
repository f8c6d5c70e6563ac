"""Who may consume: exclusive, single active and no-local consumers, `immediate`, and cancel notices."""

import pytest
from pamqp.commands import Basic, Confirm, Queue

from tests.support import raw
from tests.support.clients import batch, bodies, consume, flagged, pump, refused
from tests.support.waiting import wait_until

SINGLE_ACTIVE = {"x-single-active-consumer": True}


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True), (True, True)])
def test_an_exclusive_consumer_shares_its_queue_with_no_other(node, channel, queue, first, second):
    consume(channel, queue, exclusive=first, consumer_tag="first")
    with refused(403, "exclusive"):
        consume(node.channel(), queue, exclusive=second)
    channel.basic_cancel("first")
    node.publish(queue, [b"hello"])
    assert node.worker(queue, exclusive=second).wait_for(1) == [b"hello"]


def test_a_single_active_consumer_gets_everything_even_when_busy(node, name):
    node.declare(name, SINGLE_ACTIVE)
    active, waiting = node.worker(name, prefetch=2, stuck=True), node.worker(name)
    node.publish(name, batch("job", 5))
    assert active.wait_for(2) == batch("job", 2)
    assert (node.ready_count(name), node.consumer_count(name), waiting.bodies) == (3, 2, [])


def test_the_next_in_line_takes_over_from_a_single_active_consumer_in_order(node, name):
    node.declare(name, SINGLE_ACTIVE)
    active, gone, heir, last = node.worker(name, stuck=True), *(node.worker(name) for _ in range(3))
    node.publish(name, batch("job", 5))
    active.wait_for(1)
    gone.close()
    active.crash()
    assert heir.finish(5) == batch("job", 5)
    assert (flagged(heir.received), gone.bodies, last.bodies) == (batch("job", 1), [], [])


def test_cancelling_a_single_active_consumer_activates_the_next(node, name):
    node.declare(name, SINGLE_ACTIVE)
    active, heir = node.worker(name, consumer_tag="active"), node.worker(name)
    active.call(lambda channel: channel.basic_cancel("active"))
    node.publish(name, [b"hello"])
    assert heir.wait_for(1) == [b"hello"]


def test_an_exclusive_consumer_of_a_single_active_queue_is_refused_with_403(node, channel, name):
    with refused(403):
        consume(channel, node.declare(name, SINGLE_ACTIVE), exclusive=True)


def test_a_no_local_consumer_skips_its_connections_messages_which_stay_for_others(node, queue):
    client = node.raw().open()
    client.publish(queue, b"own, before")
    client.call(Basic.Consume(queue=queue, no_local=True, no_ack=True), Basic.ConsumeOk)
    client.publish(queue, b"own, after")
    client.call(Basic.Qos(), Basic.QosOk)
    node.publish(queue, [b"foreign"])
    assert client.receive_message()[1] == b"foreign"
    assert node.ready_count(queue) == 2
    other = node.worker(queue)
    assert (other.wait_for(2), flagged(other.received)) == ([b"own, before", b"own, after"], [])


def test_an_immediate_message_that_no_consumer_can_take_is_returned_with_313(node, queue):
    client = node.raw().open()
    client.call(Confirm.Select(), Confirm.SelectOk)

    def assert_returned(body):
        client.publish(queue, body, immediate=True)
        method, returned = client.receive_message(Basic.Return)
        assert (method.reply_code, method.reply_text, returned) == (313, "NO_CONSUMERS", body)
        client.expect(Basic.Ack)

    assert_returned(b"no consumer")
    worker = node.worker(queue, stuck=True)
    client.publish(queue, b"taken", immediate=True)
    client.expect(Basic.Ack)
    assert_returned(b"a busy consumer")
    assert (worker.wait_for(1), node.ready_count(queue)) == ([b"taken"], 0)


def test_a_burst_of_immediate_messages_reaches_a_consumer_with_room_for_them(node, queue):
    worker = node.worker(queue, prefetch=5, stuck=True)
    client = node.raw().open()
    client.send((raw.method(Basic.Publish(routing_key=queue, immediate=True)) + raw.content_header(0)) * 5)
    client.call(Basic.Qos(), Basic.QosOk)  # A return would come first.
    assert worker.wait_for(5) == [b""] * 5


def test_an_immediate_message_enters_only_the_queues_that_can_deliver_it(node, channel, name):
    served, idle = node.declare(f"{name}-served"), node.declare(f"{name}-idle")
    for queue in (served, idle):
        channel.queue_bind(queue, "amq.direct", name)
    worker = node.worker(served)
    client = node.raw().open()
    client.call(Confirm.Select(), Confirm.SelectOk)
    client.publish(name, b"hello", exchange="amq.direct", immediate=True)
    client.expect(Basic.Ack)
    assert (worker.wait_for(1), node.ready_count(idle)) == ([b"hello"], 0)


def test_deleting_a_queue_cancels_its_consumers_with_a_notice(node, channel, queue):
    notices = []
    channel.add_on_cancel_callback(lambda frame: notices.append(frame.method.consumer_tag))
    consume(channel, queue, consumer_tag="mine")
    node.channel().queue_delete(queue)
    assert wait_until(pump(channel, lambda: notices), "a notice") == ["mine"]
    node.publish(node.declare(queue), [b"again"])
    received = consume(channel, queue, consumer_tag="mine")
    assert bodies(wait_until(pump(channel, lambda: received), "a delivery")) == [b"again"]


def test_a_client_that_does_not_ask_for_cancel_notices_gets_none(node, queue):
    client = node.raw().open()
    client.call(Basic.Consume(queue=queue), Basic.ConsumeOk)
    client.call(Queue.Delete(queue=queue), Queue.DeleteOk)
    client.call(Basic.Qos(), Basic.QosOk)
