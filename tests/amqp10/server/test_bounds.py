"""A stalled or greedy AMQP 1.0 client counts against the memory budget, and holds nobody up."""

from itertools import count, pairwise

import pytest

from meshbroker.amqp10.server.receiving import CREDIT
from meshbroker.broker.base.clock import STEPS_PER_TURN
from meshbroker.config.settings import LimitSettings, Settings
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from tests.amqp10.server.peer import check_nothing_is_held, opened
from tests.support import raw10
from tests.support.raw10 import WIDE, data, flow, frame, receiver, sender, transfers
from tests.support.requests import declare, publish, queue
from tests.support.rig import running_rig

MIB = 1 << 20
BUDGET_BYTES = 4 * MIB
LIMITS = LimitSettings(memory_bytes=BUDGET_BYTES, max_message_bytes=2 * MIB)
NULLS = typed.compound(0xE0, 30, typed.NULL)  # in four bytes
TOO_MUCH = "amqp:resource-limit-exceeded"


@pytest.fixture
def rig():
    with running_rig(Settings(limits=LIMITS)) as rig:
        rig.open(declare("a"))
        rig.at_rest_bytes = rig.held_bytes()
        yield rig
        rig.store_stalled = False
        rig.run()
        check_nothing_is_held(rig)
        rig.check_another_client_is_served()


def check_within_budget(rig):
    assert rig.held_bytes() - rig.at_rest_bytes < 1.5 * BUDGET_BYTES


def until_refused(peer, make):
    """Sends what `make` gives for each number, until it has an error or is not read."""
    for number in range(5000):
        if not peer.wire.send(make(number)) or any(getattr(each, "error", None) for each in peer.look()):
            return
    raise AssertionError("it is never refused")


@pytest.mark.parametrize(
    "make",
    [
        lambda number: raw10.begin(number + 1),
        lambda number: sender(number, "a"),
        lambda number: receiver(number, "a"),
        lambda number: sender(number, "/queues/none"),
        lambda number: receiver(number, source=raw10.described(d.SOURCE, dynamic=True)),
        lambda number: sender(number, "a", name="n" * 50_000),
        lambda number: sender(number, "a", desired=typed.symbols([f"{n:x}" for n in range(5000)])),
    ],
    ids=["sessions", "senders", "receivers", "refused links", "dynamic nodes", "long names", "capabilities"],
)
def test_sessions_and_links_are_refused_before_they_outgrow_the_budget(rig, make):
    peer = opened(rig)
    for number in count():
        peer.ask(make(number))
        if getattr(peer.frames[-1], "error", None) and peer.frames[-1].error.value[0] == TOO_MUCH:
            break
    rig.disconnect(peer.wire)
    opened(rig, *map(make, range(number)))
    check_within_budget(rig)
    assert rig.held_bytes() - rig.at_rest_bytes < 2 * rig.node.context.memory.held_bytes


def test_open_transactions_are_bounded(rig):
    peer = opened(rig, sender(0, target=raw10.COORDINATOR))
    peer.ask(*[transfers(0, number, raw10.DECLARE)[0] for number in range(CREDIT)])
    assert peer.outcomes()[CREDIT - 1].value[0].value[0] == TOO_MUCH
    check_within_budget(rig)


def test_a_message_past_the_limit_ends_its_link_as_it_comes(rig):
    peer = opened(rig, sender(0, "a"))
    assert peer.frames[-2].most_bytes == LIMITS.max_message_bytes
    for each in transfers(0, 0, data(bytes(3 * MIB)))[:-1]:
        peer.ask(each)
    assert (peer.errors(), rig.store.payload_bytes) == ([(d.DETACH, "amqp:link:message-size-exceeded")], 0)


def test_publishers_that_stall_half_way_hold_little_and_block_nobody(rig):
    frames = transfers(0, 0, data(bytes(MIB)))
    for _ in range(10):
        peer = opened(rig, sender(0, "a"))
        for each in frames[:-1]:
            peer.ask(each)
    check_within_budget(rig)
    peer.ask(frames[-1])
    assert queue(rig, "a").ready == 1


@pytest.mark.parametrize(
    "start",
    [
        data(bytes(MIB))[:60_000],
        raw10.annotations({"note": bytes(100_000)})[:-1],
        data(b"") * 2000,
        data(b"a") * 2000,
        raw10.annotations({f"x-{number:x}": None for number in range(2000)}),
    ],
    ids=["content", "a section", "empty sections", "small sections", "annotations"],
)
def test_unfinished_messages_on_many_links_count_for_what_they_take(rig, start):
    peer = opened(rig, *[sender(handle, "a") for handle in range(12)])
    for handle in range(12):
        peer.wire.send(frame(d.TRANSFER, start, handle=handle, id=handle, more=True))
    assert rig.held_bytes() - rig.at_rest_bytes < 2 * rig.node.context.memory.held_bytes


@pytest.mark.parametrize(
    "payload",
    [
        raw10.annotations({"x-note": bytes(60_000)}) + data(b"x"),
        raw10.described(d.PROPERTIES, subject="s") + data(bytes(60_000)),
        raw10.described(d.PROPERTIES, subject="s" * 60_000) + data(b"x"),
        data(b"x") + raw10.annotations({"x-note": bytes(60_000)}, d.FOOTER),
    ],
    ids=["annotations", "body", "properties", "footer"],
)
def test_an_idle_link_keeps_nothing_of_its_last_message(rig, payload):
    peer = opened(rig)
    for number in range(20):
        peer.ask(sender(2 * number, "a"), receiver(2 * number + 1, "a", settle_mode=raw10.SETTLED))
        peer.ask(*transfers(2 * number, number, payload), flow(handle=2 * number + 1, credit=1))
    assert len(peer.deliveries) == 20
    assert rig.held_bytes() - rig.at_rest_bytes < 10 * 60_000


def test_a_connection_keeps_little_of_its_clients_properties(rig):
    opened(rig, properties=typed.symbol_map({f"{number:x}": NULLS for number in range(9000)}))
    assert rig.held_bytes() - rig.at_rest_bytes < 100_000


def test_frames_that_wait_for_the_store_stop_the_reading(rig):
    peer = opened(rig)
    rig.store_stalled = True
    peer.ask(sender(0, "new"))
    until_refused(peer, lambda number: transfers(0, number, data(bytes(50_000)))[0])
    assert not peer.wire.endpoint.reading
    check_within_budget(rig)


def test_a_client_that_asks_and_never_reads_is_no_longer_read(rig):
    peer = opened(rig)
    peer.wire.stalled = True
    until_refused(peer, lambda _: flow(echo=True) * 500)
    assert not peer.wire.endpoint.reading
    check_within_budget(rig)


@pytest.mark.parametrize("mode", [raw10.SETTLED, raw10.UNSETTLED])
@pytest.mark.parametrize("window", [1, WIDE])
def test_a_consumer_that_does_not_read_takes_little_whatever_its_credit(rig, mode, window):
    publisher = rig.open()
    for _ in range(100):
        publisher.ask(publish("a", bytes(50_000)))
    peer = opened(rig, receiver(0, "a", settle_mode=mode), frame_max=4096)
    peer.wire.stalled = True
    peer.ask(flow(handle=0, credit=WIDE, incoming_window=window))
    assert queue(rig, "a").ready > 70
    check_within_budget(rig)


def test_an_alarm_withholds_credit_and_a_sender_that_ignores_that_loses_its_link(rig):
    rig.run(rig.node.context.alarms.report_free_disk, 0)
    peer = opened(rig, sender(0, "a"), sender(1, "a"), *transfers(0, 0, data(b"x")))
    assert peer.errors() == [(d.DETACH, "amqp:link:transfer-limit-exceeded")]
    rig.run(rig.node.context.alarms.report_free_disk, 1 << 40)
    assert [(each.handle, each.credit) for each in peer.look()] == [(1, CREDIT)]


def most_in_a_turn(rig, measure, action):
    seen = [measure()]
    rig.after_turn = lambda: seen.append(measure())
    action()
    rig.after_turn = lambda: None
    return max(abs(after - before) for before, after in pairwise(seen))


def test_one_read_of_many_messages_takes_many_turns():
    with running_rig() as rig:
        peer, total = opened(rig, sender(0, "a")), 4 * STEPS_PER_TURN
        frames = [transfers(0, number, data(b""), settled=True)[0] for number in range(total)]
        assert most_in_a_turn(rig, lambda: queue(rig, "a").ready, lambda: peer.ask(*frames)) <= total // 3
        assert queue(rig, "a").ready == total


@pytest.mark.parametrize("distribution", ["move", "copy"])
def test_endless_credit_takes_many_turns(distribution):
    with running_rig() as rig:
        total = 4 * STEPS_PER_TURN
        rig.open(declare("a"), publish("a") * total)
        source = raw10.described(d.SOURCE, address="a", distribution=typed.symbol(distribution))
        wire = opened(rig, receiver(0, source=source, settle_mode=raw10.SETTLED)).wire

        def sent():
            return wire.output.count(b"x-exchange")

        assert most_in_a_turn(rig, sent, lambda: wire.send(flow(handle=0, credit=WIDE))) <= total // 3
        assert sent() == total


@pytest.mark.parametrize(
    "payload",
    [
        typed.descriptor(d.APPLICATION_PROPERTIES)
        + typed.symbol_map({"a": typed.list_of([typed.NULL] * 20_000)}),
        typed.descriptor(d.MESSAGE_ANNOTATIONS) + typed.symbol_map({f"x-{n}": NULLS for n in range(1000)}),
        data(b"") * 10_000,
    ],
    ids=["a list", "many arrays", "many sections"],
)
def test_messages_that_are_costly_to_read_take_turns(rig, payload):
    peer = opened(rig, sender(0, "/exchanges/amq.fanout"))
    frames = [transfers(0, number, payload + data(b"x" * number))[0] for number in range(12)]
    assert most_in_a_turn(rig, lambda: peer.wire.endpoint.frames, lambda: peer.ask(*frames)) <= 6
