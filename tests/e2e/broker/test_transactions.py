"""Transactions: publishes and acks take effect together, or not at all."""

import threading
from contextlib import suppress

import pytest
from pika.exceptions import AMQPError

from tests.support.clients import (
    PERSISTENT,
    batch,
    bodies,
    consume,
    dead_letter_to,
    flagged,
    pump,
    refused,
    round_trip,
    take,
)
from tests.support.waiting import TIMEOUT_S, stays_true, wait_until


@pytest.fixture
def channel(channel):
    channel.tx_select()
    return channel


def test_publishes_appear_in_order_at_the_commit_and_never_after_a_rollback(node, channel, queue):
    channel.basic_publish("", queue, b"rolled back")
    channel.tx_rollback()
    for body in batch("kept", 3):
        channel.basic_publish("", queue, body)
    round_trip(channel)
    assert node.ready_count(queue) == 0
    channel.tx_commit()
    channel.basic_publish("", queue, b"never committed")
    channel.close()
    assert bodies(node.drain(queue)) == batch("kept", 3)


def test_only_a_committed_ack_settles(node, channel, queue):
    node.publish(queue, [b"rolled back", b"acked twice", b"uncommitted"])
    for _ in range(3):
        take(channel, queue)
    channel.basic_ack(2, multiple=True)
    channel.tx_rollback()
    assert node.ready_count(queue) == 0  # A rollback requeues nothing.
    channel.basic_ack(2)
    channel.tx_commit()
    channel.basic_ack(3)
    channel.close()
    assert flagged(node.collect(queue, 2)) == [b"rolled back", b"uncommitted"]


def test_a_reject_requeues_or_dead_letters_at_the_commit(node, channel, name, dead):
    node.publish(node.declare(name, dead_letter_to(dead)), [b"requeued", b"rejected"])
    channel.basic_nack(take(channel, name).method.delivery_tag)
    channel.basic_reject(take(channel, name).method.delivery_tag, requeue=False)
    round_trip(channel)
    assert (node.ready_count(name), node.ready_count(dead)) == (0, 0)
    channel.tx_commit()
    assert (flagged(node.collect(name, 1)), bodies(node.collect(dead, 1))) == ([b"requeued"], [b"rejected"])


def test_an_ack_frees_prefetch_at_the_commit(node, channel, queue):
    node.publish(queue, [b"first", b"second"])
    channel.basic_qos(prefetch_count=1)
    received = consume(channel, queue)
    wait_until(pump(channel, lambda: received), "a delivery")
    channel.basic_ack(1)
    assert stays_true(pump(channel, lambda: len(received) == 1), 0.2)
    channel.tx_commit()
    wait_until(pump(channel, lambda: len(received) == 2), "the next delivery")


def test_an_unroutable_mandatory_message_is_returned_at_the_commit(channel, name):
    returned = []
    channel.add_on_return_callback(lambda _, method, __, body: returned.append((method.reply_code, body)))
    channel.basic_publish("", name, b"rolled back", mandatory=True)
    channel.tx_rollback()
    channel.basic_publish("", name, b"committed", mandatory=True)
    channel.tx_commit()
    assert wait_until(pump(channel, lambda: returned), "a return") == [(312, b"committed")]


def test_a_commit_passes_over_a_queue_that_was_deleted_meanwhile(node, channel, queue):
    other = node.declare(f"{queue}-other")
    node.publish(queue, [b"taken"])
    channel.basic_ack(take(channel, queue).method.delivery_tag)
    channel.basic_publish("", queue, b"lost")
    channel.basic_publish("", other, b"kept")
    round_trip(channel)
    node.channel().queue_delete(queue)
    channel.tx_commit()
    assert bodies(node.drain(other)) == [b"kept"]


def test_acking_a_tag_twice_in_a_transaction_is_refused_with_406(node, channel, queue):
    node.publish(queue, [b"hello"])
    take(channel, queue)
    with refused(406, "unknown delivery tag"):
        channel.basic_ack(1)
        channel.basic_ack(1)
        channel.tx_commit()
    assert flagged(node.collect(queue, 1)) == [b"hello"]


@pytest.mark.parametrize(
    "calls",
    [["tx_commit"], ["tx_rollback"], ["tx_select", "confirm_delivery"], ["confirm_delivery", "tx_select"]],
    ids=" then ".join,
)
def test_a_call_in_the_wrong_mode_is_refused_with_406(node, calls):
    channel = node.channel()
    for call in calls[:-1]:
        getattr(channel, call)()
    with refused(406):
        getattr(channel, calls[-1])()


@pytest.mark.parametrize("committed_before_kill", [5, 23])
def test_a_crash_leaves_each_transaction_whole_or_undone(solo, committed_before_kill):
    """Each transaction acks one job, and publishes it to two other queues."""
    jobs = batch("job", 300)
    for queue in ("jobs", "left", "right"):
        solo.add_queue(queue)
    solo.start().publish("jobs", jobs)
    channel = solo.channel()
    channel.tx_select()
    committed = []
    enough = threading.Event()

    def move():
        with suppress(AMQPError):
            for tag in range(1, len(jobs) + 1):
                body = take(channel, "jobs").body
                channel.basic_publish("", "left", body, PERSISTENT)
                channel.basic_ack(tag)
                channel.basic_publish("", "right", body, PERSISTENT)
                channel.tx_commit()
                committed.append(body)
                if len(committed) == committed_before_kill:
                    enough.set()

    mover = threading.Thread(target=move, daemon=True)
    mover.start()
    assert enough.wait(TIMEOUT_S)
    solo.kill()
    mover.join()
    solo.start()
    moved = bodies(solo.drain("left"))
    assert moved[: len(committed)] == committed
    assert bodies(solo.drain("right")) == moved
    assert moved + bodies(solo.drain("jobs")) == jobs


def test_a_crash_undoes_an_open_transaction(solo):
    solo.start().publish(solo.declare("jobs"), [b"taken"])
    channel = solo.channel()
    channel.tx_select()
    channel.basic_ack(take(channel, "jobs").method.delivery_tag)
    channel.basic_publish("", "jobs", b"uncommitted", PERSISTENT)
    round_trip(channel)
    solo.publish("jobs", [b"later"])
    solo.kill()
    assert bodies(solo.start().drain("jobs")) == [b"taken", b"later"]
