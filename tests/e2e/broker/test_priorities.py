"""Priority queues."""

import pytest

from tests.support.clients import bodies, dead_letter_to, persistent, take


def publish(node, queue, priorities, **properties):
    """Each body is one byte: the message's place in `priorities`."""
    for index, priority in enumerate(priorities):
        node.publish(queue, [bytes([index])], properties=persistent(priority=priority, **properties))


def order(deliveries):
    return [body[0] for body in bodies(deliveries)]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_higher_priorities_go_first_and_equals_keep_their_order(node, name, kind):
    node.declare(name, {"x-max-priority": 5, "x-queue-type": kind})
    publish(node, name, [0, None, 3, 5, 200, 3, 0, 5])
    received = node.drain(name)
    assert order(received) == [3, 4, 7, 2, 5, 0, 1, 6]
    assert received[1].properties.priority == 200


def test_a_plain_queue_ignores_priorities(node, queue):
    publish(node, queue, [0, 9, 5])
    assert order(node.drain(queue)) == [0, 1, 2]


def test_a_requeued_message_returns_to_its_place_within_its_priority(node, channel, name):
    publish(node, node.declare(name, {"x-max-priority": 255}), [1, 1])
    take(channel, name)
    node.publish(name, [b"\x02"], properties=persistent(priority=255))
    channel.close()
    assert order(node.collect(name, 3)) == [2, 0, 1]


def test_an_urgent_message_overtakes_a_busy_consumers_backlog(node, name):
    worker = node.worker(node.declare(name, {"x-max-priority": 9}), stuck=True)
    publish(node, name, [1, 1, 9])
    worker.wait_for(1)
    worker.call(lambda channel: channel.basic_ack(1))
    assert worker.wait_for(2) == [b"\x00", b"\x02"]


def test_a_purge_and_a_ttl_reach_every_priority(node, channel, name, dead):
    node.declare(name, dead_letter_to(dead) | {"x-max-priority": 9})
    publish(node, name, [0, 4, 9])
    assert channel.queue_purge(name).method.message_count == 3
    publish(node, name, [0, 4, 9], expiration="100")
    assert sorted(order(node.collect(dead, 3))) == [0, 1, 2]
    assert node.ready_count(name) == 0
