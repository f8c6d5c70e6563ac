"""What the node does with a batch whose `consume` never reports back."""

import pytest

from meshbroker.broker.base.message import INTERRUPT
from meshbroker.cli.client import Client, api
from meshbroker.cli.finding import find_node
from meshbroker.cli.terminal.failures import Failure
from meshbroker.manage.backend.holds import HOLD_S, MOST_HOLDS, Holds
from tests.e2e.cli.helpers import config_file, http_url
from tests.support.clients import batch, bodies, flagged


def client_of(node):
    return Client(lambda: find_node(str(config_file(node)), None, None))


def test_a_hold_is_settled_once_and_only_by_its_user(node, queue):
    sent = batch("m", 3)
    node.publish(queue, sent)
    owner, guest = client_of(node), Client(lambda: find_node(None, http_url(node), None))
    path = api("holds", owner.post(api("queues", "/", queue, "hold"), {"count": 2})["id"])
    assert node.ready_count(queue) == 1
    with pytest.raises(Failure, match="no such hold"):
        guest.post(path, {"ack": 2})
    with pytest.raises(Failure, match="from 0 to 2"):
        owner.post(path, {"ack": 3})
    owner.post(path, {"ack": 1})
    with pytest.raises(Failure, match="no such hold"):
        owner.post(path, {"ack": 2})
    left = node.drain(queue)
    assert (bodies(left), flagged(left)) == (sent[1:], sent[1:2])


def test_holds_are_bounded_and_come_back_flagged_after_a_stop(mesh):
    node = mesh.node("a").start()
    sent = batch("m", MOST_HOLDS + 1)
    node.publish(node.declare("jobs"), sent)
    client, path = client_of(node), api("queues", "/", "jobs", "hold")
    for _ in range(MOST_HOLDS):
        client.post(path)
    with pytest.raises(Failure, match="holds are open"):
        client.post(path)
    node.stop()
    left = node.start().drain("jobs")
    assert (bodies(left), flagged(left)) == (sent, sent[:-1])


def test_a_hold_lapses_in_its_time_and_not_before():
    class Outcomes(list):
        settle = list.append

    holds, entry = Holds(), Outcomes()
    holds.open("user", 100, [entry])
    holds.lapse(99 + HOLD_S)
    assert entry == []
    holds.lapse(100 + HOLD_S)
    assert (entry, holds.by_id) == ([INTERRUPT], {})


def test_a_get_whose_caller_has_left_removes_nothing(mesh):
    home, node = mesh.node("home", federated=["jobs"]), mesh.node("a", federated=["jobs"])
    proxy = mesh.link(node, home)
    mesh.start()
    node.publish("jobs", [b"own"])
    proxy.hold_replies()  # so that the get waits for a second message
    client = client_of(node)
    client.timeout_s = 0.5
    with pytest.raises(Failure, match="did not answer"):
        client.post(api("queues", "/", "jobs", "get"), {"count": 2, "ackmode": "ack_requeue_false"})
    node.wait_ready_count("jobs", 1)
    proxy.release_replies()
    left = node.drain("jobs")
    assert (bodies(left), flagged(left)) == ([b"own"], [])
