"""Exchanges, bindings, queue arguments and policies that the config file sets."""

import pytest
from pika.exceptions import NackError

from tests.support.clients import batch, bodies, deaths, refused, take
from tests.support.waiting import wait_until

JOBS = batch("job", 5)


def kept_of_five(node, queue, arguments=None):
    node.publish(node.declare(queue, arguments), JOBS)
    return node.ready_count(queue)


def test_configured_exchanges_and_bindings_route_on_every_start(solo):
    solo.add("exchanges", name="outer", type="topic", arguments={"alternate-exchange": "amq.fanout"})
    solo.add("exchanges", name="inner", type="fanout", internal=True)
    solo.add("bindings", source="outer", exchange="inner", routing_key="eu.#")
    for source, queue in [("inner", "jobs"), ("amq.fanout", "strays")]:
        solo.add_queue(queue)
        solo.add("bindings", source=source, queue=queue)
    for _ in range(2):
        solo.start()
        for key in ("eu.west", "us.east"):
            solo.publish(key, [key.encode()], exchange="outer", properties=None)
        assert (bodies(solo.drain("jobs")), bodies(solo.drain("strays"))) == ([b"eu.west"], [b"us.east"])
        with refused(403):
            solo.publish("", [b"hello"], exchange="inner")
        solo.kill()


def test_a_configured_queue_enforces_its_arguments_or_adopts_its_first_clients(solo, restart):
    solo.add_queue("fixed", arguments={"x-max-length": 1})
    solo.add_queue("open")
    solo.start()
    assert kept_of_five(solo, "fixed", {"x-max-length": 1}) == 1
    assert kept_of_five(solo, "open", {"x-max-length": 2}) == 2
    restart(solo)
    for queue, length in [("fixed", 1), ("open", 2)]:
        with refused(406, "x-max-length"):
            solo.declare(queue, {"x-max-length": 3})
        assert kept_of_five(solo, queue, {"x-max-length": length}) == length


def test_only_the_best_matching_policy_applies_and_the_lower_of_two_limits(solo):
    solo.add("policies", name="wide", pattern="^jobs", max_length=2)
    solo.add("policies", name="narrow", pattern=r"\.big$", priority=1, max_length_bytes=4 * len(JOBS[0]))
    solo.add(
        "policies", name="no-queues", pattern=".", priority=9, apply_to="exchanges", alternate_exchange="x"
    )
    solo.start()
    assert [kept_of_five(solo, queue) for queue in ("jobs", "jobs.big", "other.jobs")] == [2, 4, 5]
    assert [kept_of_five(solo, f"jobs.{length}", {"x-max-length": length}) for length in (1, 3)] == [1, 2]


def test_a_policy_can_set_each_feature(solo):
    letters = {"dead_letter_exchange": "amq.direct", "dead_letter_routing_key": "dead"}
    solo.add_queue("dead")
    solo.add("bindings", source="amq.direct", queue="dead", routing_key="dead")
    solo.add("bindings", source="amq.fanout", queue="dead")
    solo.add("policies", name="ttl", pattern="^ttl$", message_ttl_ms=10, **letters)
    solo.add(
        "policies", name="full", pattern="^full$", max_length=0, overflow="reject-publish-dlx", **letters
    )
    solo.add("policies", name="poison", pattern="^poison$", delivery_limit=0, **letters)
    solo.add("policies", name="unused", pattern="^unused$", expires_ms=500)
    solo.add("policies", name="strays", pattern="^strays$", alternate_exchange="amq.fanout")
    channel = solo.start().channel()
    channel.exchange_declare("witness", auto_delete=True)
    channel.queue_bind(solo.declare("unused"), "witness")

    solo.publish(solo.declare("ttl"), [b"hello"])
    assert deaths(solo.collect("dead", 1)[0]) == [("ttl", "expired", 1)]
    with pytest.raises(NackError):
        solo.publish(solo.declare("full"), [b"hello"])
    assert deaths(solo.collect("dead", 1)[0]) == [("full", "maxlen", 1)]
    solo.publish(solo.declare("poison"), [b"hello"])
    channel.basic_nack(take(channel, "poison").method.delivery_tag)
    assert deaths(solo.collect("dead", 1)[0]) == [("poison", "delivery_limit", 1)]
    channel.exchange_declare("strays")
    solo.publish("", [b"stray"], exchange="strays")
    assert bodies(solo.drain("dead")) == [b"stray"]
    wait_until(lambda: not solo.has_exchange("witness"), "the unused queue to expire")


def test_a_queues_own_dead_letter_route_beats_its_policys(solo):
    solo.add("policies", name="all", pattern="^jobs$", max_length=0, dead_letter_exchange="amq.fanout")
    solo.start().declare(
        "jobs", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": solo.declare("own")}
    )
    solo.publish("jobs", [b"hello"])
    assert bodies(solo.collect("own", 1)) == [b"hello"]


def test_a_policy_reaches_stored_queues_and_ends_when_it_leaves_the_file(solo):
    assert kept_of_five(solo.start(), "jobs") == 5
    solo.stop()
    solo.add("policies", name="short", pattern="jobs", max_length=2)
    solo.start().wait_ready_count("jobs", 2)
    solo.stop()
    solo.config["policies"].clear()
    assert kept_of_five(solo.start(), "jobs") == 7
    assert bodies(solo.drain("jobs")) == JOBS[3:] + JOBS
