"""On a narrow link nothing waits long behind bulk. Two nodes are driven by hand, so this counts bytes."""

import gc

import pytest
from pika.spec import Basic, Queue

from meshbroker.config.topology import QueueSettings
from tests.federation.narrow import LARGE, MANY, MIB, NOISE, TEN_MBIT, bodies, linked, urgent_s
from tests.support.requests import consume, declare, delivered, publish, queue
from tests.support.rig import encode

BULK = {
    "a backlog": NOISE,
    "one large message": [LARGE],
    "middling ones": [LARGE[:200_000]] * 20,
}


def backlog(name, count):
    return [publish(name, NOISE[number % len(NOISE)]) for number in range(count)]


@pytest.mark.parametrize("urgent", ["a loan", "a copy"])
@pytest.mark.parametrize("bulk", BULK)
def test_an_urgent_message_passes_bulk_which_still_fills_the_link(bulk, urgent):
    with linked() as pair:
        publisher = pair.home.open(*(publish("bulk", body) for body in BULK[bulk]))
        pair.away.open(
            declare("inbox"), encode(1, Queue.Bind(queue="inbox", exchange="amq.fanout", nowait=True))
        )
        watcher = pair.away.open(consume("urgent" if urgent == "a loan" else "inbox", no_ack=True))
        pair.run_for(0.5)
        worker, began = pair.away.open(consume("bulk", no_ack=True)), pair.home.now
        for count in (1, 2, 3):
            pair.run_for(0.4)
            publisher.ask(publish("urgent", b"abc", "" if urgent == "a loan" else "amq.fanout"))
            assert pair.seconds_until(lambda count=count: len(delivered(watcher)) == count) < 0.7
        pair.seconds_until(lambda: queue(pair.home, "bulk").acked == len(BULK[bulk]))
        assert bodies(worker) == BULK[bulk]
        assert pair.home.now - began < sum(map(len, BULK[bulk])) / TEN_MBIT + 0.8


@pytest.mark.parametrize("bulk", BULK)
def test_acks_and_replies_pass_bulk_replies_but_an_ack_never_passes_its_own(bulk):
    with linked() as pair:
        requests = [publish("urgent", reply_to=name) for name in ("large", "small")]
        pair.home.open(declare("large"), declare("small"), *requests)
        worker = pair.away.open(consume("urgent"))
        pair.seconds_until(lambda: len(delivered(worker)) == 2)
        worker.ask(*(publish("large", body) for body in BULK[bulk]), encode(1, Basic.Ack(1)))
        pair.run_for(1)
        worker.ask(publish("small", b"abc"), encode(1, Basic.Ack(2)))
        assert pair.seconds_until(lambda: queue(pair.home, "urgent").acked) < 0.7
        assert queue(pair.home, "small").ready == 1
        pair.seconds_until(lambda: queue(pair.home, "urgent").acked == 2)
        assert bodies(pair.home.open(consume("large"))) == BULK[bulk]


def test_a_large_body_and_a_backlog_share_a_link():
    with linked() as pair:
        pair.home.open(*backlog("bulk", 200), publish("urgent", LARGE[:MIB]))
        pair.away.open(consume("bulk", no_ack=True))
        pair.run_for(1)
        watcher = pair.away.open(consume("urgent", no_ack=True))
        assert pair.seconds_until(lambda: queue(pair.away, "urgent").consumed) < 3 * MIB / TEN_MBIT
        assert bodies(watcher) == [LARGE[:MIB]]


def test_a_wide_and_far_link_is_filled():
    with linked(10 * TEN_MBIT, 0.28) as pair:
        pair.home.open(publish("bulk", LARGE) * 16)
        pair.away.open(consume("bulk", no_ack=True))
        pair.run_for(4)
        before = pair.down.carried_bytes
        pair.run_for(1)
        assert pair.down.carried_bytes - before > 9 * TEN_MBIT


def test_a_large_loan_that_is_no_longer_wanted_stops_crossing():
    with linked() as pair:
        pair.home.open(publish("bulk", LARGE))
        worker = pair.away.open(consume("bulk"))
        pair.run_for(0.5)
        pair.away.disconnect(worker)
        pair.run_for(4)
        assert pair.down.carried_bytes < MIB
        [(delivery, _, body)] = pair.home.open(consume("bulk")).answers()[1][2:]
        assert (delivery.redelivered, body) == (False, LARGE)


def test_loans_that_a_borrower_may_have_to_dead_letter_stay_within_its_budget():
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    queues = (QueueSettings("bulk", True, arguments=arguments), QueueSettings("dead"))
    sent = [LARGE[at : at + 100_000] for at in range(300)]
    with linked(100 * TEN_MBIT, memory_bytes=8 * MIB, away_queues=queues) as pair:
        pair.home.open(*(publish("bulk", body) for body in sent))
        at_rest = pair.away.held_bytes()
        worker = pair.away.open(encode(1, Basic.Qos(prefetch_count=300)), consume("bulk"))
        pair.seconds_until(lambda: queue(pair.away, "bulk").borrowed == 300)
        assert pair.away.held_bytes() - at_rest < 12 * MIB
        worker.ask(encode(1, Basic.Nack(150, multiple=True, requeue=False)))
        assert bodies(pair.away.open(consume("dead", no_ack=True))) == sent[:150]


def test_a_borrowed_queue_gets_turns_at_a_prefetch_that_it_shares_with_a_local_backlog():
    with linked() as pair:
        pair.home.open(publish("bulk") * 100)
        qos = encode(1, Basic.Qos(prefetch_count=1, global_qos=True))
        worker = pair.away.open(
            declare("local"), publish("local") * 100, qos, consume("local"), consume("bulk")
        )
        for tag in range(1, 41):
            pair.run_for(0.2)
            worker.ask(encode(1, Basic.Ack(tag)))
        assert delivered(worker).count("bulk") >= 10


def test_an_urgent_message_does_not_wait_for_a_round_of_many_backlogs():
    with linked() as pair:
        publisher = pair.home.open(*(each for name in MANY for each in backlog(name, 10)))
        pair.away.open(*(consume(name, no_ack=True) for name in ["urgent", *MANY]))
        pair.run_for(2)
        assert max(urgent_s(pair, publisher) for _ in range(4)) < 0.7


def test_a_small_reply_does_not_wait_for_a_round_of_many_large_ones():
    with linked() as pair:
        pair.home.open(declare("small"), publish("urgent", reply_to="small"))
        pair.home.open(
            *(declare(f"{name}.answers") + publish("urgent", reply_to=f"{name}.answers") for name in MANY)
        )
        worker = pair.away.open(consume("urgent"))
        pair.run_for(1)
        worker.ask(*(publish(f"{name}.answers", LARGE[:400_000]) for name in MANY))
        pair.run_for(2)
        worker.ask(publish("small", b"abc"))
        assert pair.seconds_until(lambda: queue(pair.home, "small").ready) < 0.7


def test_a_link_that_narrows_while_idle_is_not_flooded():
    with linked(100 * TEN_MBIT) as pair:
        pair.away.open(consume("bulk", no_ack=True), consume("urgent", no_ack=True))
        publisher = pair.home.open(publish("bulk", LARGE) * 4)
        pair.run_for(8)
        pair.down.bytes_per_s = TEN_MBIT
        publisher.ask(publish("bulk", LARGE))
        pair.run_for(0.5)
        assert urgent_s(pair, publisher) < 0.7


def test_a_link_whose_way_becomes_longer_is_filled_again():
    with linked() as pair:
        pair.home.open(publish("bulk", LARGE) * 8)
        pair.away.open(consume("bulk", no_ack=True))
        pair.run_for(2)
        pair.down.lengthen(0.3)
        pair.run_for(12)
        before = pair.down.carried_bytes
        pair.run_for(2)
        assert pair.down.carried_bytes - before > 1.6 * TEN_MBIT


def test_large_loans_reach_a_borrower_whose_disk_is_full():
    with linked(20 * TEN_MBIT, memory_bytes=4 * MIB) as pair:
        pair.home.open(*(publish(name, LARGE) for name in MANY[:4]))
        pair.away.store.full = True
        workers = [pair.away.open(consume(name, no_ack=True)) for name in MANY[:4]]
        pair.seconds_until(lambda: all(queue(pair.home, name).acked for name in MANY[:4]))
        assert [bodies(each) for each in workers] == [[LARGE]] * 4


def test_large_loans_wait_for_a_borrowers_slow_store_and_small_ones_do_not():
    with linked(20 * TEN_MBIT, memory_bytes=4 * MIB) as pair:
        pair.away.open(consume("urgent", no_ack=True))
        publisher = pair.home.open(*(publish(name, LARGE) for name in MANY[:6]))
        pair.away.store_stalled = True
        pair.away.open(*(consume(name, no_ack=True) for name in MANY[:6]))
        pair.run_for(3)
        assert pair.down.carried_bytes < 12 * MIB
        assert urgent_s(pair, publisher) < 0.7
        pair.away.store_stalled = False
        pair.seconds_until(lambda: all(queue(pair.home, name).acked for name in MANY[:6]))


def test_a_large_reply_and_its_ack_reach_a_home_whose_disk_is_full():
    with linked(20 * TEN_MBIT, home_bytes=4 * MIB) as pair:
        caller = pair.home.open(declare("answers"), consume("answers"), publish("urgent", reply_to="answers"))
        worker = pair.away.open(consume("urgent"))
        pair.run_for(1)
        pair.home.store.full = True
        worker.ask(publish("answers", LARGE), encode(1, Basic.Ack(1)))
        pair.seconds_until(lambda: queue(pair.home, "urgent").acked)
        assert bodies(caller) == [LARGE]


def test_bulk_fills_a_link_both_ways_at_once():
    with linked() as pair:
        pair.home.open(declare("answers"), publish("urgent", reply_to="answers"))
        pair.home.open(*backlog("bulk", 400))
        worker = pair.away.open(consume("urgent"))
        pair.away.open(consume("bulk", no_ack=True))
        pair.run_for(1)
        worker.ask(*backlog("answers", 400))
        pair.run_for(17)
        assert min(pair.up.carried_bytes, pair.down.carried_bytes) > 0.75 * 17 * TEN_MBIT


def test_a_large_body_that_a_get_borrowed_is_freed_without_the_collector():
    keeps_bodies = QueueSettings("bulk", True, arguments={"x-dead-letter-exchange": "amq.fanout"})
    with linked(away_queues=(keeps_bodies,)) as pair:
        pair.home.open(publish("bulk", LARGE[:300_000]))
        gc.disable()
        try:
            pair.away.open(encode(1, Basic.Get(queue="bulk", no_ack=True)))
            pair.seconds_until(lambda: queue(pair.home, "bulk").acked == 1)
            pair.run_for(1)
            assert pair.away.node.context.journal.resident_bytes == 0
        finally:
            gc.enable()
