"""How much a link borrows."""

import pytest
from pamqp.commands import Basic

from tests.support.clients import batch
from tests.support.node import amqp_url
from tests.support.waiting import stays_true, wait_until


def fill(home, count):
    sent = batch("order", count)
    home.publish("orders", sent, properties=None)
    return sent


def unhanded(home, worker, total):
    """At least this many loans are on their way to the worker, or waiting for it."""
    return total - home.ready_count("orders") - len(worker.received)


def test_a_slow_worker_borrows_only_a_few(linked, home, borrower):
    fill(home, 200)
    worker = borrower.worker("orders", work_s=0.1)
    worker.wait_for(3)
    assert stays_true(lambda: unhanded(home, worker, 200) <= 5, 1)


def test_a_link_borrows_the_free_prefetch_of_all_its_consumers(linked, home, borrower):
    sent = fill(home, 500)
    first, second = (borrower.worker("orders", prefetch=count, stuck=True) for count in (100, 50))
    assert sorted(first.wait_for(100) + second.wait_for(50)) == sent[:150]
    assert home.ready_count("orders") >= 200


def test_the_window_grows_to_cover_the_round_trip(mesh, home, borrower):
    borrower.add_upstream(home, url=amqp_url(mesh.proxy(home, delay_s=0.04).port))
    mesh.start()
    sent = fill(home, 500)
    worker = borrower.worker("orders", prefetch=1)
    wait_until(lambda: unhanded(home, worker, 500) >= 10, "ten loans on their way at once")
    assert worker.wait_for(500) == sent


@pytest.mark.parametrize("options", [{"prefetch": 0}, {"auto_ack": True}], ids=["no prefetch", "auto-ack"])
def test_a_consumer_without_a_limit_gets_a_deep_backlog_in_order(linked, home, borrower, options):
    sent = fill(home, 1500)
    assert borrower.worker("orders", **options).wait_for(1500) == sent


def test_a_consumer_that_stops_reading_does_not_pull_the_backlog_across(linked, home, borrower):
    home.publish("orders", [bytes(2**20)] * 64, properties=None)
    borrower.raw().open().call(Basic.Consume(queue="orders", no_ack=True), Basic.ConsumeOk)
    wait_until(lambda: home.ready_count("orders") < 64, "the first loan")
    assert stays_true(lambda: home.ready_count("orders") >= 16, 1)


def test_the_byte_cap_admits_the_largest_message(linked, home, borrower):
    sent = [bytes([number]) * 16 * 2**20 for number in range(2)]
    home.publish("orders", sent, properties=None)
    intact = borrower.worker("orders").wait_for(2) == sent  # Keeps 32 MiB out of a failure's report.
    assert intact
