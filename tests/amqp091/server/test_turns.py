"""Nobody waits long for another's work. These count work and bytes, on a node driven by hand."""

from collections import Counter
from itertools import pairwise

import pytest
from pika.spec import Basic, Channel, Queue, Tx

from meshbroker.broker.base.clock import STEPS_PER_TURN
from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.config.settings import LimitSettings, Settings
from tests.support.raw import FRAME_MAX
from tests.support.requests import bound_to_fanout, consume, declare, delivered, publish, queue
from tests.support.rig import Rig, encode, running_rig

QUEUES = ["a", "b", "c", "d"]


@pytest.mark.parametrize(("prefetch", "acked_together"), [(1, 1), (3, 1), (10, 1), (10, 5), (10, 10)])
def test_queues_share_a_channels_prefetch_evenly(prefetch, acked_together):
    with running_rig() as rig:
        rig.open(*(declare(name) + publish(name) * 1000 for name in QUEUES))
        qos = encode(1, Basic.Qos(prefetch_count=prefetch, global_qos=True))
        worker = rig.open(qos, *map(consume, QUEUES))
        for tag in range(acked_together, 801, acked_together):
            worker.ask(encode(1, Basic.Ack(tag, multiple=True)))
        shares = Counter(delivered(worker))
        assert shares.total() == 800 + prefetch
        assert all(abs(shares[name] - 200) <= 2 * prefetch for name in QUEUES), shares


@pytest.mark.parametrize("channel", [1, 2], ids=["same channel", "another channel"])
@pytest.mark.parametrize("order", [1, -1], ids=["bulk first", "urgent first"])
def test_an_urgent_message_does_not_wait_for_another_queues_backlog(channel, order):
    with running_rig() as rig:
        publisher = rig.open(declare("urgent"), declare("bulk"), publish("bulk", bytes(20_000)) * 1000)
        worker = rig.open()
        worker.stalled = True
        worker.ask(*[consume("bulk", no_ack=True), consume("urgent", channel, no_ack=True)][::order])
        publisher.ask(publish("urgent"))
        worker.read_once()
        worker.read_once()
        worker.read_once()
        assert "urgent" in delivered(worker, channel)
        assert len(delivered(worker)) < 300


def test_a_consumer_that_leaves_the_line_holds_nobody_up():
    with running_rig() as rig:
        rig.open(*(declare(name) + publish(name) * 20 for name in QUEUES))
        worker = rig.open(encode(1, Basic.Qos(prefetch_count=1, global_qos=True)), *map(consume, QUEUES))
        worker.ask(encode(1, Basic.Cancel("b")), encode(2, Queue.Delete(queue="c")))
        for tag in range(1, 41):
            worker.ask(encode(1, Basic.Ack(tag)))
        assert Counter(delivered(worker)) == {"a": 20, "d": 20}
        rig.check_connections_are_freed()


@pytest.mark.parametrize(("priorities", "shares"), [([0, 0, 0], [100, 100, 100]), ([0, 10, 0], [0, 300, 0])])
def test_consumers_of_one_queue_share_a_prefetch_by_priority_and_then_evenly(priorities, shares):
    with running_rig() as rig:
        worker = rig.open(
            declare("a"),
            encode(1, Basic.Qos(prefetch_count=1, global_qos=True)),
            *(
                encode(1, Basic.Consume(queue="a", consumer_tag=str(number), arguments={"x-priority": each}))
                for number, each in enumerate(priorities)
            ),
            publish("a") * 300,
        )
        for tag in range(1, 301):
            worker.ask(encode(1, Basic.Ack(tag)))
        assert [delivered(worker).count(tag) for tag in "012"] == shares


@pytest.mark.parametrize(
    "qos", [Basic.Qos(), Basic.Qos(0, 3, True), Basic.Qos(50_000, 3, True)], ids=["outbox", "count", "size"]
)
def test_consumers_of_one_queue_wait_in_peace_for_a_message_that_they_cannot_have_yet(qos):
    with running_rig(Settings(limits=LimitSettings(max_message_bytes=1 << 20, memory_bytes=4 << 20))) as rig:
        publisher = rig.open(declare("a"))
        for _ in range(40):
            publisher.ask(publish("a", bytes(20_000), delivery_mode=2) * 10)
        worker = rig.open(encode(1, qos))
        worker.stalled = True
        worker.ask(*(encode(1, Basic.Consume(queue="a", consumer_tag=tag)) for tag in "xyz"))
        for _ in range(400):
            worker.read_once()
            if not queue(rig, "a").backlog.count:
                break
            worker.ask(encode(1, Basic.Ack(0, multiple=True)))
        worker.read_once()
        worker.read_once()
        assert len(delivered(worker)) == 400
        assert rig.store.reads


def test_closing_a_channel_costs_the_same_for_each_consumer_however_many_it_has():
    comparisons = Counter()

    def compare(one, other):
        comparisons[type(one)] += 1
        return one is other

    with running_rig() as rig, pytest.MonkeyPatch.context() as patch:
        wire = rig.open(declare("a"), *(encode(1, Basic.Consume(queue="a")) for _ in range(2000)))
        patch.setattr(Consumer, "__eq__", compare, raising=False)
        wire.ask(encode(1, Channel.Close(200, "", 0, 0)))
        assert comparisons.total() < 10 * 2000
        wire.ask(encode(2, Queue.Declare(queue="a", passive=True)))
        assert wire.answers()[2][-1][0].consumer_count == 0


def test_one_read_that_fills_many_queues_takes_several_turns():
    names = [f"q{number}" for number in range(100)]
    with running_rig() as rig:
        wire = rig.open(*map(bound_to_fanout, names))
        placed = [0]
        rig.after_turn = lambda: placed.append(100 * queue(rig, "q0").published)
        wire.ask(publish("", exchange="amq.fanout") * 1000)
        assert placed[-1] == 100_000
        assert max(after - before for before, after in pairwise(placed)) <= STEPS_PER_TURN + 100


def test_the_rest_of_a_read_is_not_lost_with_its_connection():
    names = [f"q{number}" for number in range(100)]
    with running_rig() as rig:
        wire = rig.open(*map(bound_to_fanout, names))

        def send_and_go():
            wire.endpoint.receive(b"".join(publish("", exchange="amq.fanout") * 300))
            assert not wire.endpoint.reading
            wire.endpoint.lost("gone")

        rig.run(send_and_go)
        assert {queue(rig, name).published for name in names} == {300}


def test_the_rest_of_a_read_does_not_wait_for_a_long_job():
    with running_rig() as rig:
        doomed = declare("a", dead_letter_exchange="", dead_letter_routing_key="dead")
        wire = rig.open(declare("b"), declare("dead"), doomed, publish("a", expiration="1000") * 10_000)
        rig.now += 2
        placed = []
        rig.after_turn = lambda: placed.append((queue(rig, "b").published, queue(rig, "a").backlog.count))
        wire.ask(publish("a"), publish("b") * 100)
        assert next(left for count, left in placed if count == 100) > 5000


@pytest.mark.parametrize("gone", [False, True])
def test_a_fault_in_the_rest_of_a_read_ends_only_that_connection(gone, monkeypatch):
    rig = Rig(Settings())
    wire = rig.open(*(bound_to_fanout(f"q{number}") for number in range(100)))

    def send():
        wire.endpoint.receive(b"".join(publish("", exchange="amq.fanout") * 300))
        monkeypatch.setattr(wire.endpoint.handler, "on_frame", lambda *_: 1 / 0)
        if gone:
            wire.endpoint.lost("gone")

    rig.run(send)
    assert not rig.node.clients.all
    rig.check_another_client_is_served()


@pytest.mark.parametrize("width", [1, 20])
def test_a_length_limit_with_dead_letters_holds_under_a_flood(width):
    names = [f"q{number}" for number in range(width)]
    limited = {"max_length": 100, "dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    with running_rig() as rig:
        wire = rig.open(declare("dead"), *(bound_to_fanout(name, **limited) for name in names))
        lengths = []
        rig.after_turn = lambda: lengths.extend(queue(rig, name).backlog.count for name in names)
        wire.ask(publish("", exchange="amq.fanout") * (6000 // width))
        assert max(lengths) == 100
        assert queue(rig, "dead").backlog.count == 6000 - 100 * width


def test_large_messages_that_wait_to_expire_are_not_read_again_and_again():
    with running_rig(Settings(limits=LimitSettings(max_message_bytes=1 << 20, memory_bytes=4 << 20))) as rig:
        wire = rig.open(declare("a", max_priority=10, message_ttl=60_000))
        for priority in range(10):
            wire.ask(publish("a", bytes(1 << 20), priority=priority, delivery_mode=2))
        for _ in range(5):
            rig.wait(10)
        assert queue(rig, "a").backlog.count == 10
        assert rig.store.reads <= 10
        rig.wait(11)
        assert queue(rig, "a").backlog.count == 0


@pytest.mark.parametrize("header_bytes", [130_000, 130_850, 131_000])
def test_a_dead_letter_and_a_redelivery_still_fit_a_frame(header_bytes):
    with running_rig() as rig:
        wire = rig.open(
            declare("dead"),
            declare("a", queue_type="quorum", dead_letter_exchange="", dead_letter_routing_key="dead"),
            publish("a", b"body", headers={"large": "x" * header_bytes}),
            consume("a"),
            consume("dead", 2),
        )
        wire.ask(encode(1, Basic.Reject(1, requeue=True)))
        wire.ask(encode(1, Basic.Reject(2, requeue=False)))
        answers = wire.answers()
        for _, properties, body in [*answers[1][-2:], answers[2][-1]]:
            assert body == b"body"
            assert b"x" * header_bytes in properties
            assert len(properties) + 20 <= FRAME_MAX


def most_placed_in_a_turn(rig, names):
    """Returns a function that says."""
    totals = [0]
    rig.after_turn = lambda: totals.append(sum(queue(rig, name).published for name in names))
    return lambda: max(after - before for before, after in pairwise(totals))


def test_what_an_alarm_held_back_is_placed_in_steps():
    names = [f"q{number}" for number in range(100)]
    with running_rig() as rig:
        wire = rig.open(*map(bound_to_fanout, names))
        rig.run(rig.node.context.alarms.report_free_disk, 0)
        wire.ask(publish("", exchange="amq.fanout") * 500)
        most = most_placed_in_a_turn(rig, names)
        rig.run(rig.node.context.alarms.report_free_disk, 1 << 40)
        assert queue(rig, "q99").ready == 500
        assert most() < 1.1 * STEPS_PER_TURN


def test_a_large_transaction_is_placed_in_steps_and_within_the_budget():
    names = [f"q{number}" for number in range(100)]
    with running_rig(Settings(limits=LimitSettings(memory_bytes=16 << 20))) as rig:
        wire = rig.open(*map(bound_to_fanout, names), encode(1, Tx.Select()))
        wire.ask(*(publish("", b"%d" % number, "amq.fanout") for number in range(1000)))
        assert queue(rig, "q0").ready == 0
        most, resident = most_placed_in_a_turn(rig, names), []
        count = rig.after_turn
        rig.after_turn = lambda: (count(), resident.append(rig.node.context.journal.resident_bytes))
        wire.ask(encode(1, Tx.Commit()))
        assert isinstance(wire.answers()[1][-1][0], Tx.CommitOk)
        assert most() < 1.1 * STEPS_PER_TURN
        assert max(resident) < 12 << 20
        bodies = [body for *_, body in rig.open(consume("q99", no_ack=True)).answers()[1][2:]]
        assert bodies == [b"%d" % number for number in range(1000)]


@pytest.mark.parametrize("commits", range(6))
def test_a_crash_leaves_all_of_a_large_transaction_or_nothing(commits):
    names = [f"q{number}" for number in range(100)]
    with running_rig() as rig:
        wire = rig.open(declare("in"), publish("in", delivery_mode=2), *map(bound_to_fanout, names))
        wire.ask(encode(1, Tx.Select()), consume("in"))
        wire.ask(publish("", exchange="amq.fanout", delivery_mode=2) * 300, encode(1, Basic.Ack(1)))
        rig.store_stalled = True
        wire.ask(encode(1, Tx.Commit()))
        for _ in range(commits):
            if job := rig.node.take_job():
                rig.run(rig.node.finish_job, job.run(rig.store))
        rig.restart()
        counts = {queue(rig, name).ready for name in names}
        assert (queue(rig, "in").ready, counts) == ((0, {300}) if commits else (1, {0}))
        for name in ["in", *names]:
            rig.run(queue(rig, name).purge)
        assert not rig.store.states
        assert not any(b"transaction" in key for key in rig.store.definitions)


def test_a_large_purge_is_final_at_once_and_frees_the_store_in_steps():
    with running_rig() as rig:
        wire = rig.open(declare("deep"))
        body = bytes(300_000)
        for _ in range(600):
            rig.run(queue(rig, "deep").publish, Message(b"\0\0", b"\0\0", body, True))
        rig.store_stalled = True
        wire.ask(encode(1, Queue.Purge(queue="deep")))
        rig.run(rig.node.finish_job, rig.node.take_job().run(rig.store))
        assert isinstance(wire.answers()[1][-1][0], Queue.PurgeOk)
        assert len(rig.store.batches) > 300
        rig.restart()
        assert (queue(rig, "deep").ready, rig.store.batches) == (0, {})
