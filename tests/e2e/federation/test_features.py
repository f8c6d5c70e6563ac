"""Queue features across a link: the home decides, and the borrower's consumers notice no difference."""

import resource
import sys

import pytest
from pamqp.commands import Basic, Tx

from tests.support import raw
from tests.support.clients import (
    PERSISTENT,
    batch,
    bodies,
    consume,
    dead_letter_to,
    deaths,
    delivery_count,
    flagged,
    persistent,
    pump,
    round_trip,
)
from tests.support.node import amqp_url
from tests.support.waiting import stays_true, wait_until

JOBS = batch("job", 6)
LETTERS = dead_letter_to("dead")
SINGLE_ACTIVE = {"x-single-active-consumer": True}


@pytest.fixture
def proxy(mesh, home, borrower):
    """Starts `home` and `borrower`, each with a queue "dead", and links them through this proxy."""
    proxy = mesh.proxy(home)
    borrower.add_upstream(home, url=amqp_url(proxy.port), queues=["jobs"])
    for node in (home, borrower):
        node.add_queue("dead")
    mesh.start()
    return proxy


@pytest.fixture
def declare(proxy, home, borrower):
    def declare(at_home=None, at_borrower=None):
        home.declare("jobs", at_home)
        borrower.declare("jobs", at_borrower)

    return declare


def reject(worker, tag, requeue=False):
    worker.wait_for(tag)
    worker.call(lambda channel: channel.basic_reject(tag, requeue=requeue))


def left_at(home):
    """What the home has not settled, loans included."""
    home.stop()
    home.config["limits"] = {"grace_s": 0.1}
    if "is held back" in home.start().log:
        home.wait_log("has ended")
    return bodies(home.drain("jobs"))


def catch_up(home, borrower):
    """Borrow a message, so that all that the link had to say before has been heard."""
    home.publish("orders", [b"marker"])
    borrower.worker("orders").finish(1)


# Dead letters


@pytest.mark.parametrize("at_borrower", [None, LETTERS], ids=["home alone", "both"])
def test_a_rejected_loan_is_dead_lettered_at_its_home(declare, home, borrower, at_borrower):
    declare(LETTERS, at_borrower)
    home.publish("jobs", [b"hello"])
    reject(borrower.worker("jobs", stuck=True), 1)
    assert deaths(home.collect("dead", 1)[0]) == [("jobs", "rejected", 1)]
    assert (borrower.drain("dead"), left_at(home)) == ([], [])


def test_a_rejected_loan_moves_to_the_borrower_if_only_that_has_a_dead_letter_exchange(
    declare, home, borrower
):
    declare(None, LETTERS)
    home.publish("jobs", [b"rejected"])
    worker = borrower.worker("jobs", stuck=True)
    reject(worker, 1)
    borrower.publish("dead", [b"committed later"])
    catch_up(home, borrower)
    borrower.kill()
    letter, _ = borrower.start().collect("dead", 2)
    assert (letter.body, deaths(letter)) == (b"rejected", [("jobs", "rejected", 1)])
    assert (home.drain("dead"), left_at(home)) == ([], [])


@pytest.mark.skipif(sys.platform != "linux", reason="provokes the fault in a way only Linux has")
@pytest.mark.parametrize("in_transaction", [False, True], ids=["dead letter", "transaction"])
def test_a_loan_is_not_settled_before_the_borrower_has_stored_its_successor(
    declare, home, borrower, in_transaction
):
    declare(None, LETTERS)
    body = bytes(1 << 20)
    home.publish("jobs", [body])
    client = borrower.raw().open()
    client.call(Basic.Consume(queue="jobs"), Basic.ConsumeOk)
    client.receive_message()
    resource.prlimit(borrower.process.pid, resource.RLIMIT_FSIZE, (len(body) // 2,) * 2)
    if in_transaction:
        client.call(Tx.Select(), Tx.SelectOk)
        client.publish("dead", body, raw.PERSISTENT_PROPERTIES)
        client.send(raw.method(Basic.Ack(1)) + raw.method(Tx.Commit()))
    else:
        client.send(raw.method(Basic.Reject(1, requeue=False)))
    borrower.wait_log("cannot write")
    catch_up(home, borrower)
    borrower.kill()
    assert left_at(home) == [body]


# Limits and time to live


def test_the_borrowers_limits_and_ttl_do_not_touch_a_loan(declare, home, borrower):
    declare(None, LETTERS | {"x-max-length": 0, "x-message-ttl": 0, "x-delivery-limit": 0})
    home.publish("jobs", JOBS)
    worker = borrower.worker("jobs", stuck=True)
    reject(worker, 1, requeue=True)
    for tag in range(2, len(JOBS) + 2):
        worker.wait_for(tag)
        worker.call(lambda channel, tag=tag: channel.basic_ack(tag))
    assert (sorted(worker.bodies), borrower.drain("dead")) == ([JOBS[0], *JOBS], [])


def test_the_homes_length_limit_spares_what_is_lent(declare, home, borrower):
    declare(LETTERS | {"x-max-length": 2})
    home.publish("jobs", JOBS[:1])
    worker = borrower.worker("jobs", stuck=True)
    worker.wait_for(1)
    home.publish("jobs", JOBS[1:])
    assert bodies(home.collect("dead", 3)) == JOBS[1:4]
    worker.crash()
    assert (bodies(home.collect("dead", 1)), bodies(home.drain("jobs"))) == (JOBS[:1], JOBS[4:])


@pytest.mark.parametrize("own_ttl", [False, True], ids=["queue's", "message's"])
def test_a_loan_that_expires_on_the_way_is_not_delivered_and_dies_at_home(
    declare, proxy, home, borrower, own_ttl
):
    declare(LETTERS | ({} if own_ttl else {"x-message-ttl": 1000}), LETTERS)
    worker = borrower.worker("jobs", stuck=True)
    home.wait_demand(borrower, "jobs")
    catch_up(home, borrower)
    proxy.hold_replies()
    home.publish("jobs", [b"lent"], properties=persistent(expiration="1000" if own_ttl else None))
    home.wait_ready_count("jobs", 0)
    borrower.publish("jobs", [b"own"])
    worker.wait_for(1)
    proxy.release_replies()
    assert stays_true(lambda: borrower.ready_count("dead") == 0, 1.3)
    worker.call(lambda channel: channel.basic_ack(1))
    assert deaths(home.collect("dead", 1)[0]) == [("jobs", "expired", 1)]
    assert (worker.bodies, borrower.drain("dead")) == ([b"own"], [])


def test_a_handed_loan_keeps_its_expiration_and_expires_at_home_once_requeued(declare, home, borrower):
    declare(LETTERS, LETTERS)
    worker = borrower.worker("jobs", stuck=True)
    home.wait_demand(borrower, "jobs")
    home.publish("jobs", [b"held", b"waiting"], properties=persistent(expiration="800"))
    assert bodies(home.collect("dead", 1)) == [b"waiting"]
    reject(worker, 1, requeue=True)
    assert bodies(home.collect("dead", 1)) == [b"held"]
    assert [delivery.properties.expiration for delivery in worker.received] == ["800"]


def test_a_link_keeps_an_expiring_queue_alive_only_while_it_wants_it(proxy, home, borrower):
    worker = borrower.worker(borrower.declare("jobs"))
    channel = home.channel()
    channel.exchange_declare("witness", auto_delete=True)  # Asking for the queue would be a use of it.
    channel.queue_bind(home.declare("jobs", {"x-expires": 1500}), "witness")
    home.wait_demand(borrower, "jobs")
    assert stays_true(lambda: home.has_exchange("witness"), 2)
    worker.close()
    wait_until(lambda: not home.has_exchange("witness"), "the queue to expire")
    assert not home.has_queue("jobs")


def test_a_link_is_no_consumer_to_an_if_unused_delete(declare, home, borrower):
    declare()
    borrower.worker("jobs")
    home.wait_demand(borrower, "jobs")
    home.channel().queue_delete("jobs", if_unused=True)
    assert not home.has_queue("jobs")


def test_loans_come_in_the_homes_order_of_priority(declare, home, borrower):
    declare({"x-max-priority": 9})
    for priority, body in enumerate(JOBS):
        home.publish("jobs", [body], properties=persistent(priority=priority))
    assert borrower.worker("jobs").wait_for(len(JOBS)) == JOBS[::-1]


# Delivery counts


def test_the_home_counts_deliveries_wherever_they_happen(declare, home, borrower):
    declare(LETTERS | {"x-queue-type": "quorum", "x-delivery-limit": 2}, LETTERS)
    home.publish("jobs", [b"poison"])
    local = home.worker("jobs", stuck=True)
    local.wait_for(1)
    local.crash()
    remote = borrower.worker("jobs", stuck=True)
    reject(remote, 1, requeue=True)
    reject(remote, 2, requeue=True)
    assert deaths(home.collect("dead", 1)[0]) == [("jobs", "delivery_limit", 1)]
    assert list(map(delivery_count, local.received + remote.received)) == [0, 1, 2]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_borrowers_end_flags_a_loan_but_does_not_count_against_it(declare, home, borrower, end):
    declare(LETTERS | {"x-delivery-limit": 0})
    home.publish("jobs", [b"hello"])
    borrower.worker("jobs", stuck=True).wait_for(1)
    getattr(borrower, end)()
    borrower.start()
    assert (flagged(home.collect("jobs", 1)), home.drain("dead")) == ([b"hello"], [])


# One holder at a time

# The arguments at the home, those at the borrower, and the options of the borrower's consumer.
SOLE = {
    "single active at home": (SINGLE_ACTIVE, None, {}),
    "single active at the borrower": (None, SINGLE_ACTIVE, {}),
    "exclusive at the borrower": (None, None, {"exclusive": True}),
}
either_end = pytest.mark.parametrize(("at_home", "at_borrower", "options"), SOLE.values(), ids=SOLE)


@either_end
def test_a_local_consumer_takes_over_once_the_loans_are_settled(
    declare, home, borrower, at_home, at_borrower, options
):
    declare(at_home, at_borrower)
    home.publish("jobs", JOBS)
    remote = borrower.worker("jobs", prefetch=2, stuck=True, **options)
    remote.wait_for(2)
    local = home.worker("jobs")
    remote.call(lambda channel: channel.basic_ack(1))
    assert stays_true(lambda: not local.received, 0.3)
    reject(remote, 2, requeue=True)
    assert (local.wait_for(5), remote.bodies) == (JOBS[1:], JOBS[:2])


def test_an_exclusive_consumer_at_home_waits_for_the_loans_too(declare, home, borrower):
    declare()
    home.publish("jobs", JOBS)
    remote = borrower.worker("jobs", stuck=True)
    remote.wait_for(1)
    local = home.worker("jobs", exclusive=True)
    assert stays_true(lambda: not local.received, 0.3)
    remote.crash()
    assert local.wait_for(len(JOBS)) == JOBS


@either_end
def test_two_borrowers_do_not_share_a_queue_with_one_holder(
    mesh, home, borrower, other_borrower, at_home, at_borrower, options
):
    for node in (borrower, other_borrower):
        node.add_upstream(home, queues=["jobs"])
    mesh.start()
    home.declare("jobs", at_home)
    holder = borrower.worker(borrower.declare("jobs", at_borrower), prefetch=3, stuck=True, **options)
    home.publish("jobs", JOBS[:1])
    holder.wait_for(1)
    heir = other_borrower.worker(other_borrower.declare("jobs"))
    home.wait_demand(other_borrower, "jobs")
    home.publish("jobs", JOBS[1:])
    assert (holder.wait_for(3), heir.bodies) == (JOBS[:3], [])
    holder.crash()
    assert heir.wait_for(len(JOBS)) == JOBS


@pytest.mark.parametrize("ends", [(SINGLE_ACTIVE, None), (None, SINGLE_ACTIVE)], ids=["home", "borrower"])
def test_one_of_the_borrowers_consumers_gets_the_loans_of_a_single_active_queue(
    declare, home, borrower, ends
):
    declare(*ends)
    active, waiting = (borrower.worker("jobs", prefetch=3, stuck=True) for _ in range(2))
    home.publish("jobs", JOBS)
    assert active.wait_for(3) == JOBS[:3]
    assert stays_true(lambda: not waiting.received, 0.3)
    active.crash()
    assert waiting.wait_for(3) == JOBS[:3]


# Channels


def test_a_transaction_settles_a_loan_at_its_commit_and_not_before(declare, home, borrower):
    declare()
    home.publish("jobs", [b"committed", b"rolled back", b"left open"])
    channel = borrower.channel()
    channel.tx_select()
    received = consume(channel, "jobs")
    wait_until(pump(channel, lambda: len(received) == 3), "the loans")
    channel.basic_ack(2)
    channel.tx_rollback()
    channel.basic_ack(1)
    channel.basic_publish("", "dead", b"result", PERSISTENT)
    channel.tx_commit()
    channel.basic_ack(3)
    round_trip(channel)
    catch_up(home, borrower)
    borrower.kill()
    assert left_at(home) == [b"rolled back", b"left open"]
    assert bodies(borrower.start().drain("dead")) == [b"result"]


def test_a_recovered_loan_goes_home_flagged(declare, home, borrower):
    declare()
    home.publish("jobs", [b"hello"])
    remote = borrower.worker("jobs", stuck=True)
    remote.wait_for(1)
    local = home.worker("jobs")
    remote.call(lambda channel: channel.basic_recover(requeue=True))
    local.wait_for(1)
    assert flagged(local.received) == [b"hello"]


def test_a_link_is_no_consumer_to_an_immediate_message(declare, home, borrower):
    declare()
    borrower.worker("jobs")
    home.wait_demand(borrower, "jobs")
    client = home.raw().open()
    client.publish("jobs", b"hello", immediate=True)
    assert client.receive_message(Basic.Return)[0].reply_code == 313


def test_a_disk_alarm_at_both_ends_stops_neither_loans_nor_their_acks(declare, home, borrower):
    declare()
    home.publish("jobs", JOBS)
    for node in (home, borrower):
        node.stop()
        node.config["limits"] = {"min_free_disk_bytes": 1 << 60}
        node.start()
    assert borrower.worker("jobs").finish(len(JOBS)) == JOBS
    home.wait_demand(borrower, "jobs", False)
    assert left_at(home) == []
