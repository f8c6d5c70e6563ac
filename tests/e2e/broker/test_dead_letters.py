"""Dead letters, their x-death history, and delivery limits."""

from datetime import datetime

import pytest

from tests.support.clients import (
    batch,
    bodies,
    dead_letter_to,
    deaths,
    delivery_count,
    persistent,
    round_trip,
    take,
)
from tests.support.waiting import stays_true

either_type = pytest.mark.parametrize("kind", ["classic", "quorum"])


def reject(node, channel, queue, requeue=False):
    node.wait_ready_count(queue, 1)
    delivery = take(channel, queue)
    channel.basic_reject(delivery.method.delivery_tag, requeue=requeue)
    round_trip(channel)
    return delivery


@pytest.mark.parametrize("argument", ["x-dead-letter-exchange", "alternate-exchange"])
def test_a_rejected_message_keeps_its_key_and_properties_and_tells_its_story(
    node, channel, name, dead, argument
):
    node.declare(name, {argument: "amq.topic"})
    channel.queue_bind(name, "amq.direct", name)
    channel.queue_bind(dead, "amq.topic", name)
    sent = persistent(headers={"mine": 1}, message_id="7", priority=3)
    node.publish(name, [b"hello"], exchange="amq.direct", properties=sent)
    reject(node, channel, name, requeue=True)
    reject(node, channel, name)
    ((method, properties, body),) = node.collect(dead, 1)
    assert (method.exchange, method.routing_key, method.redelivered, body) == (
        "amq.topic",
        name,
        False,
        b"hello",
    )
    assert vars(properties) | {"headers": sent.headers} == vars(sent)
    (death,) = properties.headers["x-death"]
    assert isinstance(death.pop("time"), datetime)
    assert death == {
        "queue": name,
        "reason": "rejected",
        "count": 1,
        "exchange": "amq.direct",
        "routing-keys": [name],
    }
    first = {
        "x-first-death-queue": name,
        "x-first-death-reason": "rejected",
        "x-first-death-exchange": "amq.direct",
        "x-last-death-queue": name,
        "x-last-death-reason": "rejected",
        "x-last-death-exchange": "amq.direct",
    }
    assert properties.headers.items() >= (first | {"mine": 1}).items()


def test_a_multiple_nack_dead_letters_in_order_but_an_ack_purge_or_delete_does_not(node, channel, name, dead):
    node.publish(node.declare(name, dead_letter_to(dead)), batch("job", 5))
    for _ in range(4):
        take(channel, name)
    channel.basic_ack(2)
    channel.basic_nack(4, multiple=True, requeue=False)
    channel.queue_purge(name)
    node.publish(name, [b"deleted"])
    channel.queue_delete(name)
    assert bodies(node.collect(dead, 3)) == [batch("job", 5)[index] for index in (0, 2, 3)]


def test_a_retry_loop_counts_its_rounds(node, channel, name):
    delay = node.declare(f"{name}-delay", dead_letter_to(name) | {"x-message-ttl": 10})
    node.publish(node.declare(name, dead_letter_to(delay)), [b"hello"])
    for _ in range(3):
        reject(node, channel, name)
    (letter,) = node.collect(name, 1)
    assert deaths(letter) == [(delay, "expired", 3), (name, "rejected", 3)]
    assert letter.properties.headers["x-first-death-queue"] == name


@pytest.mark.parametrize("cause", [{"x-message-ttl": 10}, {"x-message-ttl": 0}, {"x-max-length": 0}], ids=str)
@pytest.mark.parametrize("length", [1, 2])
def test_a_cycle_with_no_reject_in_it_ends_after_one_round(node, channel, name, dead, cause, length):
    ring = [f"{name}-{number}" for number in range(length)]
    for queue, following in zip(ring, ring[1:] + ring[:1], strict=True):
        node.declare(
            queue, cause | {"x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": following}
        )
        channel.queue_bind(queue, "amq.direct", queue)
        channel.queue_bind(dead, "amq.direct", queue)
    node.publish(ring[0], [b"hello"])
    node.wait_ready_count(dead, length)
    assert stays_true(lambda: node.ready_count(dead) == length, 0.15)
    assert [node.ready_count(queue) for queue in ring] == [0] * length


def test_a_long_chain_of_full_queues_passes_a_message_to_its_end(node, name, dead):
    target = dead
    for number in range(150):
        target = node.declare(f"{name}-{number}", dead_letter_to(target) | {"x-max-length": 0})
    node.publish(target, [b"hello"])
    assert len(deaths(node.collect(dead, 1)[0])) == 150


def test_a_missing_dead_letter_exchange_drops_letters_until_it_appears(node, channel, name, dead):
    node.publish(node.declare(name, {"x-dead-letter-exchange": name}), [b"dropped"])
    reject(node, channel, name)
    assert node.ready_count(name) == 0
    channel.exchange_declare(name, "fanout", internal=True)
    channel.queue_bind(dead, name)
    node.publish(name, [b"kept"])
    reject(node, channel, name)
    assert bodies(node.collect(dead, 1)) == [b"kept"]


def test_a_dead_letter_follows_its_cc_unless_the_queue_sets_a_key(node, channel, name, dead):
    kept, replaced = node.declare(name, {"x-dead-letter-exchange": "amq.direct"}), f"{name}-replaced"
    node.declare(replaced, dead_letter_to(dead))
    channel.queue_bind(dead, "amq.direct", f"{name}-cc")
    for queue, cc in [(kept, [f"{name}-cc"]), (replaced, None)]:
        node.publish(queue, [b"hello"], properties=persistent(headers={"CC": [f"{name}-cc"]}))
        reject(node, channel, queue)
        headers = node.collect(dead, 1)[0].properties.headers
        assert (headers.get("CC"), headers["x-death"][0]["routing-keys"]) == (cc, [queue, f"{name}-cc"])


def test_a_dead_letter_follows_its_bcc_and_does_not_reveal_it(node, channel, name, dead):
    node.declare(name, {"x-dead-letter-exchange": "amq.direct"})
    channel.queue_bind(dead, "amq.direct", f"{name}-bcc")
    node.publish(name, [b"hello"], properties=persistent(headers={"BCC": [f"{name}-bcc"]}))
    reject(node, channel, name)
    headers = node.collect(dead, 1)[0].properties.headers
    assert (headers.get("BCC"), headers["x-death"][0]["routing-keys"]) == (None, [name])


@pytest.mark.parametrize(
    "forged", ["text", [1, None], [{}], [{"queue": 1, "reason": [], "count": "many"}]], ids=str
)
def test_a_clients_malformed_x_death_does_not_stop_a_dead_letter(node, name, dead, forged):
    node.declare(name, dead_letter_to(dead) | {"x-message-ttl": 0})
    node.publish(name, [b"hello"], properties=persistent(headers={"x-death": forged}))
    latest = node.collect(dead, 1)[0].properties.headers["x-death"][0]
    assert (latest["queue"], latest["count"]) == (name, 1)


@either_type
def test_a_message_returned_more_often_than_its_limit_is_dead_lettered(node, channel, name, dead, kind):
    node.declare(name, dead_letter_to(dead) | {"x-queue-type": kind, "x-delivery-limit": 2})
    node.publish(name, [b"poison"])
    counts = [delivery_count(reject(node, channel, name, requeue=True)) for _ in range(2)]
    crashing = node.worker(name, stuck=True)
    crashing.wait_for(1)
    crashing.crash()
    assert [*counts, delivery_count(crashing.received[0])] == [0, 1, 2]
    assert deaths(node.collect(dead, 1)[0]) == [(name, "delivery_limit", 1)]
    assert node.drain(name) == []


@pytest.mark.parametrize(("kind", "count"), [("classic", 0), ("quorum", 2)])
def test_with_no_limit_only_a_quorum_queue_shows_a_delivery_count(node, channel, name, kind, count):
    node.publish(node.declare(name, {"x-queue-type": kind}), [b"hello"])
    for _ in range(2):
        reject(node, channel, name, requeue=True)
    assert delivery_count(node.collect(name, 1)[0]) == count


def test_a_clients_delivery_count_header_does_not_use_up_the_limit(node, channel, name):
    node.declare(name, {"x-queue-type": "quorum", "x-delivery-limit": 2})
    node.publish(name, [b"hello"], properties=persistent(headers={"x-delivery-count": 50}))
    reject(node, channel, name, requeue=True)
    assert delivery_count(node.collect(name, 1)[0]) == 1
