"""A table of situations, each with the one verdict and the problems that `explain` must give."""

import re

import pytest

from tests.support.api import path
from tests.support.mesh import Mesh, reviewed
from tests.support.waiting import wait_until

FEDERATED = {"x-federated": True}
NOBODY = "waits here: there is no consumer, and no other node is borrowing the queue"


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    """east and gone borrow from home. gone has used the queue `missed`, and has died."""
    with reviewed(Mesh(tmp_path_factory.mktemp("verdicts"))) as mesh:
        home = mesh.node("home", federated=["missed"]).serve_http()
        east, gone = mesh.node("east"), mesh.node("gone", federated=["missed"])
        home.add("vhosts", name="other")
        home.add_queue("missed", vhost="other", federated=True)
        east.add_upstream(home)
        gone.add_upstream(home)
        mesh.start()
        gone.channel().basic_consume("missed", lambda *delivery: None)
        home.wait_demand(gone, "missed")
        gone.kill()
        home.wait_log("the link from gone is cut")
        yield home, east


def idle_worker(home, east, queue):
    home.worker(home.declare(queue))


def no_worker(home, east, queue):
    home.publish(home.declare(queue), [b""])


def full_worker(home, east, queue):
    home.publish(home.declare(queue), [b""] * 9)
    home.worker(queue, prefetch=2, stuck=True, consumer_tag="w").wait_for(2)


def full_worker_beside_a_free_one(home, east, queue):
    full_worker(home, east, queue)
    home.worker(queue, prefetch=10, stuck=True).wait_for(7)


def worker_with_a_shared_prefetch(home, east, queue):
    home.publish(home.declare(queue), [b""] * 9)
    channel = home.channel()
    channel.basic_qos(prefetch_count=2, global_qos=True)
    channel.basic_consume(queue, lambda *delivery: None, consumer_tag="w")


def federated_queue_that_the_dead_node_never_used(home, east, queue):
    home.publish(home.declare(queue, FEDERATED), [b""])


def idle_region(home, east, queue):
    home.declare(queue, FEDERATED)
    east.worker(east.declare(queue, FEDERATED))


def region_with_its_own_backlog(home, east, queue):
    home.publish(home.declare(queue, FEDERATED), [b""] * 9)
    east.publish(east.declare(queue, FEDERATED), [b""] * 200)
    east.worker(queue, work_s=0.2)


def region_that_acks_no_loan(home, east, queue):
    home.publish(home.declare(queue, FEDERATED), [b""] * 50)
    east.worker(east.declare(queue, FEDERATED), stuck=True)


STALLED = r"consumer 'w' at \S+ has stalled: it has no room, and has held 2 messages unacknowledged .*"
ALL_STALLED = r"waits: the consumer here has stalled, with no room and no ack for \d+ s"
# A situation, after how many seconds a full consumer has stalled, the verdict, and every problem.
TABLE = [
    (idle_worker, 0, "goes to a local consumer.*", []),
    (no_worker, 0, NOBODY, ["no local consumer"]),
    (full_worker, 3600, "waits until a local consumer has room for it", []),
    (full_worker, 1, ALL_STALLED, [STALLED]),
    (worker_with_a_shared_prefetch, 0, ALL_STALLED, [STALLED]),
    (full_worker_beside_a_free_one, 0, "goes to a local consumer.*", [STALLED]),
    (federated_queue_that_the_dead_node_never_used, 0, NOBODY, ["no local consumer"]),
    (idle_region, 0, r"goes to east \(priority 0\)", []),
    (region_with_its_own_backlog, 0, "waits until east has room for it: .* busy with other messages", []),
    (
        region_that_acks_no_loan,
        0,
        "waits until east has room for it: .* hold their loans and settle none",
        [r"east \(priority 0\) .* but is stuck.*"],
    ),
]


def expect(node, target, verdict, problems):
    wanted = [rf"The next message {verdict}\.", *problems]
    said = []

    def matches():
        found = node.api.get(target)
        said[:] = [found["verdict"], *(each["text"] for each in found["lines"] if each["level"] == "problem")]
        return len(said) == len(wanted) and all(map(re.fullmatch, wanted, said))

    try:
        wait_until(matches, f"the explanation {wanted}")
    finally:
        print(said)


@pytest.mark.parametrize(
    ("arrange", "after_s", "verdict", "problems"), TABLE, ids=[row[0].__name__ for row in TABLE]
)
def test_each_situation_has_its_verdict(regions, name, arrange, after_s, verdict, problems):
    try:
        arrange(*regions, name)
        expect(regions[0], f"{path('explain', '/', name)}?stalled_after_s={after_s}", verdict, problems)
    finally:
        for node in regions:
            node.close_clients()


def test_a_dead_neighbour_is_blamed_for_its_own_queue_and_vhost_alone(regions, name):
    home, _ = regions
    cut = "the link from gone has been cut since .*"
    expect(home, path("explain", "/", "missed"), f"waits here: there is no consumer, and {cut}", [cut])
    for vhost, queue in (("other", "missed"), ("/", home.declare(name))):
        assert "gone" not in str(home.api.get(path("explain", vhost, queue)))


def test_a_drained_node_says_so(mesh):
    node = mesh.node("a").serve_http().start()
    node.worker(node.declare("jobs"))
    node.api.do("PUT", "/api/drain")
    expect(
        node, path("explain", "/", "jobs"), "waits for another node to borrow it, as this node is drained", []
    )
