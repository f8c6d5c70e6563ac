"""What the standard allows or forbids, and no real client can be made to do."""

import pytest

from meshbroker.amqp10.server.opening import CHANNEL_MAX
from meshbroker.amqp10.server.receiving import CREDIT
from meshbroker.amqp10.server.session import HANDLE_MAX
from meshbroker.amqp10.windows import WINDOW
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from tests.amqp10.server.peer import Peer, check_nothing_is_held, opened
from tests.support import raw10
from tests.support.raw10 import data, disposition, flow, frame, receiver, sender, transfers
from tests.support.requests import declare, publish, queue
from tests.support.rig import running_rig

LONG = bytes(range(256)) * 8
LAST = 2**32 - 1


@pytest.fixture
def rig():
    with running_rig() as rig:
        rig.open(declare("a"), declare("b"))
        yield rig
        check_nothing_is_held(rig)


def kinds(frames):
    return [each.kind for each in frames]


def taken(rig, name):
    return opened(rig, receiver(0, name), flow(handle=0, credit=99)).bodies()


def accepted(peer):
    return [number for number, state in peer.outcomes().items() if state.descriptor == d.ACCEPTED]


# Logins


@pytest.mark.parametrize("piece_bytes", [1, 9, 10_000])
def test_a_client_need_not_wait_for_any_answer(rig, piece_bytes):
    said = [*raw10.login(), raw10.begin(), sender(0, "a"), *transfers(0, 0, data(b"x")), frame(d.CLOSE)]
    peer, said = Peer(rig), b"".join(said)
    for at in range(0, len(said), piece_bytes):
        peer.ask(said[at : at + piece_bytes])
    assert (accepted(peer), peer.errors(), peer.frames[-1].kind) == ([0], [], d.CLOSE)
    assert taken(rig, "a") == [b"x"]


def test_nothing_that_follows_a_wrong_password_is_acted_on(rig):
    peer = Peer(rig)
    peer.ask(*raw10.login("wrong"), raw10.begin(), sender(0, "a"), *transfers(0, 0, data(b"x")))
    rig.wait(5)
    peer.look()
    assert (kinds(peer.frames), peer.frames[-1].code) == ([d.SASL_MECHANISMS, d.SASL_OUTCOME], 1)
    assert peer.wire.endpoint.finished and not queue(rig, "a").ready


def test_descriptors_may_be_names(rig):
    names = {d.OPEN: "open:list", d.BEGIN: "begin:list", d.ATTACH: "attach:list", d.FLOW: "flow:list"}
    names |= {d.TRANSFER: "transfer:list", d.DISPOSITION: "disposition:list", d.SASL_INIT: "sasl-init:list"}

    def named(name):
        return b"\0" + typed.symbol(f"amqp:{name}")

    def by_name(whole):
        if whole.startswith(b"AMQP"):
            return whole
        return raw10.framed(named(names[whole[10]]) + whole[11:], 0, whole[5])

    terminus = typed.list_of([typed.string("a")])
    bare = named("properties:list") + terminus + named("data:binary") + typed.binary(b"x")
    said = [*raw10.login(), raw10.begin(), sender(0, target=named("target:list") + terminus)]
    said += [*transfers(0, 0, bare), receiver(1, source=named("source:list") + terminus)]
    peer = Peer(rig)
    peer.ask(*map(by_name, [*said, flow(handle=1, credit=1)]))
    assert peer.deliveries[0].payload.endswith(bare)
    peer.ask(by_name(disposition(0, state=named("accepted:list") + b"\x45")))
    assert (queue(rig, "a").ready, queue(rig, "a").unacked, peer.errors()) == (0, 0, [])


def test_a_frames_extended_header_is_passed_over(rig):
    body = flow(echo=True)[8:]
    assert kinds(opened(rig).ask((12 + len(body)).to_bytes(4) + b"\3\0\0\0more" + body)) == [d.FLOW]


# Windows


def test_a_window_that_closes_within_a_message_stops_it_there(rig):
    rig.open(publish("a", LONG), publish("a", b"next"))
    peer = opened(
        rig, receiver(0, "a"), flow(handle=0, credit=2, drain=True, incoming_window=2), frame_max=512
    )
    for count in range(2, 6):
        assert (peer.transfers[0], peer.frames[-1].kind) == (count, d.TRANSFER)
        peer.ask(flow(next_incoming_id=count, incoming_window=1))
    assert peer.bodies() == [LONG, b"next"]
    assert (peer.frames[-1].delivery_count, peer.frames[-1].credit) == (2, 0)


def test_transfers_that_are_on_their_way_count_against_a_new_window_and_new_credit(rig):
    rig.open(publish("a") * 9)
    peer = opened(rig, receiver(0, "a"), flow(handle=0, credit=3))
    peer.ask(flow(handle=0, delivery_count=1, credit=3))
    assert len(peer.deliveries) == 4
    peer.ask(flow(handle=0, delivery_count=4, credit=9, next_incoming_id=2, incoming_window=3))
    assert len(peer.deliveries) == 5


def test_a_closed_window_holds_up_only_its_session(rig):
    rig.open(publish("a", LONG), publish("b", b"b"))
    peer = opened(rig, receiver(0, "a"), flow(handle=0, credit=1, incoming_window=1), frame_max=512)
    peer.ask(raw10.begin(1), receiver(0, "b", 1), flow(1, handle=0, credit=1))
    assert peer.bodies() == [b"b"]


@pytest.mark.parametrize("mode", [raw10.SETTLED, raw10.UNSETTLED])
def test_a_message_whose_link_goes_half_way_is_kept_and_the_session_goes_on(rig, mode):
    rig.open(publish("a", LONG), publish("b", b"b"))
    source = raw10.described(d.SOURCE, address="a", default_outcome=raw10.ACCEPTED)
    peer = opened(rig, receiver(0, source=source, settle_mode=mode), receiver(1, "b"), frame_max=512)
    peer.ask(flow(handle=0, credit=1, incoming_window=2))
    peer.ask(frame(d.DETACH, handle=0), flow(handle=1, credit=1))
    assert (peer.bodies(), taken(rig, "a")) == ([b"b"], [LONG])


def test_the_nodes_window_and_credit_are_renewed_unasked(rig):
    peer = opened(rig, sender(0, "/exchanges/amq.fanout"))
    peer.ask(*[transfers(0, number, data(b""), settled=True)[0] for number in range(CREDIT)])
    assert peer.frames[-1].delivery_count + peer.frames[-1].credit > CREDIT
    peer.ask(frame(d.TRANSFER, handle=0, id=CREDIT, more=True) * (WINDOW // 2))
    assert peer.frames[-1].next_incoming_id + peer.frames[-1].incoming_window > WINDOW + CREDIT


# Serial numbers


def test_a_senders_ids_and_counts_wrap(rig):
    peer = opened(rig, sender(0, "a", delivery_count=LAST - 1), first_id=LAST - 1)
    ids = [LAST - 1, LAST, 0, 1]
    peer.ask(*[transfers(0, number, data(b"x"))[0] for number in ids])
    assert accepted(peer) == ids
    [echo] = peer.ask(flow(handle=0, echo=True))
    assert (echo.next_incoming_id, echo.delivery_count, echo.credit) == (2, 2, CREDIT - 4)


def test_a_receivers_count_wraps(rig):
    peer, count = opened(rig, receiver(0, "a")), 0
    for credit in (2**31 - 1, 2**31 - 1):
        count = peer.ask(flow(handle=0, delivery_count=count, credit=credit, drain=True))[-1].delivery_count
    rig.open(publish("a") * 9)
    peer.ask(flow(handle=0, delivery_count=count, credit=3))
    [echo] = peer.ask(flow(handle=0, delivery_count=count, credit=3, echo=True))
    assert (count, len(peer.deliveries), echo.delivery_count, echo.credit) == (LAST - 1, 3, 1, 0)


@pytest.mark.parametrize(
    ("first", "last", "left"), [(LAST, 1, 3), (LAST - 10**9, 2, 2), (3, 10**9, 3), (3, 1, 5)]
)
def test_a_range_of_ids_may_wrap_or_be_far_too_wide(rig, first, last, left):
    rig.open(publish("a") * 5)
    opened(rig, receiver(0, "a"), flow(handle=0, credit=5)).ask(disposition(first, last))
    assert queue(rig, "a").unacked == left


# Transfers


def test_links_may_interleave_and_continuations_need_no_id(rig):
    one, other = transfers(0, 0, data(LONG), most_bytes=99), transfers(1, 1, data(LONG[::-1]), most_bytes=99)
    peer = opened(
        rig, sender(0, "a"), sender(1, "b"), *[each for pair in zip(one, other, strict=True) for each in pair]
    )
    assert (accepted(peer), taken(rig, "a"), taken(rig, "b")) == ([0, 1], [LONG], [LONG[::-1]])


@pytest.mark.parametrize("size", [1000, 500_000])
def test_an_aborted_delivery_leaves_nothing_and_its_link_goes_on(rig, size):
    begun = transfers(0, 0, data(bytes(size)), most_bytes=size // 5)[:-1]
    peer = opened(rig, sender(0, "a"), *begun, frame(d.TRANSFER, b"junk", handle=0, aborted=True, more=True))
    assert rig.store.payload_bytes == 0
    peer.ask(*transfers(0, 1, data(b"x")))
    assert (list(peer.outcomes()), taken(rig, "a")) == ([1], [b"x"])


def test_a_malformed_message_costs_only_itself(rig):
    peer = opened(
        rig, sender(0, "a"), *transfers(0, 0, b"junk" * 9, most_bytes=5), *transfers(0, 1, data(b"x"))
    )
    assert peer.outcomes()[0].value[0].value[0] == "amqp:decode-error"
    assert (accepted(peer), peer.errors()) == ([1], [])


@pytest.mark.parametrize("count", [1, 12], ids=["small", "large"])
def test_a_message_that_a_transaction_schedules_comes_once_and_not_before_its_time(rig, count):
    peer = opened(rig, sender(0, "a"), sender(1, target=raw10.COORDINATOR), *transfers(1, 0, raw10.DECLARE))
    [transaction] = peer.outcomes()[0].value
    payload = raw10.annotations({"x-opt-delivery-delay": 1000}) + data(bytes(800_000))
    for number in range(1, count + 1):
        peer.ask(*transfers(0, number, payload, state=raw10.transactional(transaction)))
    peer.ask(*transfers(1, count + 1, raw10.discharge(transaction)))
    assert (accepted(peer), queue(rig, "a").ready) == ([count + 1], 0)
    rig.wait(2)
    assert queue(rig, "a").ready == count


# What an error costs

ERRORS = {
    "a missing queue": ([receiver(1, "/queues/none")], d.DETACH, "not-found"),
    "a transfer from a receiver": (
        [receiver(1, "b"), *transfers(1, 0, data(b""))],
        d.DETACH,
        "illegal-state",
    ),
    "a first transfer with no id": ([sender(1, "b"), frame(d.TRANSFER, handle=1)], d.DETACH, "invalid-field"),
    "a delivery within another": (
        [sender(1, "b"), frame(d.TRANSFER, handle=1, id=0, more=True), frame(d.TRANSFER, handle=1, id=1)],
        d.DETACH,
        "not-allowed",
    ),
    "a handle in use": ([sender(0, "b")], d.END, "session:handle-in-use"),
    "an unknown handle": ([flow(handle=7)], d.END, "session:unattached-handle"),
    "a handle past the limit": ([sender(HANDLE_MAX + 1, "b")], d.END, "resource-limit-exceeded"),
    "a field of the wrong type": ([flow(handle="zero")], d.END, "decode-error"),
    "an answer that fits no frame": ([sender(1, "b", name="n" * 600)], d.END, "frame-size-too-small"),
    "a second open": ([frame(d.OPEN, container="c")], d.CLOSE, "illegal-state"),
    "a second begin": ([raw10.begin()], d.CLOSE, "illegal-state"),
    "a channel with no session": ([flow(5)], d.CLOSE, "illegal-state"),
    "a channel past the limit": ([raw10.begin(CHANNEL_MAX + 1)], d.CLOSE, "connection:framing-error"),
    "no performative": ([raw10.framed(typed.string("hello"))], d.CLOSE, "decode-error"),
    "a frame of the login": (raw10.login()[1:2], d.CLOSE, "connection:framing-error"),
    "a huge frame": ([b"\xff\xff\xff\xff\2\0\0\0"], d.CLOSE, "connection:framing-error"),
    "a frame smaller than its head": ([b"\0\0\0\4\2\0\0\0"], d.CLOSE, "connection:framing-error"),
}


@pytest.mark.parametrize(("frames", "ended", "condition"), ERRORS.values(), ids=ERRORS)
def test_an_error_costs_its_link_session_or_connection_and_no_message(rig, frames, ended, condition):
    rig.open(publish("a", b"held"))
    peer = opened(rig, receiver(0, "a"), flow(handle=0, credit=1), raw10.begin(1), frame_max=512)
    peer.ask(*frames)
    assert peer.errors() == [(ended, f"amqp:{condition}")]
    peer.wire.send(flow(0, echo=True) + flow(1, echo=True))
    assert [each.channel for each in peer.look()] == {d.DETACH: [0, 1], d.END: [1], d.CLOSE: []}[ended]
    assert taken(rig, "a") == ([] if ended == d.DETACH else [b"held"])


def test_handles_and_channels_serve_again_once_both_ends_are_done_with_them(rig):
    peer = opened(rig, sender(0, "/queues/none"), frame(d.DETACH, handle=0), sender(0, "a"), flow(handle=9))
    peer.ask(frame(d.END), raw10.begin(), sender(0, "a"), *transfers(0, 0, data(b"x")))
    assert (accepted(peer), kinds(peer.frames).count(d.ATTACH)) == ([0], 3)
