"""Three regions, each an upstream of the others; the two in Europe prefer each other."""

import itertools

from tests.support.clients import batch, flagged

BATCH_SIZE = 300


def test_messages_stay_in_their_region_and_fail_over_to_the_nearest(mesh):
    west, east, us = (mesh.node(name, federated=["orders"]) for name in ("eu-west", "eu-east", "us-central"))
    for borrower, home in itertools.permutations(mesh.nodes, 2):
        borrower.add_upstream(home, priority=-1 if us in (borrower, home) else 0)
    mesh.start()
    workers = {}
    expected = {}
    steps = itertools.count()

    def wait_for_demand(borrower, wanted):
        for home in set(mesh.nodes) - {borrower}:
            home.wait_demand(borrower, "orders", wanted)

    def join(node):
        workers[node] = node.worker("orders", prefetch=1, work_s=0.002)
        expected[workers[node]] = []
        wait_for_demand(node, True)

    def leave(node):
        worker = workers.pop(node)
        worker.finish(len(expected[worker]))
        wait_for_demand(node, False)

    def send(*, to, consumed_at):
        sent = batch(f"step{next(steps)}", BATCH_SIZE)
        to.publish("orders", sent)
        worker = workers[consumed_at]
        expected[worker] += sent
        assert worker.wait_for(len(expected[worker])) == expected[worker]

    for node in mesh.nodes:
        join(node)
    send(to=west, consumed_at=west)
    send(to=us, consumed_at=us)

    leave(west)
    send(to=west, consumed_at=east)

    leave(us)
    send(to=us, consumed_at=east)

    join(west)
    join(us)
    send(to=us, consumed_at=us)
    send(to=west, consumed_at=west)

    for node in mesh.nodes:
        leave(node)
    for worker, sent in expected.items():
        assert (worker.bodies, flagged(worker.received)) == (sent, [])
    assert [node.drain("orders") for node in mesh.nodes] == [[], [], []]
