"""Cuts: a link that comes back within the grace loses nothing and repeats nothing."""

import time

import pytest

from tests.support.clients import batch, bodies, flagged
from tests.support.load import flood
from tests.support.waiting import stays_true, wait_until

ORDERS = batch("order", 10)


@pytest.fixture
def proxy(mesh, home, borrower):
    proxy = mesh.link(borrower, home)
    mesh.start()
    return proxy


def assert_each_came_once(sent, worker, home, borrower):
    assert (sorted(worker.finish(len(sent))), flagged(worker.received)) == (sent, [])
    borrower.stop()
    assert "; 0 loans come back" in home.wait_log("the link from borrower has ended")
    assert home.ready_count("orders") == 0


def test_ten_resets_of_a_long_link_lose_nothing_and_repeat_nothing(mesh, home, borrower):
    proxy = mesh.link(borrower, home, delay_s=0.04)
    mesh.start()
    sent = batch("order", 5000)
    flood(home, "orders", sent)
    worker = borrower.worker("orders", prefetch=100, work_s=0.05)
    for cut in range(1, 11):
        worker.wait_for(len(worker.received) + 100)
        assert len(worker.received) < len(sent)
        proxy.reset()
        borrower.wait_log("link to home is up", times=cut + 1)
    assert_each_came_once(sent, worker, home, borrower)


def test_a_black_hole_is_noticed_in_about_ten_seconds_and_repeats_nothing(proxy, home, borrower):
    sent = batch("order", 500)
    flood(home, "orders", sent)
    worker = borrower.worker("orders", prefetch=10, work_s=0.05)
    worker.wait_for(30)
    proxy.black_hole()
    began = time.monotonic()
    borrower.publish("orders", [b"own"])
    wait_until(lambda: b"own" in worker.bodies, "the borrower's own message")
    assert "is down" not in borrower.log
    borrower.wait_log("link to home is down")
    assert time.monotonic() - began < 14
    assert_each_came_once([*sent, b"own"], worker, home, borrower)


def test_resuming_fences_off_the_old_connection_and_makes_up_for_what_it_swallowed(proxy, home, borrower):
    home.publish("orders", ORDERS[:3])
    worker = borrower.worker("orders", prefetch=10, stuck=True)
    worker.wait_for(3)
    proxy.black_hole()
    worker.call(lambda channel: channel.basic_ack(3, multiple=True))
    home.publish("orders", ORDERS[3:])
    wait_until(lambda: ORDERS[3] in proxy.traffic, "a loan to be swallowed")
    proxy.reset_clients()
    assert worker.wait_for(10) == ORDERS
    assert (flagged(worker.received), "is cut" in home.log) == ([], False)
    worker.close()
    assert bodies(home.collect("orders", 7)) == ORDERS[3:]


def test_in_a_cut_the_home_holds_the_loans_and_serves_the_rest_and_the_borrower_keeps_the_acks(
    proxy, home, borrower
):
    home.publish("orders", ORDERS)
    remote = borrower.worker("orders", prefetch=3, stuck=True)
    remote.wait_for(3)
    proxy.cut()
    local = home.worker("orders")
    assert local.wait_for(7) == ORDERS[3:]
    remote.call(lambda channel: channel.basic_ack(2, multiple=True))
    remote.call(lambda channel: channel.basic_reject(3))
    assert stays_true(lambda: (len(local.received), len(remote.received)) == (7, 3))
    proxy.heal()
    assert local.finish(8)[7:] == flagged(local.received) == [ORDERS[2]]
    borrower.stop()
    assert "; 0 loans come back" in home.wait_log("the link from borrower has ended")


def test_after_a_cut_longer_than_the_grace_loans_come_again_flagged_and_old_acks_do_not_count(
    mesh, home, borrower
):
    home.config["limits"] = {"grace_s": 0.5}
    proxy = mesh.link(borrower, home)
    mesh.start()
    home.publish("orders", ORDERS)
    worker = borrower.worker("orders", prefetch=3, stuck=True)
    worker.wait_for(3)
    proxy.cut()
    worker.call(lambda channel: channel.basic_ack(2, multiple=True))
    home.wait_ready_count("orders", len(ORDERS))
    proxy.heal()
    worker.wait_for(5)
    worker.call(lambda channel: channel.basic_ack(3))
    assert worker.wait_for(6) == ORDERS[:3] * 2
    assert flagged(worker.received) == ORDERS[:3]
    worker.close()
    assert bodies(home.collect("orders", len(ORDERS))) == ORDERS
