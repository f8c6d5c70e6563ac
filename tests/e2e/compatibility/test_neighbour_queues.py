"""Queues that are federated with RabbitMQ, in either direction."""

import pytest

from tests.support.clients import (
    batch,
    bodies,
    consume,
    dead_letter_to,
    delivery_count,
    flagged,
    persistent,
    pump,
    take,
)
from tests.support.node import amqp_url
from tests.support.rabbitmq import shares_rabbitmq
from tests.support.waiting import stays_true, wait_until

pytestmark = shares_rabbitmq
both_kinds = pytest.mark.parametrize("kind", ["classic", "quorum"])

JOBS = batch("job", 10)


@pytest.fixture
def node(mesh, rabbit):
    node = mesh.node("node", federated=["jobs"])
    node.add_upstream(rabbit)
    return node


def through_proxy(mesh, rabbit, node, delay_s=0):
    proxy = mesh.proxy(rabbit, delay_s)
    node.config["upstreams"][0]["url"] = amqp_url(proxy.port) + rabbit.vhost
    return proxy


@both_kinds
def test_a_fast_worker_drains_a_queue_over_a_slow_link_each_message_once(mesh, rabbit, node, kind):
    through_proxy(mesh, rabbit, node, delay_s=0.01)
    jobs = batch("job", 3000)
    rabbit.declare("jobs", kind)
    rabbit.publish("jobs", jobs)
    mesh.start()
    assert rabbit.consumer_count("jobs") == 0
    worker = node.worker("jobs", prefetch=20)
    assert worker.finish(len(jobs)) == jobs
    assert flagged(worker.received) == []
    wait_until(lambda: rabbit.consumer_count("jobs") == 0, "the link's consumer to go")
    node.stop()
    assert rabbit.ready_count("jobs") == 0


@both_kinds
def test_a_worker_borrows_its_prefetch_as_that_grows_and_a_crash_loses_none(mesh, rabbit, node, kind):
    rabbit.declare("jobs", kind)
    rabbit.publish("jobs", JOBS)
    mesh.start()
    channel = node.channel()
    channel.basic_qos(prefetch_count=2, global_qos=True)
    received = consume(channel, "jobs")
    for prefetch in (2, 3, 5):
        channel.basic_qos(prefetch_count=prefetch, global_qos=True)
        wait_until(pump(channel, lambda n=prefetch: len(received) == n), f"{prefetch} deliveries")
    assert stays_true(lambda: rabbit.ready_count("jobs") == 5, 0.3)
    node.kill()
    back = rabbit.collect("jobs", len(JOBS))
    assert (sorted(bodies(back)), sorted(flagged(back))) == (JOBS, JOBS[:5])


def test_loans_that_a_stuck_worker_never_got_go_back_and_stay_there(mesh, rabbit, node):
    proxy = through_proxy(mesh, rabbit, node)
    rabbit.declare("jobs", "quorum")
    mesh.start()
    channel = node.channel()
    channel.basic_qos(prefetch_count=5, global_qos=True)
    received = consume(channel, "jobs")
    rabbit.publish("jobs", JOBS[:1])
    wait_until(pump(channel, lambda: received), "a delivery")
    proxy.hold_replies()
    rabbit.publish("jobs", JOBS[1:])
    channel.basic_qos(prefetch_count=1, global_qos=True)
    proxy.release_replies()
    back = rabbit.collect("jobs", len(JOBS) - 1)
    assert sorted(map(delivery_count, back)) == [0] * 5 + [1] * 4


def move_link(rabbit, node):
    node.config["upstreams"][0]["url"] = rabbit.url
    node.reload()
    node.wait_log("link to rabbit is up", 2)


@both_kinds
def test_loans_stay_with_their_worker_when_the_url_changes(mesh, rabbit, node, kind):
    through_proxy(mesh, rabbit, node)
    rabbit.declare("jobs", kind)
    rabbit.publish("jobs", JOBS[:5])
    mesh.start()
    worker = node.worker("jobs", prefetch=10, stuck=True)
    worker.wait_for(5)
    move_link(rabbit, node)
    rabbit.publish("jobs", JOBS[5:])
    assert worker.wait_for(10) == JOBS
    worker.call(lambda channel: channel.basic_ack(5, multiple=True))
    node.wait_log("link to rabbit has left")
    node.stop()
    assert sorted(bodies(rabbit.collect("jobs", 5))) == JOBS[5:]


def test_after_a_url_changes_a_reply_takes_the_old_way_and_copies_the_new(mesh, rabbit, node):
    through_proxy(mesh, rabbit, node)
    node.config["upstreams"][0]["exchanges"] = ["amq.fanout"]
    node.add_queue("events")
    node.add("bindings", source="amq.fanout", queue="events")
    rabbit.declare("jobs")
    rabbit.declare("answers")
    rabbit.publish("jobs", [b"question"], properties=persistent(reply_to="answers"))
    mesh.start()
    worker = node.worker("jobs", stuck=True)
    worker.wait_for(1)
    wait_until(lambda: rabbit.keys_bound_to("amq.fanout") == [""], "the binding")
    new_way = through_proxy(mesh, rabbit, node)
    new_way.cut()
    node.reload()
    rabbit.publish("", [b"event"], exchange="amq.fanout")
    node.publish("answers", [b"answer"])
    assert bodies(rabbit.collect("answers", 1)) == [b"answer"]
    worker.ack_all()
    node.wait_log("link to rabbit has left")
    assert (rabbit.ready_count("jobs"), node.ready_count("events")) == (0, 0)
    new_way.heal()
    assert bodies(node.collect("events", 1)) == [b"event"]


@pytest.mark.parametrize("end", ["stop", "cut", "remove"])
def test_a_connection_from_before_a_url_changed_ends_as_any_other_does(mesh, rabbit, node, end):
    old_way = through_proxy(mesh, rabbit, node)
    rabbit.declare("jobs")
    rabbit.publish("jobs", JOBS[:1])
    mesh.start()
    worker = node.worker("jobs", stuck=True)
    worker.wait_for(1)
    move_link(rabbit, node)
    if end == "remove":
        node.config["upstreams"] = []
        node.reload()
        assert stays_true(lambda: rabbit.ready_count("jobs") == 0, 0.5)
        worker.close()
    elif end == "cut":
        old_way.cut()
    else:
        node.stop()
    assert flagged(rabbit.collect("jobs", 1)) == JOBS[:1]
    node.wait_log("link to rabbit has left")


@both_kinds
def test_gets_borrow_and_their_requeues_and_rejects_reach_rabbitmq(mesh, rabbit, node, kind):
    rabbit.declare("failed")
    rabbit.declare("jobs", kind, **dead_letter_to("failed"))
    rabbit.publish("jobs", JOBS[:3], properties=persistent(headers={"a": 1}))
    mesh.start()
    channel = node.channel()
    acked, rejected, requeued = taken = [take(channel, "jobs") for _ in range(3)]
    assert (bodies(taken), acked.properties.headers["a"]) == (JOBS[:3], 1)
    assert channel.basic_get("jobs")[0] is None
    channel.basic_ack(acked.method.delivery_tag)
    channel.basic_reject(rejected.method.delivery_tag, requeue=False)
    channel.basic_reject(requeued.method.delivery_tag, requeue=True)
    assert bodies(rabbit.collect("failed", 1)) == [rejected.body]
    assert flagged(rabbit.collect("jobs", 1)) == [requeued.body]


def test_a_reject_is_dead_lettered_here_if_this_queue_says_where(mesh, rabbit, node):
    node.add_queue("failed")
    node.config["queues"][0]["arguments"] = dead_letter_to("failed")
    rabbit.declare("jobs")
    rabbit.publish("jobs", [b"bad"])
    mesh.start()
    channel = node.channel()
    channel.basic_reject(take(channel, "jobs").method.delivery_tag, requeue=False)
    assert bodies(node.collect("failed", 1)) == [b"bad"]


@both_kinds
def test_a_missing_or_deleted_queue_is_waited_for_and_not_created(mesh, rabbit, node, kind):
    mesh.start()
    worker = node.worker("jobs", prefetch=2, stuck=True)
    node.wait_log("waiting for queue 'jobs' to be declared at rabbit")
    assert not rabbit.has_queue("jobs")
    rabbit.declare("jobs", kind)
    rabbit.publish("jobs", [b"first"])
    worker.wait_for(1)
    rabbit.own.queue_delete("jobs")
    node.wait_log("waiting for queue 'jobs'", times=3)  # the second says "no longer"
    rabbit.declare("jobs", kind)
    rabbit.publish("jobs", [b"second"])
    assert worker.wait_for(2) == [b"first", b"second"]
    worker.call(lambda channel: channel.basic_ack(1))  # must not settle the new channel's first delivery
    worker.close()
    assert bodies(rabbit.collect("jobs", 1)) == [b"second"]


def test_a_refusal_is_logged_once_and_a_message_too_large_is_passed_over(mesh, rabbit, node):
    node.config["limits"] = {"max_message_bytes": 100}
    rabbit.declare("jobs")
    rabbit.publish("jobs", [b"x" * 200_000, b"small"])
    rabbit.permit(read="")
    mesh.start()
    worker = node.worker("jobs")
    node.wait_log("ACCESS_REFUSED")
    assert stays_true(lambda: node.log.count("does not lend") <= 1, 1.3)
    rabbit.permit(read=".*")
    assert worker.finish(1) == [b"small"]
    node.wait_log("larger than limits.max_message_bytes")
    assert bodies(rabbit.collect("jobs", 1)) == [b"x" * 200_000]


def test_rabbitmqs_own_consumers_and_then_the_better_link_come_first(mesh, rabbit, node):
    worse = mesh.node("worse", federated=["jobs"])
    worse.add_upstream(rabbit, priority=-1)
    rabbit.declare("jobs")
    mesh.start()
    workers = [each.worker("jobs", prefetch=3, stuck=True) for each in (worse, node)]
    wait_until(lambda: rabbit.consumer_count("jobs") == 2, "both links")
    channel = rabbit.channel()
    channel.basic_qos(prefetch_count=2)
    local = consume(channel, "jobs")
    rabbit.publish("jobs", JOBS[:6])
    wait_until(pump(channel, lambda: len(local) == 2), "the local deliveries")
    assert (bodies(local), workers[1].wait_for(3), workers[0].wait_for(1)) == (JOBS[:2], JOBS[2:5], JOBS[5:6])


@pytest.mark.parametrize("reply_to", ["amq.rabbitmq.reply-to", "answers"])
def test_a_reply_reaches_a_caller_at_rabbitmq(mesh, rabbit, node, reply_to):
    rabbit.declare("jobs")
    rabbit.declare("answers")
    mesh.start()
    caller = rabbit.channel()
    replies = consume(caller, reply_to, auto_ack=True)
    caller.basic_publish("", "jobs", b"ping", persistent(reply_to=reply_to))
    (request,) = wait_until(lambda: node.drain("jobs"), "the request")
    server = node.channel()
    server.confirm_delivery()
    server.basic_publish("", request.properties.reply_to, b"pong", mandatory=True)
    wait_until(pump(caller, lambda: replies), "the reply")
    assert bodies(replies) == [b"pong"]


def test_with_both_directions_a_message_goes_to_whichever_side_has_a_consumer(mesh, rabbit, node):
    rabbit.declare("jobs")
    mesh.start()
    rabbit.federate_from(node, "^jobs$")
    node.publish("jobs", JOBS)
    assert stays_true(lambda: node.ready_count("jobs") == len(JOBS), 0.3)
    channel = rabbit.channel()
    received = consume(channel, "jobs", auto_ack=True)
    wait_until(pump(channel, lambda: len(received) == len(JOBS)), "the plugin to fetch the jobs")
    assert (bodies(received), node.consumer_count("jobs")) == (JOBS, 0)

    worker = node.worker("jobs")
    node.publish("jobs", [b"local first"])
    assert worker.wait_for(1) == [b"local first"]
    channel.close()
    rabbit.publish("jobs", JOBS)
    assert worker.finish(1 + len(JOBS))[1:] == JOBS


def test_a_get_looks_behind_a_message_that_is_too_large(mesh, rabbit, node):
    node.config["limits"] = {"max_message_bytes": 100}
    rabbit.declare("jobs")
    rabbit.publish("jobs", [b"x" * 200, b"small"])
    mesh.start()
    assert take(node.channel(), "jobs").body == b"small"


def test_gets_do_not_use_up_the_deliveries_of_a_message_that_is_too_large(mesh, rabbit, node):
    node.config["limits"] = {"max_message_bytes": 100}
    rabbit.declare("jobs", "quorum", **{"x-delivery-limit": 2})
    rabbit.publish("jobs", [b"x" * 200])
    mesh.start()
    assert stays_true(lambda: node.drain("jobs") == [], 1)
    node.wait_log("nothing is taken for now")
    assert bodies(rabbit.collect("jobs", 1)) == [b"x" * 200]
    assert node.drain("jobs") == []
    rabbit.publish("jobs", [b"small"])
    assert bodies(wait_until(lambda: node.drain("jobs"), "the link to go on")) == [b"small"]


def test_an_answer_that_comes_too_late_for_one_get_serves_the_next(mesh, rabbit, node):
    proxy = through_proxy(mesh, rabbit, node)
    rabbit.declare("jobs", "quorum", **{"x-delivery-limit": 0})
    rabbit.publish("jobs", [b"slow"])
    mesh.start()
    proxy.hold_replies()
    assert node.drain("jobs") == []
    proxy.release_replies()
    rabbit.wait_ready_count("jobs", 0)
    (delivery,) = wait_until(lambda: node.drain("jobs"), "the message")
    assert (delivery.body, delivery.method.redelivered) == (b"slow", False)


def test_a_push_route_that_waits_does_not_use_up_a_loans_deliveries(mesh, rabbit, node):
    rabbit.declare("jobs", "quorum", **{"x-delivery-limit": 1})
    rabbit.publish("jobs", JOBS[:3])
    node.add("routes", name="jobs", url=rabbit.url, direction="push", to_exchange="amq.fanout")
    mesh.start()
    node.wait_log("to no queue")
    assert stays_true(lambda: "no longer waits" not in node.log, 4)
    rabbit.declare("late")
    rabbit.own.queue_bind("late", "amq.fanout")
    assert sorted(bodies(rabbit.collect("late", 3))) == JOBS[:3]


def test_rejects_that_cannot_be_dead_lettered_here_do_not_use_up_their_deliveries(mesh, rabbit, node):
    node.config["limits"] = {"min_free_disk_bytes": 1 << 60}
    node.add_queue("failed")
    node.config["queues"][0]["arguments"] = dead_letter_to("failed")
    rabbit.declare("jobs", "quorum", **{"x-delivery-limit": 3})
    rabbit.publish("jobs", [b"x" * (9 << 20)] * 2)
    mesh.start()
    channel = node.channel()
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("jobs", lambda _, method, *rest: channel.basic_reject(method.delivery_tag, False))
    wait_until(pump(channel, lambda: "no room for more dead letters" in node.log), "the link to stop")
    assert stays_true(pump(channel, lambda: node.ready_count("failed") == 1))
    rabbit.wait_ready_count("jobs", 1)


def test_the_plugin_needs_no_tag_and_gets_only_what_a_node_with_users_federates(mesh, rabbit):
    node = mesh.node("node", federated=["jobs.shared"])
    node.add("users", name="guest", password_env="PASSWORD", configure=".*", write=".*", read=".*")
    node.environment["PASSWORD"] = "guest"
    node.add_queue("jobs.private")
    node.add_queue("jobs.restricted", federated=True)
    node.add("policies", name="eu", pattern="restricted", lend_to=["*"])
    node.start()
    channel = rabbit.channel()
    received = {}
    for queue in ("jobs.private", "jobs.restricted", "jobs.shared"):
        node.publish(queue, JOBS)
        rabbit.declare(queue)
        received[queue] = consume(channel, queue, auto_ack=True)
    rabbit.federate_from(node, "^jobs")
    wait_until(pump(channel, lambda: bodies(received["jobs.shared"]) == JOBS), "the shared jobs")
    assert stays_true(pump(channel, lambda: not received["jobs.private"] + received["jobs.restricted"]), 1)
    assert node.ready_count("jobs.private") == node.ready_count("jobs.restricted") == len(JOBS)
