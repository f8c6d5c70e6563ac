"""AMQP 1.0 across regions, while nothing fails: `far` borrows from `near`, which borrows from `home`."""

import time
import uuid

import pytest
from proton import symbol

from tests.support.bare import notes, send, send_bare, take_intact
from tests.support.clients import bodies, consume, dead_letter_to, flagged, persistent, pump, take
from tests.support.mesh import Mesh, review_log
from tests.support.proton import ACCEPTED, DURABLE, MODIFIED, REJECTED, RELEASED, Client
from tests.support.waiting import stays_true, wait_until

pytestmark = pytest.mark.xdist_group("amqp10-regions")

TOPIC = {"capabilities": ["topic"]}
FIRST = (True, 0)  # first-acquirer and delivery-count
JOBS = [f"job-{number}" for number in range(6)]


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("chain")) as mesh:
        home, near, far = (mesh.node(name) for name in ("home", "near", "far"))
        for borrower, upstream in ((near, home), (far, near)):
            borrower.add_upstream(upstream, queues=["jobs.#"], exchanges=["amq.topic"], max_hops=2)
        mesh.start()
        yield mesh.nodes


@pytest.fixture
def nodes(chain):
    first_lines = [len(node.all_lines) for node in chain]
    yield chain
    for node in chain:
        node.close_clients()
    for node, first_line in zip(chain, first_lines, strict=True):
        review_log(node, first_line)


@pytest.fixture
def home(nodes):
    return nodes[0]


@pytest.fixture(params=[1, 2], ids=["one link", "through a relay"])
def away(request, nodes):
    return nodes[request.param]


@pytest.fixture
def dead(home, name):
    return home.declare(f"dead.{name}")


@pytest.fixture
def jobs(nodes, name, dead):
    return declare(nodes, f"jobs.{name}", dead_letter_to(dead))


def declare(nodes, queue, arguments_at_home):
    for node in nodes:
        node.declare(queue, arguments_at_home if node is nodes[0] else None)
    return queue


# Credit and drains


def test_a_receiver_borrows_only_as_it_gives_credit(connect, home, away, jobs):
    send(home, jobs, JOBS)
    receiver = connect(away).receiver(jobs)
    assert stays_true(lambda: home.ready_count(jobs) == len(JOBS), 0.3)
    first = receiver.get().settle()  # of several at once, a link would borrow ahead
    assert (first.body, first.history) == (JOBS[0], FIRST)
    home.wait_ready_count(jobs, len(JOBS) - 1)
    receiver.client.sync()
    assert receiver.arrived == []
    assert [(each.body, each.history) for each in receiver.take(5)] == [(job, FIRST) for job in JOBS[1:]]


def test_a_receiver_without_credit_keeps_nothing_from_a_region_that_has_some(connect, nodes, home, jobs):
    connect(nodes[2]).receiver(jobs)
    send(home, jobs, JOBS)
    assert bodies(connect(nodes[1]).receiver(jobs).drain(10)) == JOBS


def test_a_drain_brings_what_the_home_has_and_leaves_no_demand(connect, home, away, jobs):
    receiver = connect(away).receiver(jobs)
    assert receiver.drain(5) == []
    send(home, jobs, JOBS)
    assert bodies(receiver.drain(2)) == JOBS[:2]
    assert bodies(receiver.drain(100)) == JOBS[2:]
    send(home, jobs, ["late"])
    home.wait_ready_count(jobs, 1)
    [late] = receiver.drain(1)
    assert (late.body, late.history) == ("late", FIRST)


def test_each_drain_of_one_finds_the_message_that_was_just_confirmed(connect, home, away, jobs):
    sender, receiver = connect(home).sender(jobs), connect(away).receiver(jobs)
    for number in range(20):
        sender.put(number, durable=True)
        [got] = receiver.drain(1)
        assert got.body == number
        got.settle()
        if number % 2:
            assert receiver.drain(1) == []


def test_a_drain_brings_a_whole_backlog_and_large_messages(connect, home, away, jobs):
    sent = [b"%d" % number for number in range(500)] + [bytes(1 << 20)] * 2
    home.publish(jobs, sent, properties=None)
    assert bodies(connect(away).receiver(jobs).drain(1000)) == sent


def test_a_drain_with_a_selector_brings_only_its_matches(connect, home, away, jobs):
    for number in range(6):
        send(home, jobs, [number], properties={"n": number})
    assert connect(away).receiver(jobs, selector="n > 9").drain(10) == []
    assert bodies(connect(away).receiver(jobs, selector="n = 1 OR n > 3").drain(10)) == [1, 4, 5]
    assert home.ready_count(jobs) == 3


def test_a_drain_ends_though_the_home_keeps_its_messages_for_its_own_consumer(connect, home, away, jobs):
    home.worker(jobs, prefetch=1, stuck=True)
    send(home, jobs, JOBS)
    assert connect(away).receiver(jobs).drain(10) == []


# Outcomes


@pytest.mark.parametrize(
    ("outcome", "flags", "counts"),
    [(RELEASED, {}, [0, 0]), (MODIFIED, {}, [0, 0]), (MODIFIED, {"failed": True}, [1, 2])],
    ids=["released", "modified", "failed"],
)
def test_a_loan_that_is_put_back_is_counted_only_if_it_failed(
    connect, home, away, jobs, outcome, flags, counts
):
    send(home, jobs, ["job"])
    receiver = connect(away).receiver(jobs)
    receiver.get().settle(outcome, **flags)
    again = receiver.get()
    again.settle(outcome, **flags)
    receiver.close()
    at_home = connect(home).receiver(jobs).get()
    assert [again.history, at_home.history] == [(False, count) for count in counts]


def test_a_released_loan_is_flagged_for_a_0_9_1_consumer(connect, home, away, jobs):
    send(home, jobs, ["job"])
    connect(away).receiver(jobs).get().settle(RELEASED)
    assert flagged(home.collect(jobs, 1)) == [b"job"]


def test_a_loan_whose_receiver_is_lost_has_failed(connect, home, away, jobs):
    send(home, jobs, ["job"])
    with connect(away) as client:
        client.receiver(jobs).get()
    assert connect(home).receiver(jobs).get().history == (False, 1)


def test_only_rejected_and_undeliverable_loans_become_dead_letters(connect, home, away, jobs, dead):
    send(home, jobs, ["accepted", "rejected", "undeliverable"])
    receiver = connect(away).receiver(jobs)
    accepted, rejected, undeliverable = receiver.take(3)
    accepted.settle()
    rejected.settle(REJECTED)
    undeliverable.settle(MODIFIED, undeliverable=True, annotations=notes(why="expired"))
    letters = connect(home).receiver(dead, credit=5).take(2)
    assert [(each.body, each.message.annotations["x-first-death-reason"]) for each in letters] == [
        ("rejected", "rejected"),
        ("undeliverable", "rejected"),
    ]
    assert letters[1].message.annotations["x-opt-why"] == "expired"
    receiver.close()
    assert home.ready_count(jobs) == 0


def test_failures_in_another_region_use_up_the_homes_delivery_limit_and_releases_do_not(
    connect, nodes, home, away, name, dead
):
    jobs = declare(nodes, f"jobs.{name}", {"x-delivery-limit": 1, **dead_letter_to(dead)})
    send(home, jobs, ["job"])
    receiver = connect(away).receiver(jobs)
    for failed in (False, False, False, True, False, True):
        receiver.get().settle(MODIFIED, failed=failed)
    assert connect(home).receiver(dead).get().message.annotations["x-first-death-reason"] == "delivery_limit"


def test_the_annotations_of_a_modified_loan_reach_its_home_and_add_up(connect, home, away, jobs):
    send(home, jobs, ["job"], annotations=notes(own=1, tries=0))
    receiver = connect(away).receiver(jobs)
    receiver.get().settle(MODIFIED, annotations=notes(tries=1, first="a"))
    again = receiver.get()
    assert again.message.annotations["x-opt-tries"] == 1
    again.settle(MODIFIED, failed=True, annotations=notes(tries=2))
    receiver.close()
    at_home = connect(home).receiver(jobs).get()
    assert [at_home.message.annotations[f"x-opt-{key}"] for key in ("own", "first", "tries")] == [1, "a", 2]
    assert at_home.bare == again.bare != b""


# The bare message


def test_a_loan_and_its_dead_letter_are_the_bare_message_byte_for_byte(connect, home, away, jobs, dead):
    send_bare(home, jobs)
    for each in take_intact(connect(away).receiver(jobs)):
        each.settle(REJECTED)
    take_intact(connect(home).receiver(dead))


def test_a_borrowers_own_dead_letter_is_the_bare_message_with_its_annotations(
    connect, nodes, home, away, name
):
    jobs, dead = f"jobs.{name}", away.declare(f"dead.{name}")
    for node in nodes:
        node.declare(jobs, dead_letter_to(dead) if node is away else None)
    send_bare(home, jobs)
    for each in take_intact(connect(away).receiver(jobs)):
        each.settle(MODIFIED, undeliverable=True, annotations=notes(why="no"))
    assert {
        each.message.annotations.get("x-opt-why") for each in take_intact(connect(away).receiver(dead))
    } == {"no"}


def test_a_reply_is_the_bare_message_byte_for_byte(connect, home, away, jobs):
    replies = connect(home).receiver(None, dynamic=True)
    send(home, jobs, ["request"], reply_to=replies.address)
    server = connect(away)
    request = server.receiver(jobs).get()
    send_bare(away, request.message.reply_to)
    take_intact(replies)


# Topics


def wait_heard(home, away, name):
    """Bindings travel in order, so one that is made later shows that the earlier ones have arrived."""
    with Client(away.port) as client:
        probe = client.receiver(f"probe.{name}", credit=1, **TOPIC)
        wait_until(lambda: send(home, probe.address, ["probe"], **TOPIC) or probe.drain(), "a probe")


def test_a_subscriber_in_another_region_gets_the_bare_message_byte_for_byte(connect, home, away, name):
    subscriber = connect(away).receiver(name, **TOPIC)
    wait_heard(home, away, name)
    send_bare(home, name, **TOPIC)
    assert {each.history for each in take_intact(subscriber)} == {FIRST}


def test_a_durable_subscription_gathers_its_matches_from_another_region(connect, home, away, name):
    terms = {"name": "watch", **DURABLE, "selector": "n > 1 AND JMSType = 'news'"}
    connect(away, container=name).receiver(name, **TOPIC, **terms).detach()
    wait_heard(home, away, name)
    for number in range(4):
        send(home, name, [number], properties={"n": number}, subject="news", **TOPIC)
    away.wait_ready_count(f"subscription.{name}.watch", 2)
    assert bodies(connect(away, container=name).receiver(name, **TOPIC, **terms).drain(10)) == [2, 3]


def test_members_of_a_shared_subscription_get_each_copy_once(connect, home, away, name):
    members = [
        connect(away).receiver(name, capabilities=["topic", "shared", "global"], name=name, credit=3)
        for _ in range(2)
    ]
    wait_heard(home, away, name)
    send(home, name, JOBS, **TOPIC)
    assert sorted(body for each in members for body in bodies(each.take(3))) == JOBS


# Groups and scheduling


def waiting_receivers(connect, home, away, jobs):
    """Two that have borrowed before the queue had any group."""
    receivers = [connect(away).receiver(jobs) for _ in range(2)]
    send(home, jobs, ["plain"] * 2)
    for each in receivers:
        each.get().settle()
        each.client.sync()
    return receivers


def test_a_group_stays_with_one_remote_receiver_with_no_setting(connect, home, away, jobs):
    first, second = waiting_receivers(connect, home, away, jobs)
    first.flow(1)
    send(home, jobs, ["a1", "a2", "a3"], group_id="a")
    held = first.take(1)
    send(home, jobs, ["b1", "b2"], group_id="b")
    second.flow(10)
    assert bodies(second.take(2)) == ["b1", "b2"]
    assert bodies(held + first.take(1)) == ["a1", "a2"]
    first.close()
    assert bodies(second.take(3)) == ["a1", "a2", "a3"]


def test_the_first_group_is_not_split_between_receivers_that_were_already_waiting(connect, home, away, jobs):
    receivers = waiting_receivers(connect, home, away, jobs)
    for each in receivers:
        each.flow(10)
        each.client.sync()
    send(home, jobs, JOBS, group_id="a")
    wait_until(lambda: sum(each.client.pump() or len(each.arrived) for each in receivers) == 6, "the group")
    assert sorted(bodies(each.arrived) for each in receivers) == [[], JOBS]


def test_a_group_that_another_region_holds_is_kept_from_a_receiver_at_home(connect, home, away, jobs):
    send(home, jobs, ["a1", "a2"], group_id="a")
    remote = connect(away).receiver(jobs)
    held = remote.get()
    send(home, jobs, ["b1"], group_id="b")
    local = connect(home).receiver(jobs)
    assert (held.body, bodies(local.drain())) == ("a1", ["b1"])
    held.settle()
    assert local.get().body == "a2"


def test_a_scheduled_message_is_passed_and_then_lent(connect, home, away, jobs):
    send(home, jobs, ["next year"], annotations=notes(delivery_delay=365 * 86_400_000))
    due_ms = int(time.time() * 1000) + 300
    send(home, jobs, ["soon"], annotations=notes(delivery_time=due_ms))
    receiver = connect(away).receiver(jobs)
    soon = receiver.get()
    assert (soon.body, soon.history, time.time() * 1000 >= due_ms - 10) == ("soon", FIRST, True)
    send(home, jobs, ["now"])
    assert bodies(receiver.drain(5)) == ["now"]


def test_a_scheduled_message_reaches_a_subscriber_in_another_region_once(connect, home, away, name):
    subscriber = connect(away).receiver(name, **TOPIC, credit=5)
    wait_heard(home, away, name)
    send(home, name, ["soon"], annotations=notes(delivery_delay=100), **TOPIC)
    assert bodies(subscriber.take(1)) == ["soon"]
    send(home, name, ["now"], **TOPIC)
    assert bodies(subscriber.take(1)) == ["now"]


# Transactions


def test_a_loan_leaves_its_home_at_the_commit_and_comes_back_at_a_rollback(connect, home, away, jobs, name):
    send(home, jobs, ["job"])
    client, results = connect(away), away.declare(name)
    receiver, sender = client.receiver(jobs), client.sender(results)
    coordinator, histories = client.coordinator(), []
    for fail in (True, False):
        transaction = coordinator.declare()
        job = receiver.get()
        histories.append(job.history)
        job.settle(transaction=transaction)
        sender.send(body="result", durable=True, transaction=transaction)
        assert away.ready_count(results) == 0
        assert coordinator.discharge(transaction, fail) is None
    assert (histories, away.ready_count(results)) == ([FIRST, (False, 1)], 1)
    assert receiver.drain(1) == []
    receiver.close()
    assert home.ready_count(jobs) == 0


def test_a_loan_in_a_transaction_whose_client_is_lost_goes_home_as_failed(connect, home, away, jobs):
    send(home, jobs, ["job"])
    with connect(away) as client:
        client.receiver(jobs).get().settle(transaction=client.coordinator().declare())
        client.sync()
    assert connect(home).receiver(jobs).get().history == (False, 1)


# Request and reply


def reply_over_1_0(server, request, style):
    to, correlation_id = request.message.reply_to, request.message.id
    to = f"/queues/{to}" if style == "in RabbitMQ's form" else to
    sender = server.sender(None if style == "by the relay" else to)
    coordinator = server.coordinator()
    transaction = coordinator.declare() if style == "in a transaction" else None
    fields = {"body": "reply", "durable": True, "address": to, "correlation_id": correlation_id}
    outcome = sender.send(transaction=transaction, **fields)
    request.settle(transaction=transaction)
    if transaction:
        coordinator.commit(transaction)
    else:
        assert outcome == ACCEPTED


def reply_receivers(connect, home, name):
    """By each form of reply-to."""
    client = connect(home)
    bare, prefixed = client.receiver(None, dynamic=True), client.receiver(None, dynamic=True)
    home.declare(f"{name} é/x")
    escaped = f"/queues/{name}%20%C3%A9%2Fx"
    return {
        bare.address: bare,
        f"/queues/{prefixed.address}": prefixed,
        name: client.receiver(name),
        escaped: client.receiver(escaped),
        f"/amq/queue/{name}-old": client.receiver(f"{name}-old"),
        f"/queue/{name}-older": client.receiver(f"{name}-older"),
        f"address::{name}-artemis": client.receiver(f"{name}-artemis"),
    }


@pytest.mark.parametrize("style", ["on a link", "by the relay", "in a transaction"])
def test_a_1_0_server_answers_a_1_0_caller_at_every_form_of_reply_to(connect, home, away, jobs, name, style):
    server = connect(away)
    requests = server.receiver(jobs)
    for reply_to, replies in reply_receivers(connect, home, name).items():
        send(home, jobs, ["request"], reply_to=reply_to, id=reply_to)
        reply_over_1_0(server, requests.get(), style)
        assert replies.get().message.correlation_id == reply_to
    assert not away.has_queue(name)


@pytest.mark.parametrize("transacted", [False, True], ids=["confirmed", "in a transaction"])
def test_a_0_9_1_server_answers_a_1_0_caller_at_every_form_of_reply_to(
    connect, home, away, jobs, name, transacted
):
    server = away.channel()
    server.tx_select() if transacted else server.confirm_delivery()
    for reply_to, replies in reply_receivers(connect, home, name).items():
        request_id = uuid.uuid4()
        send(home, jobs, ["request"], reply_to=reply_to, id=request_id)
        request = take(server, jobs)
        properties = persistent(correlation_id=request.properties.message_id)
        server.basic_publish("", request.properties.reply_to, request.body.upper(), properties, True)
        server.basic_ack(request.method.delivery_tag)
        if transacted:
            server.tx_commit()
        reply = replies.get()
        assert (reply.body, reply.message.correlation_id) == (b"REQUEST", request_id)


@pytest.mark.parametrize("style", ["on a link", "in RabbitMQ's form", "by the relay", "in a transaction"])
def test_a_1_0_server_answers_a_0_9_1_caller_at_every_kind_of_queue(connect, home, away, jobs, name, style):
    server, caller = connect(away), home.channel()
    requests = server.receiver(jobs)
    exclusive = caller.queue_declare("", exclusive=True).method.queue
    for reply_to in ("amq.rabbitmq.reply-to", exclusive, home.declare(name)):
        received = consume(caller, reply_to, auto_ack=True)
        caller.basic_publish("", jobs, b"request", persistent(reply_to=reply_to, message_id=reply_to))
        reply_over_1_0(server, requests.get(), style)
        [reply] = wait_until(pump(caller, received.copy), f"a reply to {reply_to}")
        assert (reply.body, reply.properties.correlation_id) == (b"reply", reply_to)
    assert not away.has_queue(name)


def test_a_reply_that_is_rolled_back_never_leaves_and_one_to_a_caller_that_has_gone_is_released(
    connect, home, away, jobs
):
    replies, server = connect(home).receiver(None, dynamic=True), connect(away)
    send(home, jobs, ["request"], reply_to=replies.address)
    sender = server.sender(server.receiver(jobs).get().message.reply_to)
    coordinator = server.coordinator()
    transaction = coordinator.declare()
    sender.send(body="undone", transaction=transaction)
    coordinator.roll_back(transaction)
    sender.put("reply")
    assert bodies(replies.drain(5)) == ["reply"]
    replies.close()
    assert sender.send(body="late") == RELEASED


def test_a_scheduled_reply_waits_for_its_time_and_reaches_only_its_caller(connect, home, away, jobs, name):
    replies, server = connect(home).receiver(None, dynamic=True), connect(away)
    send(home, jobs, ["request"], reply_to=replies.address)
    sender = server.sender(server.receiver(jobs).get().message.reply_to)
    private = home.declare(name)
    for body, delay_ms in (("in a day", 86_400_000), ("soon", 50)):
        sender.put(body, annotations=notes(delivery_delay=delay_ms) | {symbol("x-cc"): [private]})
    assert (replies.get().body, home.ready_count(private)) == ("soon", 0)
