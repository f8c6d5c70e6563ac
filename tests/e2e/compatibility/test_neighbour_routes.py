"""Routes to and from RabbitMQ."""

import pytest

from tests.support.clients import batch, bodies, consume, persistent, pump
from tests.support.load import flood
from tests.support.rabbitmq import shares_rabbitmq
from tests.support.waiting import wait_until

pytestmark = shares_rabbitmq

JOBS = batch("job", 8000)


@pytest.fixture
def node(mesh):
    node = mesh.node("node")
    node.add_queue("out")
    node.add_queue("in")
    return node


def begin_round_trip(rabbit, node, kind):
    """Returns how many jobs are back so far."""
    node.add("routes", name="out", url=rabbit.url, direction="push", to_queue="middle")
    node.add("routes", name="middle", url=rabbit.url, to_queue="in")
    flood(node.start(), "out", JOBS)
    rabbit.declare("middle", kind)
    return wait_until(lambda: node.ready_count("in"), "the routes to get going")


def receive_every_job(node):
    channel = node.channel()
    received = consume(channel, "in", auto_ack=True)
    wait_until(pump(channel, lambda: set(bodies(received)) == set(JOBS)), "every job")
    return bodies(received)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_round_trip_through_rabbitmq_loses_nothing_in_a_crash(rabbit, node, kind):
    assert begin_round_trip(rabbit, node, kind) < len(JOBS)
    node.kill()
    receive_every_job(node.start())


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_round_trip_through_rabbitmq_repeats_nothing_at_a_stop(rabbit, node, kind):
    begin_round_trip(rabbit, node, kind)
    node.stop()
    assert sorted(receive_every_job(node.start())) == JOBS


def test_rabbitmqs_returns_are_told_apart_by_their_headers(rabbit, node):
    rabbit.declare("eu")
    rabbit.own.queue_bind("eu", "amq.headers", arguments={"region": "eu"})
    node.add("routes", name="out", url=rabbit.url, direction="push", to_exchange="amq.headers")
    node.start()
    for region in ["eu", "us"] * 10:
        node.publish("out", [b"same"], properties=persistent(headers={"region": region}))
    rabbit.wait_ready_count("eu", 10)
    node.wait_ready_count("out", 10)
    rabbit.declare("us")
    rabbit.own.queue_bind("us", "amq.headers", arguments={"region": "us"})
    rabbit.wait_ready_count("us", 10)
    assert rabbit.ready_count("eu") == 10
