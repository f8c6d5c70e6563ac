"""Crashes: nothing confirmed is lost, and at most one delivery of a message is unflagged."""

import shutil

from tests.support.clients import batch, bodies, flagged
from tests.support.load import publish_until_killed
from tests.support.waiting import wait_until

ORDERS = batch("order", 300)


def assert_promise_kept(sent, *workers):
    wait_until(lambda: set(sent) <= {body for worker in workers for body in worker.bodies}, "every message")
    unflagged = [d.body for worker in workers for d in worker.received if not d.method.redelivered]
    assert len(unflagged) == len(set(unflagged))


def test_destroying_the_borrower_sends_its_loans_home_after_the_grace(mesh, home, borrower):
    home.config["limits"] = {"grace_s": 1}
    borrower.add_upstream(home)
    mesh.start()
    home.publish("orders", ORDERS)
    handed = borrower.worker("orders", prefetch=20, stuck=True).wait_for(20)
    borrower.kill()
    shutil.rmtree(borrower.data_dir)
    home.wait_ready_count("orders", len(ORDERS))
    left = home.drain("orders")
    assert bodies(left) == ORDERS
    assert set(handed) <= set(flagged(left))


def test_a_borrowers_restart_sends_its_loans_home_without_waiting_for_the_grace(linked, home, borrower):
    home.publish("orders", ORDERS[:10])
    borrower.worker("orders", prefetch=3, stuck=True).wait_for(3)
    borrower.kill()
    home.wait_log("3 loans wait 60 s")
    assert home.ready_count("orders") == 7
    borrower.start()
    left = home.collect("orders", 10)
    assert (bodies(left), flagged(left)) == (ORDERS[:10], ORDERS[:3])


def test_a_borrower_that_crashes_and_restarts_loses_nothing(linked, home, borrower):
    home.publish("orders", ORDERS)
    before = borrower.worker("orders", prefetch=20, work_s=0.1)
    before.wait_for(50)
    borrower.kill()
    before.close()
    after = borrower.start().worker("orders", prefetch=20)
    assert_promise_kept(ORDERS, before, after)
    wait_until(lambda: set(before.acked + after.acked) == set(ORDERS), "an ack for every message")


def test_a_loan_is_stored_at_its_home_alone(linked, home, borrower):
    home.publish("orders", ORDERS[:5])
    borrower.worker("orders", prefetch=5, stuck=True).wait_for(5)
    borrower.publish("orders", [b"own"])
    borrower.kill()
    home.kill()
    assert bodies(borrower.start().drain("orders")) == [b"own"]
    assert flagged(home.start().collect("orders", 5)) == ORDERS[:5]


def test_killing_the_home_under_confirmed_load_loses_nothing(linked, home, borrower):
    worker = borrower.worker("orders", prefetch=20, work_s=0.005)
    confirmed = publish_until_killed(
        home, "orders", label="order", kill_when=lambda done: len(done) >= 500 and len(worker.acked) >= 50
    )
    home.start()
    assert len(confirmed) >= 500
    assert_promise_kept(confirmed, worker)


def test_an_ack_for_a_loan_from_before_a_crash_settles_no_other_message(linked, home, borrower):
    home.publish("orders", [b"transient"], properties=None)
    worker = borrower.worker("orders", prefetch=2, stuck=True)
    worker.wait_for(1)
    home.kill()
    home.start().publish("orders", [b"new"])
    assert worker.wait_for(2) == [b"transient", b"new"]
    worker.call(lambda channel: channel.basic_ack(1))
    worker.close()
    home.wait_ready_count("orders", 1)
    assert flagged(home.drain("orders")) == [b"new"]
