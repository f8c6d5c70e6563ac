"""Who gets a queue's messages: local consumers first, then links by demand and priority."""

import time

from tests.support.clients import batch, bodies, flagged
from tests.support.waiting import stays_true, wait_until

ORDERS = batch("order", 100)


def remote_worker(home, borrower, **options):
    worker = borrower.worker("orders", **options)
    home.wait_demand(borrower, "orders")
    return worker


def wait_for_all(workers, sent):
    wait_until(lambda: sum(len(worker.received) for worker in workers) >= len(sent), "every message")
    assert sorted(body for worker in workers for body in worker.bodies) == sent


def test_a_queue_with_a_local_consumer_lends_nothing_even_while_that_is_busy(linked, home, borrower):
    local = home.worker("orders", stuck=True)
    remote = borrower.worker("orders")
    home.publish("orders", ORDERS)
    assert stays_true(lambda: home.ready_count("orders") == 99)
    assert remote.bodies == []
    local.crash()
    assert remote.wait_for(100) == ORDERS
    assert flagged(remote.received) == ORDERS[:1]


def test_a_returning_local_consumer_gets_all_that_is_published_from_then_on(linked, home, borrower):
    remote = borrower.worker("orders", prefetch=50)
    home.publish("orders", [b"lent"])
    remote.wait_for(1)
    local = home.worker("orders", work_s=0.002)
    home.publish("orders", ORDERS)
    assert (local.wait_for(100), remote.bodies) == (ORDERS, [b"lent"])


def test_a_node_borrows_only_while_it_has_a_consumer(linked, home, borrower):
    home.publish("orders", [b"first"])
    assert stays_true(lambda: (home.ready_count("orders"), borrower.ready_count("orders")) == (1, 0))
    assert borrower.worker("orders").finish(1) == [b"first"]
    home.wait_demand(borrower, "orders", False)
    home.publish("orders", [b"second"])
    assert bodies(home.drain("orders")) == [b"second"]


def test_demand_travels_one_hop(mesh, home, borrower, other_borrower):
    borrower.add_upstream(home)
    other_borrower.add_upstream(borrower)
    mesh.start()
    home.publish("orders", [b"two hops away"])
    borrower.publish("orders", [b"one hop away"])
    worker = other_borrower.worker("orders")
    worker.wait_for(1)
    assert stays_true(lambda: home.ready_count("orders") == 1)
    assert worker.bodies == [b"one hop away"]


def test_an_overflow_link_takes_only_what_local_consumers_have_no_credit_for(mesh, home, borrower):
    borrower.add_upstream(home, overflow=True)
    mesh.start()
    remote = remote_worker(home, borrower)
    local = home.worker("orders", prefetch=10, stuck=True)
    home.publish("orders", ORDERS)
    assert (local.wait_for(10), remote.wait_for(90)) == (ORDERS[:10], ORDERS[10:])


def test_an_overflow_link_takes_what_a_better_link_has_no_credit_for(mesh, home, borrower, other_borrower):
    borrower.add_upstream(home)
    other_borrower.add_upstream(home, priority=-1, overflow=True)
    mesh.start()
    better = remote_worker(home, borrower, work_s=0.2)
    overflow = remote_worker(home, other_borrower)
    home.publish("orders", ORDERS)
    wait_for_all([better, overflow], ORDERS)
    assert better.bodies[0] == ORDERS[0]
    assert len(overflow.bodies) > 50


def test_the_best_link_gets_everything_until_it_leaves(mesh, home, borrower, other_borrower):
    borrower.add_upstream(home, priority=1)
    other_borrower.add_upstream(home)
    mesh.start()
    worse = remote_worker(home, other_borrower, prefetch=50)
    better = remote_worker(home, borrower, work_s=0.005)
    home.publish("orders", ORDERS)
    assert better.finish(100) == ORDERS
    home.publish("orders", [b"later"])
    assert worse.wait_for(1) == [b"later"]


def test_links_of_equal_priority_share_evenly(mesh, home, borrower, other_borrower):
    borrower.add_upstream(home)
    other_borrower.add_upstream(home)
    mesh.start()
    workers = [remote_worker(home, node, prefetch=100) for node in (borrower, other_borrower)]
    home.publish("orders", ORDERS)
    wait_for_all(workers, ORDERS)
    assert 45 <= len(workers[0].bodies) <= 55


def test_a_borrower_serves_its_own_backlog_first(linked, home, borrower):
    own = batch("own", 100)
    home.publish("orders", ORDERS)
    borrower.publish("orders", own)
    assert borrower.worker("orders", work_s=0.002).wait_for(200) == own + ORDERS


def test_a_borrower_prefers_the_backlog_of_its_better_upstream(mesh):
    far, near, borrower = (mesh.node(name, federated=["orders"]) for name in ("far", "near", "borrower"))
    borrower.add_upstream(far, priority=-1)
    borrower.add_upstream(near)
    mesh.start()
    far.publish("orders", batch("far", 100))
    near.publish("orders", batch("near", 100))
    received = borrower.worker("orders", work_s=0.005).wait_for(200)
    assert sorted(received) == batch("far", 100) + batch("near", 100)
    # A few may slip in while the borrower cannot know yet that the better upstream has a backlog.
    assert received.index(batch("near", 100)[-1]) < 110


def test_upstreams_of_equal_priority_take_turns_for_a_slow_worker_however_far_they_are(mesh):
    far, near, borrower = (mesh.node(name, federated=["orders"]) for name in ("far", "near", "borrower"))
    mesh.link(borrower, far, delay_s=0.04)
    borrower.add_upstream(near)
    mesh.start()
    for node in (far, near):
        node.publish("orders", batch(node.name, 30))
    received = borrower.worker("orders", work_s=0.1).wait_for(20)[:20]
    assert 8 <= sum(body.startswith(b"far") for body in received) <= 12


def test_a_silent_better_upstream_does_not_hold_up_the_next(mesh):
    better, worse, borrower = (
        mesh.node(name, federated=["orders"]) for name in ("better", "worse", "borrower")
    )
    proxy = mesh.link(borrower, better, priority=1)
    borrower.add_upstream(worse)
    mesh.start()

    def assert_served_soon(worker, count):
        began = time.monotonic()
        wait_until(
            lambda: sum(body.startswith(b"worse") for body in worker.bodies) >= count, "the next upstream"
        )
        assert time.monotonic() - began < 3
        assert "link to better is down" not in borrower.log

    better.publish("orders", ORDERS)
    worker = borrower.worker("orders", work_s=0.05)
    worker.wait_for(3)
    proxy.black_hole()  # with a backlog, as far as the borrower knows
    worse.publish("orders", batch("worse", 5))
    assert_served_soon(worker, 5)
    worker.finish(len(worker.received))

    worse.publish("orders", batch("worse", 5))
    assert_served_soon(borrower.worker("orders"), 5)  # and now it does not even answer a new demand


def test_a_stuck_consumer_does_not_starve_the_next_region(mesh, home, borrower, other_borrower):
    borrower.add_upstream(home)
    other_borrower.add_upstream(home, priority=-1)
    mesh.start()
    stuck = remote_worker(home, borrower, stuck=True)
    healthy = remote_worker(home, other_borrower)
    home.publish("orders", ORDERS)
    assert stays_true(lambda: not healthy.received, 1)
    wait_for_all([stuck, healthy], ORDERS)
    assert (stuck.bodies, flagged(healthy.received)) == (ORDERS[:1], [])


def test_a_region_busy_with_its_own_backlog_does_not_starve_the_next(mesh, home, borrower, other_borrower):
    borrower.add_upstream(home)
    other_borrower.add_upstream(home, priority=-1)
    mesh.start()
    borrower.publish("orders", batch("own", 200))
    remote_worker(home, borrower, work_s=0.2)
    idle = remote_worker(home, other_borrower)
    home.publish("orders", ORDERS)
    assert sorted(idle.wait_for(100)) == ORDERS
