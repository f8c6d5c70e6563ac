"""One budget holds for all peers together, and a stalled one blocks nobody. These count bytes."""

from random import Random

import pytest
from pika.spec import Basic, BasicProperties, Channel, Exchange, Queue, Tx

from meshbroker.broker.storage.bodies import FIRST_PIECE, PIECE_BYTES
from meshbroker.config.settings import LimitSettings, Settings
from tests.support.requests import bound_to_fanout, consume, declare, delivered, publish, queue
from tests.support.rig import Rig, encode, running_rig

KIB, MIB = 1 << 10, 1 << 20
BUDGET_BYTES = 16 * MIB
SETTINGS = Settings(limits=LimitSettings(memory_bytes=BUDGET_BYTES))
LARGE = Random(0).randbytes(3 * MIB)


def bodies(wire):
    return [body for method, _, body in wire.answers()[1] if isinstance(method, Basic.Deliver | Basic.GetOk)]


def send_slowly(wire, frames):
    for at in range(0, len(frames), 50):
        wire.ask(frames[at : at + 50])


def within_budget(rig, at_rest):
    return rig.held_bytes() - at_rest < 1.5 * BUDGET_BYTES


def test_publishers_that_stall_half_way_hold_little_and_block_nobody():
    with running_rig(SETTINGS) as rig:
        healthy, at_rest = rig.open(declare("a")), rig.held_bytes()
        frames = publish("a", LARGE, delivery_mode=2)
        stalled = [rig.open() for _ in range(20)]
        for wire in stalled:
            send_slowly(wire, frames[:-1])
        assert within_budget(rig, at_rest)
        send_slowly(healthy, frames)
        stalled[0].ask(frames[-1:])
        assert bodies(rig.open(consume("a", no_ack=True))) == [LARGE, LARGE]
        rig.check_connections_are_freed()
        assert (rig.store.payload_bytes, rig.node.context.memory.held_bytes) == (0, 0)


def test_large_bodies_wait_for_a_slow_store_and_acks_pass_them():
    with running_rig(SETTINGS) as rig:
        rig.open(declare("a"), declare("in"), publish("in") * 20)
        at_rest, frames = rig.held_bytes(), publish("a", LARGE)
        left = {rig.open(encode(1, Basic.Get(queue="in"))): frames for _ in range(20)}
        rig.store_stalled = True
        while not rig.node.context.alarms.raised:
            for wire, rest in left.items():
                wire.ask(rest[:20])
                left[wire] = rest[20:]
        for wire, rest in left.items():
            while rest and wire.send(b"".join(rest[:20])):
                rest = left[wire] = rest[20:]
        assert within_budget(rig, at_rest)
        rig.store_stalled = False
        rig.run()
        for wire, rest in left.items():
            send_slowly(wire, rest)
        assert queue(rig, "a").ready == 20

        send_slowly(wire, frames[:-1])
        rig.run(rig.node.context.alarms.report_free_disk, 0)
        wire.ask(frames[-1:], encode(1, Basic.Ack(1)))
        assert (queue(rig, "a").ready, queue(rig, "in").unacked) == (20, 19)
        rig.run(rig.node.context.alarms.report_free_disk, 1 << 40)
        assert queue(rig, "a").ready == 21


@pytest.mark.parametrize(
    ("count", "body", "each"), [(30, LARGE, 1), (100, LARGE[: 64 * KIB], 20)], ids=["large", "many"]
)
def test_consumers_that_do_not_read_hold_little_and_block_nobody(count, body, each):
    with running_rig(SETTINGS) as rig:
        names = [f"q{number}" for number in range(count)]
        publisher = rig.open(declare("healthy"), *map(declare, names))
        stalled = [rig.open() for _ in names]
        at_rest, frames = rig.held_bytes(), {name: publish(name, body) * each for name in [*names, "healthy"]}
        for name, wire in zip(names, stalled, strict=True):
            send_slowly(publisher, frames[name])
            wire.stalled = True
            wire.ask(consume(name))
            wire.output += wire.endpoint.outbox.take()  # as a socket does that is not written
        assert within_budget(rig, at_rest)
        send_slowly(publisher, frames["healthy"])
        assert bodies(rig.open(consume("healthy"))) == [body] * each
        for wire in (stalled[0], stalled[-1]):
            wire.stalled = False
            rig.run(wire.endpoint.written)
            assert bodies(wire) == [body] * each


def test_channels_that_never_ack_share_the_budget_and_go_on_when_others_let_go():
    with running_rig(Settings(limits=LimitSettings(memory_bytes=4 * MIB))) as rig:
        rig.open(declare("a"), publish("a") * 10_000)
        wires = [rig.open(consume("a")) for _ in range(3)]
        assert [len(delivered(wire)) for wire in wires] == [4096, pytest.approx(1000, abs=200), 128]
        wires[0].ask(encode(1, Basic.Cancel("a")), encode(1, Basic.Ack(4096, multiple=True)))
        before = queue(rig, "a").ready
        rig.wait(1)
        assert queue(rig, "a").ready < before - 3000


def test_a_large_body_is_stored_once_and_goes_with_its_last_message():
    with running_rig(SETTINGS) as rig:
        names = [f"q{number}" for number in range(100)]
        send_slowly(rig.open(*map(bound_to_fanout, names)), publish("", LARGE, "amq.fanout", delivery_mode=2))
        assert len(LARGE) < rig.store.payload_bytes < 1.01 * len(LARGE)
        rig.restart()
        rig.open(*(encode(1, Queue.Purge(queue=name)) for name in names[1:]))
        rig.restart()
        assert bodies(rig.open(consume("q0", no_ack=True))) == [LARGE]
        assert (rig.store.states, rig.store.batches) == ({}, {})


@pytest.mark.parametrize(
    "size", [PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 2 * PIECE_BYTES, 2 * PIECE_BYTES + 1]
)
def test_bodies_around_the_size_of_a_piece_are_returned_dead_lettered_and_read_back_whole(size):
    body = LARGE[:size]
    with running_rig(SETTINGS) as rig:
        wire = rig.open(
            declare("dead"), declare("a", dead_letter_exchange="", dead_letter_routing_key="dead")
        )
        wire.ask(encode(2, Basic.Publish(routing_key="nowhere", mandatory=True), BasicProperties(), body))
        wire.ask(publish("a", body, delivery_mode=2), encode(1, Basic.Get(queue="a")))
        wire.ask(encode(1, Basic.Reject(1, requeue=False)))
        assert bodies(wire) == [body] == [wire.answers()[2][-1][2]]
        rig.restart()
        assert bodies(rig.open(consume("dead"))) == [body]


def test_a_large_auto_ack_delivery_that_is_cut_short_is_not_lost():
    with running_rig(SETTINGS) as rig:
        send_slowly(rig.open(declare("a")), publish("a", LARGE))
        wire = rig.open()
        wire.stalled = True
        wire.ask(consume("a", no_ack=True))
        wire.read_once()
        rig.disconnect(wire)
        assert bodies(rig.open(consume("a", no_ack=True))) == [LARGE]


def test_a_body_with_a_damaged_piece_costs_one_connection_and_only_its_own_message(caplog):
    rig = Rig(SETTINGS)
    send_slowly(
        rig.open(declare("a")), publish("a", LARGE, delivery_mode=2) + publish("a", b"next", delivery_mode=2)
    )
    rig.store.batches[sorted(page for page in rig.store.batches if page >= FIRST_PIECE)[12]].clear()
    rig.restart()
    assert rig.open(consume("a")).endpoint.finished
    assert bodies(rig.open(consume("a"))) == [b"next"]
    assert f"lost a message of {len(LARGE)} bytes" in caplog.text


def test_large_bodies_are_delivered_from_a_full_disk_within_the_budget():
    rig = Rig(SETTINGS)
    wire = rig.open(declare("a"))
    at_rest = rig.held_bytes()
    for _ in range(12):
        send_slowly(wire, publish("a", LARGE, delivery_mode=2))
    rig.store.full = True
    wire.ask(publish("a", b"refused", delivery_mode=2))
    assert bodies(rig.open(consume("a")))[:12] == [LARGE] * 12
    assert within_budget(rig, at_rest)


def test_messages_that_trickle_into_many_queues_cost_a_few_bytes_each():
    with running_rig(Settings(limits=LimitSettings(memory_bytes=4 * MIB))) as rig:
        names = [f"q{number}" for number in range(1500)]
        wire = rig.open(*map(declare, names))
        sizes = []
        for number in range(24):
            wire.ask(*(publish(name, b"%d" % number, delivery_mode=1 + number % 2) for name in names))
            sizes.append(rig.held_bytes() if number in (7, 23) else 0)
        assert (sizes[23] - sizes[7]) / (16 * len(names)) < 10
        assert bodies(rig.open(consume("q7"))) == [b"%d" % number for number in range(24)]
        rig.restart()
        assert bodies(rig.open(consume("q8"))) == [b"%d" % number for number in range(1, 24, 2)]


def test_many_backlogged_queues_that_are_read_in_turns_do_not_read_a_page_for_each_message():
    with running_rig(Settings(limits=LimitSettings(memory_bytes=4 * MIB))) as rig:
        names = [f"q{number}" for number in range(10)]  # their first pages are 2.5 times the cache
        wire = rig.open(*map(declare, names))
        for name in names:
            wire.ask(publish(name, bytes(200), delivery_mode=2) * 1000)
        wire.ask(encode(1, Basic.Qos(prefetch_count=1)), *map(consume, names))
        for number in range(1, 301):
            wire.ask(encode(1, Basic.Ack(10 * number, multiple=True)))
        assert len(delivered(wire)) == 3010
        assert rig.store.read_bytes / 3010 < 4 * KIB


@pytest.mark.parametrize(
    "limit", [{"max_length": 50}, {"message_ttl": 1000}, {}], ids=["length", "ttl", "none"]
)
def test_what_no_local_holds_back_is_paged_and_meets_the_queues_limits(limit):
    with running_rig(SETTINGS) as rig:
        wire = rig.open(declare("a", **limit), consume("a", no_local=True))
        at_rest = rig.held_bytes()
        for _ in range(40):
            wire.ask(publish("a", bytes(100_000)) * 10)
        assert within_budget(rig, at_rest)
        rig.wait(2)
        assert queue(rig, "a").ready == {"max_length": 50, "message_ttl": 0}.get(next(iter(limit), ""), 400)


def test_a_request_whose_reply_address_would_not_fit_a_frame_is_refused():
    with running_rig() as rig:
        wire = rig.open(declare("a"), consume("amq.rabbitmq.reply-to", no_ack=True))
        wire.ask(publish("a", reply_to="amq.rabbitmq.reply-to", headers={"h": "x" * 131_010}))
        assert isinstance(wire.answers()[1][-1][0], Channel.Close)
        assert "would not fit" in wire.answers()[1][-1][0].reply_text


def test_workers_get_their_prefetch_however_tight_memory_is():
    with running_rig(Settings(limits=LimitSettings(memory_bytes=4 * MIB))) as rig:
        rig.open(declare("a"), publish("a") * 10_000)
        wires = [rig.open(encode(1, Basic.Qos(prefetch_count=1000)), consume("a")) for _ in range(8)]
        assert rig.node.context.memory.tight
        assert [len(delivered(wire)) for wire in wires] == [1000] * 8


@pytest.mark.parametrize("in_transaction", [False, True])
def test_returns_that_nobody_reads_count_against_the_budget(in_transaction):
    with running_rig(SETTINGS) as rig:
        wires = [rig.open(encode(1, Tx.Select()) if in_transaction else []) for _ in range(10)]
        at_rest = rig.held_bytes()
        frames = encode(
            1, Basic.Publish(routing_key="nowhere", mandatory=True), BasicProperties(), LARGE[:100_000]
        )
        for wire in wires:
            wire.stalled = True
            for _ in range(50):
                wire.send(b"".join(frames))
            wire.send(b"".join(encode(1, Tx.Commit()) if in_transaction else []))
        assert within_budget(rig, at_rest)
        wire.stalled = False
        rig.run(wire.endpoint.ask_attention)
        assert {body for method, _, body in wire.answers()[1] if isinstance(method, Basic.Return)} == {
            LARGE[:100_000]
        }


def test_a_transaction_of_a_few_middling_messages_for_many_queues_is_no_huge_commit():
    with running_rig() as rig:
        wire = rig.open(*(bound_to_fanout(f"q{number}") for number in range(100)), encode(1, Tx.Select()))
        wire.ask(publish("", LARGE[:100_000], "amq.fanout", delivery_mode=2) * 20)
        rig.store_stalled = True
        wire.ask(encode(1, Tx.Commit()))
        assert rig.node.context.journal.resident_bytes < 64 * MIB


def test_a_plugin_sees_the_whole_of_a_body_that_has_left_memory():
    seen = []

    class Looking:
        def __init__(self, arguments):
            self.bindings = []
            self.add, self.remove = self.bindings.append, self.bindings.remove

        def route(self, key, message):
            seen.append(message.body)
            return self.bindings

    rig = Rig(Settings(limits=LimitSettings(memory_bytes=4 * MIB)), lambda kind: Looking)
    wire = rig.open(encode(1, Exchange.Declare(exchange="e", type="x-looking")), declare("a"))
    wire.ask(encode(1, Queue.Bind(queue="a", exchange="e")))
    send_slowly(wire, publish("", LARGE, "e"))
    assert rig.store.reads
    assert seen == [LARGE] == bodies(rig.open(consume("a")))


@pytest.mark.parametrize("slow", ["store", "consumer"])
def test_an_ack_timeout_does_not_run_while_a_body_waits_for_the_store(slow):
    with running_rig(SETTINGS) as rig:
        send_slowly(rig.open(declare("a", consumer_timeout=1000)), publish("a", LARGE, delivery_mode=2))
        rig.restart()
        wire = rig.open()
        wire.stalled = True
        wire.ask(consume("a"))
        rig.store_stalled, wire.stalled = slow == "store", slow == "consumer"
        rig.run(wire.endpoint.ask_attention)
        rig.wait(5)
        assert queue(rig, "a").unacked == (slow == "store")
        rig.store_stalled = False
        rig.run()
        rig.wait(0.9)
        assert queue(rig, "a").unacked == (slow == "store")
        rig.wait(0.5)
        assert queue(rig, "a").unacked == 0
