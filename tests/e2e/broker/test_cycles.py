"""Only deaths since a client last published a message make a cycle."""

from tests.support.clients import dead_letter_to, deaths
from tests.support.waiting import stays_true


def delay_through(target):
    return dead_letter_to(target) | {"x-message-ttl": 10}


def test_a_retry_that_is_republished_with_its_headers_passes_its_delay_queues_again(node, name):
    second = node.declare(f"{name}-second", delay_through(node.declare(name)))
    first = node.declare(f"{name}-first", delay_through(second))
    node.publish(first, [b"retry"])
    for count in (1, 2, 3):
        (retry,) = node.collect(name, 1)
        assert deaths(retry) == [(second, "expired", count), (first, "expired", count)]
        node.publish(first, [retry.body], properties=retry.properties)


def test_a_retry_passes_another_regions_delay_queue_again(mesh):
    one, other = mesh.node("one"), mesh.node("other")
    other.add_upstream(one, exchanges=["amq.fanout"])
    mesh.start()
    one.declare("first", {"x-message-ttl": 10, "x-dead-letter-exchange": "amq.fanout"})
    other.bind(other.declare("second", delay_through(other.declare("jobs"))), "amq.fanout")
    one.publish("first", [b"retry"])
    for count in (1, 2, 3, 4):
        (retry,) = other.collect("jobs", 1)
        assert deaths(retry) == [("second", "expired", count), ("first", "expired", count)]
        one.publish("first", [retry.body], properties=retry.properties)


def test_a_cycle_ends_after_one_round_though_the_node_restarts_half_way(solo, restart):
    solo.start().declare("first", {"x-message-ttl": 0, "x-dead-letter-exchange": "amq.direct"})
    solo.declare("second", {"x-delivery-limit": 0} | dead_letter_to("first"))
    for target in ("second", solo.declare("witness")):
        solo.bind(target, "amq.direct", "first")
    solo.publish("first", [b"hello"])
    solo.wait_ready_count("second", 1)
    restart(solo)
    crashing = solo.worker("second", stuck=True)
    crashing.wait_for(1)
    crashing.crash()
    solo.wait_log("queue 'second' drops dead letters: they would go round a cycle")
    assert stays_true(lambda: solo.ready_count("witness") == 1, 0.1)
