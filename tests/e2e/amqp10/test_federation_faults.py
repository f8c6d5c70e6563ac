"""AMQP 1.0 across regions, through cuts and crashes."""

import pytest

from tests.support.bare import notes, send, send_bare, take_intact
from tests.support.clients import bodies, dead_letter_to
from tests.support.proton import ACCEPTED, MODIFIED, REJECTED, RELEASED
from tests.support.waiting import wait_until

OUTCOMES = {
    "accepted": (ACCEPTED, {}),
    "rejected": (REJECTED, {}),
    "released": (RELEASED, {}),
    "modified": (MODIFIED, {"annotations": notes(note="modified")}),
    "failed": (MODIFIED, {"failed": True, "annotations": notes(note="failed")}),
    "undeliverable": (MODIFIED, {"undeliverable": True, "annotations": notes(note="undeliverable")}),
}


@pytest.fixture
def home(mesh):
    node = mesh.node("home")
    node.add_queue("jobs", arguments=dead_letter_to("dead"))
    node.add_queue("dead")
    return node


@pytest.fixture
def borrower(mesh, home):
    return mesh.node("borrower", federated=["jobs"])


@pytest.fixture
def proxy(mesh, home, borrower):
    return mesh.link(borrower, home)


def notes_of(received):
    return {each.body: each.message.annotations.get("x-opt-note") for each in received}


@pytest.mark.parametrize("fault", ["cut", "restart", "crash", "crash before"])
def test_outcomes_and_their_annotations_outlast_a_fault(connect, mesh, home, borrower, proxy, fault):
    mesh.start()
    send(home, "jobs", OUTCOMES)
    client = connect(borrower)
    receiver = client.receiver("jobs")
    held = receiver.take(len(OUTCOMES))
    if fault == "crash before":
        home.kill()
        home.start()
        borrower.wait_log("link to home is up", 2)
    else:
        proxy.cut()
        borrower.wait_log("link to home is down")
    for each in held:
        outcome, details = OUTCOMES[each.body]
        each.settle(outcome, **details)
    receiver.close()
    if fault in ("restart", "crash"):
        home.stop() if fault == "restart" else home.kill()
        home.start()
    proxy.heal()

    home.wait_ready_count("dead", 2)
    home.wait_ready_count("jobs", 3)
    back = connect(home).receiver("jobs").drain(10)
    assert notes_of(back) == {"released": None, "modified": "modified", "failed": "failed"}
    # After a crash, nobody knows who else had them before.
    least = int(fault.startswith("crash"))
    assert [each.history for each in back] == [(False, least), (False, least), (False, 1)]
    letters = connect(home).receiver("dead").drain(10)
    assert notes_of(letters) == {"rejected": None, "undeliverable": "undeliverable"}


def test_annotations_that_wait_for_their_home_are_bounded(connect, mesh, home, borrower, proxy):
    mesh.start()
    count = 600
    home.publish("jobs", [b""] * count, properties=None)
    receiver = connect(borrower).receiver("jobs")
    held = receiver.take(count)
    proxy.cut()
    for each in held:
        each.settle(MODIFIED, annotations=notes(note="n" * 8000))
    receiver.close()
    proxy.heal()
    home.wait_ready_count("jobs", count)
    noted = ["x-opt-note" in each.message.annotations for each in connect(home).receiver("jobs").take(count)]
    assert (noted[0], noted[-1]) == (True, False)


def test_a_loan_that_was_given_up_for_lost_shows_as_a_repeat_though_it_was_released_before(
    connect, mesh, home, borrower, proxy
):
    home.config["limits"] = {"grace_s": 1}
    mesh.start()
    send(home, "jobs", ["job"])
    receiver = connect(borrower).receiver("jobs")
    receiver.get().settle(RELEASED)
    assert receiver.get().history == (False, 0)
    proxy.cut()
    assert connect(home).receiver("jobs").get().history == (False, 1)


def test_a_drain_ends_when_its_link_is_silent_or_down_and_loses_nothing(connect, mesh, home, borrower, proxy):
    mesh.start()
    send(home, "jobs", ["theirs"])
    receiver = connect(borrower).receiver("jobs")
    proxy.hold_replies()
    assert receiver.drain(5) == []
    proxy.cut()
    borrower.wait_log("link to home is down")
    send(borrower, "jobs", ["own"])
    assert bodies(receiver.drain(5)) == ["own"]
    proxy.heal()
    borrower.wait_log("link to home is up", 2)
    assert [(each.body, each.history) for each in receiver.drain(5)] == [("theirs", (True, 0))]


def test_a_drain_waits_for_every_upstream_however_slow(connect, mesh, home, borrower, proxy):
    slow = mesh.node("slow")
    slow.add_queue("jobs")
    mesh.link(borrower, slow, delay_s=0.05, priority=-1)
    mesh.start()
    send(home, "jobs", ["near"])
    send(slow, "jobs", ["far"])
    assert sorted(bodies(connect(borrower).receiver("jobs").drain(5))) == ["far", "near"]


def test_a_homes_crash_keeps_bare_messages_groups_and_schedules(connect, mesh, home, borrower, proxy):
    mesh.start()
    send(home, "jobs", ["a1", "a2"], group_id="a")
    send(home, "jobs", ["next year"], annotations=notes(delivery_delay=365 * 86_400_000))
    first = connect(borrower).receiver("jobs")
    assert first.get().body == "a1"
    send_bare(home, "jobs")
    home.kill()
    home.start()
    others = take_intact(connect(borrower).receiver("jobs", credit=20))
    assert {each.history for each in others} == {(False, 1)}
    assert bodies(first.drain(5)) == ["a2"]


def test_a_transaction_on_a_loan_commits_during_a_cut(connect, mesh, home, borrower, proxy):
    mesh.start()
    send(home, "jobs", ["committed", "rolled back"])
    client = connect(borrower)
    held = client.receiver("jobs", credit=2).take(2)
    proxy.cut()
    coordinator = client.coordinator()
    for each, fail in zip(held, (False, True), strict=True):
        transaction = coordinator.declare()
        each.settle(transaction=transaction)
        assert coordinator.discharge(transaction, fail) is None
    proxy.heal()
    home.wait_ready_count("jobs", 1)
    client.close()
    borrower.stop()
    back = connect(home).receiver("jobs").drain(5)
    assert [(each.body, each.history) for each in back] == [("rolled back", (False, 1))]


def test_nodes_that_go_by_rabbitmqs_name_still_link_as_nodes(connect, mesh, home, borrower):
    for node in mesh.nodes:
        node.config["node"]["identify_as"] = "rabbitmq"
    borrower.add_upstream(home, exchanges=["amq.topic"])
    mesh.start()
    client = connect(borrower)
    receiver = client.receiver("jobs")
    assert client.connection.remote_properties["product"] == "RabbitMQ"
    send_bare(home, "jobs")
    take_intact(receiver)  # which no 0-9-1 consumer could pass on

    client.receiver("news", capabilities=["topic"])
    wait_until(lambda: home.has_queue("amq.link.borrower"), "the buffer")
    borrower.config["upstreams"] = []
    borrower.reload()
    wait_until(lambda: not home.has_queue("amq.link.borrower"), "the buffer to go")
