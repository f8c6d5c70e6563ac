"""A loan's life: it arrives unchanged, and is settled at home or given back."""

from decimal import Decimal

import pika
import pytest
from pamqp.commands import Basic

from tests.support import raw
from tests.support.clients import batch, bodies, flagged
from tests.support.node import amqp_url
from tests.support.waiting import stays_true, wait_until

ORDERS = batch("order", 10)
# Shorter than the 5 s after which an unhanded loan goes home for no other reason.
PROMPTLY_S = 3


def test_a_loan_keeps_its_route_and_properties_whatever_its_headers_say(linked, home, borrower):
    headers = {
        "x-received-from": [{"cluster-name": "borrower", "redelivered": True}, "junk"],
        "x-meshbroker-loan": -1,
        "x-federated": False,
        "nested": {"price": Decimal("1.50"), "none": None},
    }
    properties = pika.BasicProperties(
        content_type="text/plain",
        content_encoding="gzip",
        headers=headers,
        delivery_mode=2,
        priority=3,
        correlation_id="correlation",
        reply_to="replies",
        message_id="message",
        timestamp=1_700_000_000,
        type="order",
        app_id="shop",
    )
    channel = home.channel()
    channel.exchange_declare("only-at-home", "topic")
    channel.queue_bind("orders", "only-at-home", "eu.#")
    sent = [b"", bytes(range(256)) * 2000]
    home.publish("eu.west", sent, exchange="only-at-home", properties=properties)
    worker = borrower.worker("orders")
    assert worker.wait_for(2) == sent
    for method, received_properties, _ in worker.received:
        assert (method.exchange, method.routing_key, method.redelivered) == ("only-at-home", "eu.west", False)
        assert vars(received_properties) == vars(properties)


def test_a_loans_properties_arrive_byte_for_byte(linked, home, borrower):
    home.raw().open().publish("orders", b"hello", raw.DELICATE_PROPERTIES)
    client = borrower.raw().open()
    client.call(Basic.Consume(queue="orders"), Basic.ConsumeOk)
    client.expect(Basic.Deliver)
    assert client.receive_content() == (raw.DELICATE_PROPERTIES, [b"hello"])


def test_an_ack_or_a_reject_settles_just_that_loan_at_home_for_good(linked, home, borrower):
    home.publish("orders", ORDERS)
    worker = borrower.worker("orders", prefetch=10, stuck=True)
    worker.wait_for(10)
    worker.call(lambda channel: channel.basic_ack(5))
    worker.call(lambda channel: channel.basic_ack(2, multiple=True))
    worker.call(lambda channel: channel.basic_reject(7, requeue=False))
    worker.call(lambda channel: channel.basic_nack(9, requeue=False))
    worker.close()
    home.wait_ready_count("orders", 5)
    home.stop()
    assert bodies(home.start().drain("orders")) == [ORDERS[index] for index in (2, 3, 5, 7, 9)]


def test_an_ack_after_the_consumer_is_cancelled_still_travels_home(linked, home, borrower):
    home.publish("orders", [b"acked", b"requeued"])
    worker = borrower.worker("orders", prefetch=2, stuck=True, consumer_tag="mine")
    worker.wait_for(2)
    worker.call(lambda channel: channel.basic_cancel("mine"))
    home.wait_demand(borrower, "orders", False)
    assert home.ready_count("orders") == 0
    worker.call(lambda channel: channel.basic_ack(1))
    worker.close()
    home.wait_ready_count("orders", 1)
    home.stop()
    assert bodies(home.start().drain("orders")) == [b"requeued"]


def test_an_auto_ack_loan_is_settled_at_home(linked, home, borrower):
    home.publish("orders", ORDERS)
    worker = borrower.worker("orders", auto_ack=True)
    assert worker.wait_for(10) == ORDERS
    worker.close()
    home.wait_demand(borrower, "orders", False)
    home.stop()
    assert home.start().drain("orders") == []


REQUEUES = {
    "reject": lambda worker: worker.call(lambda channel: channel.basic_reject(1)),
    "nack": lambda worker: worker.call(lambda channel: channel.basic_nack(1)),
    "channel close": lambda worker: worker.call(lambda channel: channel.close()),
    "connection close": lambda worker: worker.close(),
}


@pytest.mark.parametrize("requeue", REQUEUES.values(), ids=REQUEUES)
def test_a_handed_loan_that_is_requeued_goes_home_flagged(linked, home, borrower, requeue):
    home.publish("orders", [b"hello"])
    remote = borrower.worker("orders", stuck=True)
    remote.wait_for(1)
    local = home.worker("orders")
    assert local.bodies == []
    requeue(remote)
    local.wait_for(1)
    assert (flagged(local.received), remote.bodies) == ([b"hello"], [b"hello"])


def test_a_slow_remote_consumer_that_leaves_strands_nothing_and_keeps_the_order(mesh, home, borrower):
    borrower.add_upstream(home, url=amqp_url(mesh.proxy(home, delay_s=0.04).port))
    mesh.start()
    sent = batch("order", 300)
    home.publish("orders", sent)
    worker = borrower.worker("orders", work_s=0.02)
    worker.finish(20)
    home.wait_ready_count("orders", len(sent) - len(worker.acked))
    left = home.drain("orders")
    assert worker.acked + bodies(left) == sent
    assert flagged(left) in ([], bodies(left)[:1])
    assert borrower.drain("orders") == []


@pytest.fixture
def proxy(mesh, home, borrower):
    return mesh.link(borrower, home)


@pytest.fixture
def busy_worker(mesh, proxy, home, borrower):
    """A worker that filled up on local messages while loans of ORDERS were on their way to it."""
    for node in (home, borrower):
        node.add_queue("marker", federated=True)
    mesh.start()
    worker, marker_worker = borrower.worker("orders", prefetch=3, stuck=True), borrower.worker("marker")
    home.publish("marker", [b"the link has offered its credit"])
    marker_worker.wait_for(1)
    proxy.hold_replies()
    home.publish("orders", ORDERS)
    wait_until(lambda: home.ready_count("orders") < len(ORDERS), "loans to set out")
    borrower.publish("orders", batch("own", 3))
    proxy.release_replies()
    home.publish("marker", [b"the loans have arrived"])
    marker_worker.wait_for(2)
    assert worker.wait_for(3) == batch("own", 3)
    assert home.ready_count("orders") < len(ORDERS)
    assert borrower.ready_count("orders") == 0
    return worker


OCCASIONS = {
    "the last consumer leaves": lambda _, worker: worker.close(),
    "the queue is purged": lambda borrower, _: borrower.channel().queue_purge("orders"),
    "the queue is deleted": lambda borrower, _: borrower.channel().queue_delete("orders"),
    "the node stops": lambda borrower, _: borrower.stop(),
}


@pytest.mark.parametrize("occasion", OCCASIONS.values(), ids=OCCASIONS)
def test_unhanded_loans_go_home_in_order_and_unflagged_when(home, borrower, busy_worker, occasion):
    occasion(borrower, busy_worker)
    home.wait_ready_count("orders", len(ORDERS), PROMPTLY_S)
    left = home.drain("orders")
    assert (bodies(left), flagged(left)) == (ORDERS, [])


def test_unhanded_loans_go_home_when_it_gains_a_consumer(home, busy_worker):
    local = home.worker("orders")
    wait_until(lambda: len(local.received) == len(ORDERS), "the loans to go home", PROMPTLY_S)
    assert (sorted(local.bodies), flagged(local.received)) == (ORDERS, [])


def test_unhanded_loans_go_home_when_they_have_waited_too_long(home, busy_worker):
    home.wait_ready_count("orders", len(ORDERS))
    left = home.drain("orders")
    assert (bodies(left), flagged(left)) == (ORDERS, [])


def test_unhanded_loans_are_not_handed_out_in_a_cut_and_come_unflagged_after_it(proxy, borrower, busy_worker):
    proxy.cut()
    borrower.wait_log("link to home is down")
    busy_worker.call(lambda channel: channel.basic_ack(3, multiple=True))
    assert stays_true(lambda: len(busy_worker.received) == 3)
    proxy.heal()
    assert (busy_worker.wait_for(6)[3:], flagged(busy_worker.received)) == (ORDERS[:3], [])


def test_a_stopping_borrower_returns_its_handed_loans_flagged(linked, home, borrower):
    home.publish("orders", ORDERS)
    borrower.worker("orders", prefetch=3, stuck=True).wait_for(3)
    borrower.stop()
    home.wait_ready_count("orders", len(ORDERS))
    left = home.drain("orders")
    assert (bodies(left), flagged(left)) == (ORDERS, ORDERS[:3])
