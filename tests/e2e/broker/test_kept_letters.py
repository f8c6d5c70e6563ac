"""Dead letters that asked to be kept: x-dead-letter-strategy = at-least-once."""

import pytest
from pika.exceptions import NackError

from tests.support.clients import batch, bodies, dead_letter_to, deaths, round_trip, take
from tests.support.load import bulky, flood, number_of
from tests.support.waiting import stays_true, wait_until

KEEP = {"x-dead-letter-strategy": "at-least-once"}
AT_ONCE = KEEP | {"x-message-ttl": 0}
ONE_PLACE = {"x-max-length": 1, "x-overflow": "reject-publish"}
JOBS = batch("job", 3)


def reject_all(node, queue, count):
    channel = node.channel()
    for _ in range(count):
        channel.basic_reject(take(channel, queue).method.delivery_tag, requeue=False)
    round_trip(channel)


def waiting(node, queue):
    return node.api.queue(queue)["messages_dlx"]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_letters_wait_for_their_exchange_and_then_for_a_binding(node, channel, name, dead, kind):
    node.publish(node.declare(name, KEEP | {"x-dead-letter-exchange": name, "x-queue-type": kind}), JOBS)
    reject_all(node, name, len(JOBS))
    node.wait_log(f"queue '{name}' holds dead letters: its dead-letter exchange '{name}' does not exist")
    assert node.drain(name) == []
    channel.exchange_declare(name, "fanout")
    node.wait_log(f"queue '{name}' holds dead letters: its dead-letter exchange '{name}' routes them nowhere")
    node.bind(dead, name)
    letters = node.collect(dead, len(JOBS))
    assert bodies(letters) == JOBS
    assert [deaths(each) for each in letters] == [[(name, "rejected", 1)]] * len(JOBS)


def test_letters_wait_in_order_for_a_full_queue_and_reach_each_target_once(node, channel, name, dead):
    jobs = batch("job", 20)
    channel.exchange_declare(name, "fanout")
    small = node.declare(f"{name}-small", ONE_PLACE)
    for target in (dead, small):
        node.bind(target, name)
    node.publish(node.declare(name, AT_ONCE | {"x-dead-letter-exchange": name}), jobs)
    node.wait_log(f"holds dead letters: queue '{small}' is full")
    assert node.worker(small).finish(len(jobs)) == jobs
    assert bodies(node.collect(dead, len(jobs))) == jobs


def test_a_stuck_letter_holds_up_neither_its_queue_nor_other_letters(node, channel, name, dead):
    channel.exchange_declare(name, "fanout")
    node.bind(node.declare(name, KEEP | {"x-dead-letter-exchange": "amq.direct"}), name)
    node.bind(dead, "amq.direct", f"{name}-known")
    for key in ("strange", "known", "strange", "live"):
        node.publish(f"{name}-{key}", [key.encode()], exchange=name)
    reject_all(node, name, 3)
    assert (bodies(node.collect(dead, 1)), bodies(node.drain(name))) == ([b"known"], [b"live"])
    node.bind(dead, "amq.direct", f"{name}-strange")
    assert bodies(node.collect(dead, 2)) == [b"strange"] * 2


def test_a_letter_in_a_cycle_is_held_until_it_has_somewhere_else_to_go(node, name, dead):
    node.declare(name, AT_ONCE | {"x-dead-letter-exchange": "amq.direct"})
    node.bind(name, "amq.direct", name)
    node.publish(name, [b"hello"])
    node.wait_log(f"queue '{name}' holds dead letters: they would go round a cycle")
    node.bind(dead, "amq.direct", name)
    assert deaths(node.collect(dead, 1)[0]) == [(name, "expired", 1)]


@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish", "reject-publish-dlx"])
def test_waiting_letters_count_towards_the_length_limit_until_a_purge(node, channel, name, overflow):
    node.declare(name, KEEP | dead_letter_to(f"{name}-late") | {"x-max-length": 3, "x-overflow": overflow})
    node.publish(name, JOBS)
    reject_all(node, name, len(JOBS))
    with pytest.raises(NackError):
        node.publish(name, [b"one too many"])
    assert channel.queue_purge(name).method.message_count == len(JOBS)
    node.publish(name, [b"after"])
    reject_all(node, name, 1)
    assert bodies(node.collect(node.declare(f"{name}-late"), 1)) == [b"after"]


def test_a_backlog_of_letters_is_counted_paged_out_and_outlasts_a_restart(solo, restart):
    solo.serve_http().config["limits"] = {"memory_bytes": 16 << 20}
    solo.start().declare("jobs", AT_ONCE | dead_letter_to("late"))
    count = 1500
    flood(solo, "jobs", bulky(count))
    wait_until(lambda: waiting(solo, "jobs") == count, "every letter to wait")
    restart(solo)
    assert (waiting(solo, "jobs"), solo.ready_count("jobs")) == (count, 0)
    solo.wait_ready_count(solo.declare("late"), count)
    restart(solo)
    assert sorted(map(number_of, solo.worker("late", prefetch=100).finish(count))) == list(range(count))
    assert (waiting(solo, "jobs"), solo.ready_count("late")) == (0, 0)


def test_a_policy_keeps_letters_and_a_corrected_one_redirects_them(solo):
    solo.add_queue("jobs")
    solo.add_queue("failed")
    policy = {"dead_letter_strategy": "at-least-once", "dead_letter_routing_key": "failed"}
    solo.add("policies", name="keep", pattern="jobs", dead_letter_exchange="mistyped", **policy)
    solo.start().publish("jobs", JOBS)
    reject_all(solo, "jobs", len(JOBS))
    solo.stop()
    solo.config["policies"][0]["dead_letter_exchange"] = ""
    assert bodies(solo.start().collect("failed", len(JOBS))) == JOBS


def test_letters_wait_for_room_in_a_links_buffer(mesh):
    home, away = mesh.node("home"), mesh.node("away")
    home.config["limits"] = {"buffer_bytes": 3000}
    away.add_queue("failed")
    away.add_upstream(home, exchanges=["amq.fanout"])
    mesh.start()
    away.bind("failed", "amq.fanout")
    away.stop()
    jobs = [job * 100 for job in batch("job", 10)]
    home.publish(home.declare("jobs", AT_ONCE | {"x-dead-letter-exchange": "amq.fanout"}), jobs)
    assert "full" in home.wait_log("queue 'jobs' holds dead letters")
    assert bodies(away.start().collect("failed", len(jobs))) == jobs


@pytest.mark.parametrize("durable", [True, False])
def test_a_rejected_loan_is_kept_through_the_borrowers_crash(mesh, durable):
    home, away = mesh.node("home", federated=["jobs"]), mesh.node("away")
    away.add_upstream(home, queues=["jobs"])
    mesh.start()
    away.channel().queue_declare("jobs", durable=durable, arguments=KEEP | dead_letter_to("late"))
    home.publish("jobs", JOBS)
    reject_all(away, "jobs", len(JOBS))
    away.wait_log("queue 'jobs' holds dead letters")
    away.publish(away.declare("committed-after-them"), [b""])
    away.kill()
    away.start()
    if durable:
        assert sorted(bodies(away.collect(away.declare("late"), len(JOBS)))) == JOBS
    else:
        assert bodies(home.collect("jobs", len(JOBS))) == JOBS


def test_a_borrower_whose_letters_fill_its_queue_borrows_no_more(mesh):
    home, away = mesh.node("home", federated=["jobs"]), mesh.node("away")
    away.add_queue("jobs", federated=True, arguments=KEEP | dead_letter_to("late") | ONE_PLACE)
    away.add_upstream(home)
    mesh.start()
    home.publish("jobs", JOBS)
    reject_all(away, "jobs", 1)
    assert away.drain("jobs") == []
    assert bodies(away.collect(away.declare("late"), 1)) == JOBS[:1]
    assert bodies(away.drain("jobs")) == JOBS[1:]


def test_a_queue_does_not_expire_while_its_letters_wait(node, name, dead):
    node.publish(node.declare(name, AT_ONCE | dead_letter_to(f"{name}-late") | {"x-expires": 500}), JOBS)
    node.publish(node.declare(f"{name}-clock", dead_letter_to(dead) | {"x-message-ttl": 700}), [b"later"])
    node.wait_ready_count(dead, 1)
    assert sorted(bodies(node.collect(node.declare(f"{name}-late"), len(JOBS)))) == JOBS


def test_a_letter_in_a_cycle_through_two_regions_is_held(mesh):
    one, other = mesh.node("one"), mesh.node("other")
    one.add_upstream(other, exchanges=["amq.direct"])
    other.add_upstream(one, exchanges=["amq.direct"])
    mesh.start()
    for node, following, strategy in ((one, "other", KEEP), (other, "one", {})):
        onward = {"x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": following}
        node.bind(node.declare(node.name, strategy | onward | {"x-message-ttl": 0}), "amq.direct", node.name)
    one.publish("one", [b"hello"])
    one.wait_log("queue 'one' holds dead letters: they would go round a cycle")
    one.bind(one.declare("rescued"), "amq.direct", "other")
    assert deaths(one.collect("rescued", 1)[0]) == [("one", "expired", 2), ("other", "expired", 1)]
    assert stays_true(lambda: one.ready_count("rescued") == 0, 0.2)
