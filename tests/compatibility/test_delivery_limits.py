"""While a node waits, RabbitMQ's consumer timeout and delivery limit cost no message."""

import pytest

from tests.support.clients import batch, bodies
from tests.support.node import amqp_url
from tests.support.rabbitmq import running_rabbitmq
from tests.support.waiting import stays_true

pytestmark = pytest.mark.xdist_group("impatient-rabbitmq")

BUFFER = "meshbroker: events -> node"
JOBS = batch("job", 50)
LIMIT = {"x-delivery-limit": 2}
THREE_TIMEOUTS_S = 5.5  # each with the second for which a node then rests


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    impatient = {"consumer_timeout": 500, "channel_tick_interval": 100}
    with running_rabbitmq(
        tmp_path_factory.mktemp("rabbitmq"), ["rabbitmq_management"], **impatient
    ) as server:
        yield server


@pytest.fixture
def node(mesh):
    node = mesh.node("node")
    node.add_queue("inbox", arguments={"x-max-length": 10, "x-overflow": "reject-publish"})
    return node


def wait_out_timeouts(node):
    assert stays_true(lambda: node.ready_count("inbox") == 10, THREE_TIMEOUTS_S)


@pytest.mark.parametrize("to", [{"to_queue": "inbox"}, {"to_exchange": "amq.fanout"}], ids=str)
def test_a_pull_into_a_full_queue_leaves_what_was_taken_back_until_there_is_room(rabbit, node, to):
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.publish("jobs", JOBS)
    node.add("bindings", source="amq.fanout", queue="inbox")
    node.add("routes", name="jobs", url=rabbit.url, **to)
    node.start().wait_log("queue 'inbox' is full")
    wait_out_timeouts(node)
    assert sorted(node.worker("inbox", prefetch=0).finish(len(JOBS))) == JOBS


def test_a_pull_that_keeps_losing_its_connection_does_not_fetch_what_cannot_fit(mesh, rabbit, node):
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.publish("jobs", JOBS)
    proxy = mesh.proxy(rabbit)
    node.add("routes", name="jobs", url=amqp_url(proxy.port) + rabbit.vhost, to_queue="inbox")
    node.start().wait_log("queue 'inbox' is full")
    for times in range(2, 6):
        proxy.reset()
        node.wait_log("route jobs is up", times)
        assert stays_true(lambda: node.ready_count("inbox") == 10, 0.3)
    assert set(node.worker("inbox", prefetch=0).finish(len(JOBS))) == set(JOBS)


def test_others_go_on_passing_an_unroutable_message_of_a_classic_queue(rabbit, node):
    rabbit.declare("jobs")
    rabbit.own.queue_bind("jobs", "amq.fanout")
    rabbit.publish("strange", [b"strange"], exchange="amq.fanout")
    node.add("bindings", source="amq.direct", queue="inbox", routing_key="known")
    node.add("routes", name="jobs", url=rabbit.url, to_exchange="amq.direct")
    node.start()
    for times in (1, 2):
        node.wait_log("PRECONDITION_FAILED", times)
        rabbit.publish("known", [b"known"], exchange="amq.fanout")
        assert bodies(node.collect("inbox", 1)) == [b"known"]
    node.bind("inbox", "amq.direct", "strange")
    assert bodies(node.collect("inbox", 1)) == [b"strange"]


def test_a_pull_stops_at_a_message_that_is_too_large_and_goes_on_once_that_is_removed(rabbit, node):
    node.config["limits"] = {"max_message_bytes": 100}
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.publish("jobs", [b"x" * 200])
    node.add("routes", name="jobs", url=rabbit.url, to_queue="inbox")
    node.start().wait_log("its first message cannot be taken")
    rabbit.publish("jobs", [b"small"])
    assert stays_true(lambda: rabbit.ready_count("jobs") == 2, 1.5)
    assert rabbit.own.basic_get("jobs", auto_ack=True)[2] == b"x" * 200
    assert bodies(node.collect("inbox", 1)) == [b"small"]
