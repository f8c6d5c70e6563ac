"""basic.get on an empty federated queue borrows one message."""

import time

from tests.support.clients import batch, bodies, flagged, take

ORDERS = batch("order", 5)
GET_WAIT_S = 2


def seconds_to_find_nothing(channel):
    began = time.monotonic()
    assert channel.basic_get("orders") == (None, None, None)
    return time.monotonic() - began


def test_a_get_takes_its_own_messages_first_and_then_borrows_one_at_a_time(linked, home, borrower):
    home.publish("orders", ORDERS)
    borrower.publish("orders", [b"own"])
    channel = borrower.channel()
    assert (take(channel, "orders").body, home.ready_count("orders")) == (b"own", 5)
    for count, body in enumerate(ORDERS[:2], 1):
        assert take(channel, "orders").body == body
        home.wait_ready_count("orders", len(ORDERS) - count)
    assert channel.basic_get("orders", auto_ack=True)[2] == ORDERS[2]
    channel.basic_ack(2, multiple=True)
    channel.close()
    home.wait_ready_count("orders", 3)
    borrower.stop()
    left = home.drain("orders")
    assert (bodies(left), flagged(left)) == ([ORDERS[1], *ORDERS[3:]], [ORDERS[1]])


def test_a_get_waits_only_for_a_silent_home_and_not_for_long(mesh, home, borrower):
    proxy = mesh.link(borrower, home)
    mesh.start()
    channel = borrower.channel()
    assert seconds_to_find_nothing(channel) < GET_WAIT_S

    local = home.worker("orders", stuck=True)
    home.publish("orders", ORDERS)
    assert seconds_to_find_nothing(channel) < GET_WAIT_S  # a queue with a consumer lends nothing
    local.crash()
    home.wait_ready_count("orders", len(ORDERS))

    proxy.hold_replies()
    assert GET_WAIT_S - 0.1 < seconds_to_find_nothing(channel) < 2 * GET_WAIT_S
    proxy.release_replies()
    left = home.collect("orders", len(ORDERS))  # the loan that came too late has gone back
    assert (bodies(left), flagged(left)) == (ORDERS, ORDERS[:1])

    proxy.cut()
    borrower.wait_log("link to home is down")
    assert seconds_to_find_nothing(channel) < GET_WAIT_S
