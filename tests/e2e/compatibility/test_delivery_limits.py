"""While a node waits, RabbitMQ's consumer timeout and delivery limit cost no message."""

import pytest

from tests.support.clients import batch, bodies, flagged
from tests.support.node import amqp_url
from tests.support.rabbitmq import running_rabbitmq
from tests.support.waiting import stays_true, wait_until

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


def assert_every_job_arrives(node):
    """A job whose ack was lost comes again, so a count of deliveries cannot tell when all have come."""
    worker = node.worker("inbox", prefetch=0)
    wait_until(lambda: set(worker.bodies) == set(JOBS), "every job")
    unflagged = [each.body for each in worker.received if not each.method.redelivered]
    assert len(unflagged) == len(set(unflagged))
    return worker.bodies


@pytest.mark.parametrize("to", [{"to_queue": "inbox"}, {"to_exchange": "amq.fanout"}], ids=str)
def test_a_pull_into_a_full_queue_leaves_what_was_taken_back_until_there_is_room(rabbit, node, to):
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.publish("jobs", JOBS)
    node.add("bindings", source="amq.fanout", queue="inbox")
    node.add("routes", name="jobs", url=rabbit.url, **to)
    node.start().wait_log("queue 'inbox' is full")
    wait_out_timeouts(node)
    assert sorted(node.worker("inbox", prefetch=0).finish(len(JOBS))) == JOBS


def test_a_pull_behind_a_slow_consumer_fetches_only_what_there_is_room_for(rabbit, node):
    rabbit.declare("jobs", "quorum", **{"x-delivery-limit": 1})
    rabbit.publish("jobs", JOBS[:15])
    node.add("routes", name="jobs", url=rabbit.url, to_queue="inbox")
    node.start().wait_log("PRECONDITION_FAILED")
    channel = node.channel()
    for left in (4, 3):
        channel.basic_get("inbox", auto_ack=True)
        node.wait_ready_count("inbox", 10)
        assert stays_true(lambda count=left: rabbit.ready_count("jobs") == count, 0.8)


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
    assert_every_job_arrives(node)


def test_a_pull_whose_acks_are_lost_at_a_full_queue_repeats_them_flagged(mesh, rabbit, node):
    rabbit.declare("jobs", "quorum", **LIMIT)
    proxy = mesh.proxy(rabbit)
    node.add("routes", name="jobs", url=amqp_url(proxy.port) + rabbit.vhost, to_queue="inbox")
    node.start()
    wait_until(lambda: rabbit.consumer_count("jobs"), "the pull")
    proxy.swallow_requests()
    rabbit.publish("jobs", JOBS)
    node.wait_ready_count("inbox", 10)
    proxy.reset()
    assert len(assert_every_job_arrives(node)) > len(JOBS)


def wait_for_commit(node):
    """A pull acks only what is committed, and a declare is answered after all that came before it."""
    node.declare("synced")


def restart(node, how):
    wait_for_commit(node)
    getattr(node, how)()
    node.start()


def pull_behind_a_strange_key(rabbit, node, body):
    rabbit.own.queue_bind("jobs", "amq.fanout")
    rabbit.publish("strange", [body], exchange="amq.fanout")
    node.add("bindings", source="amq.direct", queue="inbox", routing_key="jobs")
    node.add("routes", name="jobs", url=rabbit.url, to_exchange="amq.direct")


def stop_a_pull_at_a_large_message(rabbit, node):
    node.config["limits"] = {"max_message_bytes": 100}
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.publish("jobs", [b"x" * 200])
    node.add("routes", name="jobs", url=rabbit.url, to_queue="inbox")
    node.start().wait_log("its first message cannot be taken")


def assert_fetches_nothing(rabbit, queue, count, acks_at_risk=0):
    wait_until(lambda: count <= rabbit.ready_count(queue) <= count + acks_at_risk, f"{count} ready messages")
    assert stays_true(lambda: rabbit.consumer_count(queue) == 0, 0.2)


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("to", [{"to_queue": "inbox"}, {"to_exchange": "amq.fanout"}], ids=str)
def test_restarts_do_not_use_up_the_deliveries_of_what_a_pull_cannot_place(rabbit, node, to, how):
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.publish("jobs", JOBS)
    node.add("bindings", source="amq.fanout", queue="inbox")
    node.add("routes", name="jobs", url=rabbit.url, **to)
    node.start().wait_log("queue 'inbox' is full")
    for _ in range(3):
        restart(node, how)
        node.wait_log("queue 'inbox' is full")
    assert_fetches_nothing(rabbit, "jobs", 40, acks_at_risk=10 * (how == "kill"))
    assert_every_job_arrives(node)


def test_a_pull_waits_across_reloads_until_one_gives_its_messages_a_way(rabbit, node):
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.publish("jobs", JOBS)
    node.add_queue("roomy")
    node.add("bindings", source="amq.topic", queue="inbox", routing_key="full.*")
    node.add("bindings", source="amq.topic", queue="roomy", routing_key="jobs")
    node.add("routes", name="jobs", url=rabbit.url, to_exchange="amq.topic", routing_key="full.1")
    node.start().wait_log("queue 'inbox' is full")
    wait_for_commit(node)
    for times in range(2, 6):
        node.config["routes"][0]["routing_key"] = f"full.{times}"
        node.reload()
        node.wait_log("queue 'inbox' is full", times)
    assert_fetches_nothing(rabbit, "jobs", 40)
    del node.config["routes"][0]["routing_key"]
    node.reload()
    assert sorted(bodies(node.collect("roomy", 40))) == JOBS[10:]


def test_a_new_pull_fetches_nothing_for_a_queue_that_is_full_already(rabbit, node):
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.publish("jobs", JOBS[10:])
    node.start().publish("inbox", JOBS[:10])
    for name in "abcd":
        node.config["routes"] = [{"name": name, "url": rabbit.url, "queue": "jobs", "to_queue": "inbox"}]
        node.reload()
        node.wait_log(f"route {name} waits: queue 'inbox' is full")
    assert_fetches_nothing(rabbit, "jobs", 40)
    worker = node.worker("inbox", prefetch=0)
    assert (worker.finish(len(JOBS)), flagged(worker.received)) == (JOBS, [])


@pytest.mark.parametrize(
    ("head", "complaint"), [(b"x" * 200, "larger than"), (b"x", "to no queue")], ids=["large", "unroutable"]
)
def test_crashes_spare_a_message_that_a_pull_cannot_take_and_it_sees_that_go(rabbit, node, head, complaint):
    node.config["limits"] = {"max_message_bytes": 100}
    rabbit.declare("jobs", "quorum", **LIMIT)
    pull_behind_a_strange_key(rabbit, node, head)
    node.start().wait_log(complaint)
    restart(node, "kill")
    node.wait_log(complaint)
    restart(node, "kill")
    node.wait_log(complaint)
    rabbit.publish("jobs", [b"small"])
    rabbit.wait_ready_count("jobs", 2)
    restart(node, "kill")
    node.wait_log(complaint)
    node.stop()
    assert rabbit.own.basic_get("jobs", auto_ack=True)[2] == head
    assert bodies(node.start().collect("inbox", 1)) == [b"small"]


def test_a_restart_with_a_higher_limit_moves_the_message_that_was_too_large(rabbit, node):
    stop_a_pull_at_a_large_message(rabbit, node)
    node.config["limits"] = {"max_message_bytes": 200}
    restart(node, "stop")
    assert bodies(node.collect("inbox", 1)) == [b"x" * 200]


def test_others_pass_an_unroutable_message_of_a_classic_queue_after_a_restart(rabbit, node):
    rabbit.declare("jobs")
    pull_behind_a_strange_key(rabbit, node, b"x" * 1_000_000)
    node.start().wait_log("to no queue")
    restart(node, "kill")
    rabbit.publish("jobs", [b"known"])
    assert bodies(node.collect("inbox", 1)) == [b"known"]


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


def test_a_pull_stops_at_an_unroutable_message_whose_deliveries_are_counted(rabbit, node):
    rabbit.declare("jobs", "quorum", **LIMIT)
    rabbit.own.queue_bind("jobs", "amq.fanout")
    rabbit.publish("strange", [b"strange"], exchange="amq.fanout")
    node.add("bindings", source="amq.direct", queue="inbox", routing_key="known")
    node.add("routes", name="jobs", url=rabbit.url, to_exchange="amq.direct")
    node.start().wait_log("PRECONDITION_FAILED")
    rabbit.publish("known", JOBS[:3], exchange="amq.fanout")
    node.wait_log("PRECONDITION_FAILED", 2)
    assert stays_true(lambda: node.log.count("PRECONDITION_FAILED") == 2, 2)
    node.bind("inbox", "amq.direct", "strange")
    assert sorted(bodies(node.collect("inbox", 4))) == [*JOBS[:3], b"strange"]


def test_a_pull_stops_at_a_message_that_is_too_large_and_goes_on_once_that_is_removed(rabbit, node):
    stop_a_pull_at_a_large_message(rabbit, node)
    rabbit.publish("jobs", [b"small"])
    assert stays_true(lambda: rabbit.ready_count("jobs") == 2, 1.5)
    assert rabbit.own.basic_get("jobs", auto_ack=True)[2] == b"x" * 200
    assert bodies(node.collect("inbox", 1)) == [b"small"]


@pytest.fixture
def subscriber(rabbit, node):
    rabbit.own.exchange_declare("events", "topic", durable=True)
    node.add("exchanges", name="events", type="topic")
    node.add("bindings", source="events", queue="inbox", routing_key="#")
    node.add_upstream(rabbit, exchanges=["events"])
    return node


def test_copies_for_a_full_queue_wait_in_a_classic_buffer_and_come_once(rabbit, subscriber):
    subscriber.start()
    wait_until(lambda: rabbit.keys_bound_to("events") == ["#"], "the binding")
    assert rabbit.api("GET", "queues", BUFFER)["arguments"]["x-queue-type"] == "classic"
    rabbit.publish("key", JOBS, exchange="events")
    subscriber.wait_log("PRECONDITION_FAILED")
    worker = subscriber.worker("inbox", prefetch=0)
    worker.wait_for(len(JOBS))
    assert stays_true(lambda: worker.bodies == JOBS)


def test_a_classic_buffer_that_names_no_type_is_kept(rabbit, subscriber):
    limits = {"x-max-length": 1 << 24, "x-max-length-bytes": 1 << 30, "x-overflow": "reject-publish"}
    rabbit.own.queue_declare(BUFFER, durable=True, arguments=limits)
    subscriber.start()
    wait_until(lambda: rabbit.keys_bound_to("events") == ["#"], "the binding")
    rabbit.publish("key", [b"hello"], exchange="events")
    assert bodies(subscriber.collect("inbox", 1)) == [b"hello"]
    assert BUFFER not in subscriber.log


def declare_quorum_buffer(rabbit):
    """It has other limits too, which RabbitMQ reports first."""
    rabbit.declare(
        BUFFER,
        "quorum",
        **LIMIT,
        **{"x-max-length": 9000, "x-max-length-bytes": 900_000, "x-overflow": "reject-publish"},
    )
    rabbit.own.exchange_declare(BUFFER, "fanout", durable=True, internal=True)
    rabbit.own.queue_bind(BUFFER, BUFFER)
    rabbit.own.exchange_bind(BUFFER, "events", "#")


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_restarts_do_not_use_up_the_deliveries_of_copies_in_a_quorum_buffer(rabbit, subscriber, how):
    declare_quorum_buffer(rabbit)
    rabbit.publish("key", JOBS, exchange="events")
    subscriber.start().wait_log("queue 'inbox' is full")
    for _ in range(3):
        restart(subscriber, how)
        subscriber.wait_log("queue 'inbox' is full")
    assert_fetches_nothing(rabbit, BUFFER, 40, acks_at_risk=10 * (how == "kill"))
    assert_every_job_arrives(subscriber)


def test_a_quorum_buffer_is_replaced_under_load_and_across_a_crash(rabbit, subscriber):
    declare_quorum_buffer(rabbit)
    sent = JOBS.copy()
    rabbit.publish("key", sent, exchange="events")
    subscriber.start().wait_log("is not a classic queue, and is being replaced")
    subscriber.wait_log("queue 'inbox' is full")
    wait_out_timeouts(subscriber)
    subscriber.kill()
    worker = subscriber.start().worker("inbox", prefetch=0)

    def publish_until_replaced():
        sent.append(b"more-%05d" % len(sent))
        rabbit.own.basic_publish("events", "key", sent[-1])
        return "is a classic queue now" in subscriber.log

    wait_until(publish_until_replaced, "the new buffer", 60)
    wait_until(lambda: set(worker.bodies) == set(sent), "every copy")
    unflagged = [body for body in worker.bodies if body not in flagged(worker.received)]
    assert unflagged == sorted(set(unflagged))
    queues = rabbit.api("GET", "queues")
    assert [(each["name"], each["type"]) for each in queues] == [(BUFFER, "classic")]
    assert [each["name"] for each in rabbit.api("GET", "exchanges") if "meshbroker" in each["name"]] == [
        BUFFER
    ]
