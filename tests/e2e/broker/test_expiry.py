"""Time to live, of messages and of queues."""

import pytest

from tests.support.clients import (
    batch,
    bodies,
    consume,
    dead_letter_to,
    deaths,
    persistent,
    refused,
    take,
)
from tests.support.waiting import stays_true, wait_until

LONG_MS = 2**32 + 1  # Would be 1 ms if it were cut to 32 bits.


@pytest.mark.parametrize(
    ("queue_ms", "message_ms"), [(50, None), (None, 50), (50, LONG_MS), (LONG_MS, 50), (0, None), (None, 0)]
)
def test_the_shorter_ttl_expires_a_message_in_an_untouched_queue(node, name, dead, queue_ms, message_ms):
    node.declare(name, dead_letter_to(dead) | ({} if queue_ms is None else {"x-message-ttl": queue_ms}))
    expiration = None if message_ms is None else str(message_ms)
    node.publish(name, [b"hello"], properties=persistent(expiration=expiration))
    (letter,) = node.collect(dead, 1)
    assert deaths(letter) == [(name, "expired", 1)]
    assert letter.properties.expiration is None
    assert letter.properties.headers["x-death"][0].get("original-expiration") == expiration
    assert node.drain(name) == []


def test_a_message_is_delivered_unchanged_within_its_ttl(node, name):
    node.declare(name, {"x-message-ttl": LONG_MS})
    node.publish(name, [b"hello"], properties=persistent(expiration=str(LONG_MS)))
    assert stays_true(lambda: node.ready_count(name) == 1, 0.1)
    assert [delivery.properties.expiration for delivery in node.drain(name)] == [str(LONG_MS)]


def test_a_ttl_of_0_delivers_only_to_a_consumer_that_is_free(node, name, dead):
    worker = node.worker(node.declare(name, dead_letter_to(dead) | {"x-message-ttl": 0}), stuck=True)
    node.publish(name, [b"taken", b"expired"])
    assert (worker.wait_for(1), bodies(node.collect(dead, 1))) == ([b"taken"], [b"expired"])


@pytest.mark.parametrize("by_get", [True, False], ids=["get", "consume"])
def test_a_message_that_expired_behind_a_live_one_is_never_delivered(node, queue, dead, by_get):
    clock = node.declare(f"{queue}-clock", dead_letter_to(dead) | {"x-message-ttl": 60})
    node.publish(queue, [b"before"])
    node.publish(queue, batch("expired", 3), properties=persistent(expiration="30"))
    node.publish(queue, [b"after"])
    node.publish(clock, [b""])
    node.collect(dead, 1)
    received = bodies(node.drain(queue)) if by_get else node.worker(queue).wait_for(2)
    assert received == [b"before", b"after"]


def test_an_unacked_message_outlives_its_ttl_and_expires_when_requeued(node, name, dead):
    worker = node.worker(node.declare(name, dead_letter_to(dead) | {"x-message-ttl": 200}), stuck=True)
    node.publish(name, [b"held", b"waiting"])
    assert bodies(node.collect(dead, 1)) == [b"waiting"]
    worker.call(lambda channel: channel.basic_nack(1))
    assert bodies(node.collect(dead, 1)) == worker.bodies == [b"held"]


def test_each_queue_expires_its_own_copy(node, channel, name, dead):
    brief = node.declare(f"{name}-brief", dead_letter_to(dead) | {"x-message-ttl": 20})
    for queue in (brief, node.declare(name)):
        channel.queue_bind(queue, "amq.direct", name)
    node.publish(name, [b"hello"], exchange="amq.direct")
    node.collect(dead, 1)
    assert take(channel, name).properties.headers is None


@pytest.mark.parametrize("expiration", ["soon", "-1", "1.5", "", " 1", "1_0", "9" * 30])
def test_a_bad_expiration_is_refused_with_406(node, queue, expiration):
    with refused(406, "expiration"):
        node.publish(queue, [b"hello"], properties=persistent(expiration=expiration))


def wait_expired(node, queue):
    """Watches an auto-delete exchange that only this queue is bound to: a declare would be a use."""
    wait_until(lambda: not node.has_exchange(queue), "the queue to expire")
    assert not node.has_queue(queue)


@pytest.fixture
def expiring(node, channel, name, dead):
    channel.exchange_declare(name, auto_delete=True)
    node.declare(name, dead_letter_to(dead) | {"x-expires": 700})
    channel.queue_bind(name, name)
    return name


def test_an_unused_queue_expires_in_spite_of_publishes_and_dead_letters_nothing(node, expiring, dead):
    def is_gone():
        node.publish(expiring, [b"hello"])
        return not node.has_exchange(expiring)

    wait_until(is_gone, "the queue to expire")
    assert (node.has_queue(expiring), node.ready_count(dead)) == (False, 0)


def test_a_consumer_keeps_an_expiring_queue_until_it_leaves(node, channel, expiring):
    consume(channel, expiring, consumer_tag="mine")
    assert stays_true(lambda: node.has_exchange(expiring), 1)
    channel.basic_cancel("mine")
    assert node.has_exchange(expiring)
    wait_expired(node, expiring)


def test_a_get_or_a_redeclare_puts_off_a_queues_expiry(node, channel, expiring):
    assert stays_true(lambda: channel.basic_get(expiring) and node.has_exchange(expiring), 0.9)
    assert stays_true(lambda: node.has_queue(expiring), 0.9)
    wait_expired(node, expiring)


def test_a_message_still_expires_after_the_one_before_it_was_taken(node, name, dead):
    node.declare(name, dead_letter_to(dead) | {"x-message-ttl": 1500})
    node.publish(name, [b"first"], properties=persistent(expiration="1000"))
    node.publish(name, [b"second"])
    node.channel().basic_get(name, auto_ack=True)
    wait_until(lambda: b"second" in bodies(node.drain(dead)), "the second to expire")
