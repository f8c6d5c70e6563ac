"""A remote consumer is served in order and without a stall, as one at home would be."""

import time
from random import Random

import pytest

from tests.support.clients import batch, consume, pump
from tests.support.load import flood
from tests.support.waiting import wait_until


@pytest.fixture(params=["direct", "relayed"])
def first_link(request, mesh, home, borrower):
    """The proxy of the link that leaves the home, 80 ms there and back."""
    if request.param == "direct":
        return mesh.link(borrower, home, 0.04)
    relay = mesh.node("relay", federated=["orders"])
    borrower.add_upstream(relay)
    return mesh.link(relay, home, 0.04, max_hops=2)


def assert_arrive_in_order(home, borrower, count, before_ack):
    """`before_ack` is told how many have arrived."""
    orders = batch("order", count)
    flood(home, "orders", orders)
    channel = borrower.channel()
    channel.basic_qos(prefetch_count=10)
    received = []
    for method, _, body in channel.consume("orders", inactivity_timeout=20):
        received.append((body, method.redelivered))
        before_ack(len(received))
        channel.basic_ack(method.delivery_tag)
        if len(received) == len(orders):
            break
    assert received == [(body, False) for body in orders]


def test_a_consumer_that_slows_down_gets_nothing_out_of_order(mesh, home, borrower, first_link):
    slow_until = 0

    def slow_down(arrived):
        nonlocal slow_until
        if arrived == 5000:
            slow_until = time.monotonic() + 7  # longer than a loan waits for a consumer
        if time.monotonic() < slow_until:
            time.sleep(0.05)

    mesh.start()
    assert_arrive_in_order(home, borrower, 12_000, slow_down)


def test_reloads_that_rank_the_upstream_anew_put_nothing_out_of_order(mesh, home, borrower, first_link):
    def rank_anew(arrived):
        if arrived in (1500, 3000, 4500):  # much is borrowed ahead by now
            borrower.config["upstreams"][0]["priority"] = arrived
            borrower.reload()

    mesh.start()
    assert_arrive_in_order(home, borrower, 6000, rank_anew)


def test_a_consumer_with_no_prefetch_limit_can_ack_in_large_batches(linked, home, borrower):
    flood(home, "orders", batch("order", 1500))
    channel = borrower.channel()
    received = consume(channel, "orders")
    for tag in (500, 1000, 1500):
        wait_until(pump(channel, lambda tag=tag: len(received) >= tag), f"{tag} deliveries")
        channel.basic_ack(tag, multiple=True)


def test_a_consumer_with_no_prefetch_limit_gets_as_many_as_it_can_work_on_at_once(linked, home, borrower):
    flood(home, "orders", batch("order", 5000))
    worker = borrower.worker("orders", prefetch=0, work_s=1)
    wait_until(lambda: len(worker.received) - len(worker.acked) > 1000, "a thousand in hand")


def test_a_get_waits_for_a_large_message_on_a_slow_link(mesh, home, borrower, first_link):
    first_link.bytes_per_s = 1_250_000
    mesh.start()
    body = Random(0).randbytes(4 << 20)
    home.publish("orders", [body])
    assert borrower.channel().basic_get("orders", auto_ack=True)[2] == body
