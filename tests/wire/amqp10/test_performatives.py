"""A Proton transport is the peer: it reads the performatives that we write, and we read its own."""

from random import Random

import proton
import pytest

from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import Fault, read_error, write_error
from meshbroker.wire.amqp10.frames import AMQP_HEADER, FRAME_MIN, frame
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.errors import AmqpError, Code
from tests.support.raw10 import Splitter
from tests.wire.values.protons import any_value, decoded, encoded, plain, text

SEEDS = range(60)
EXPIRIES = ["link-detach", "session-end", "connection-close", "never"]


class Peer:
    def __init__(self):
        self.connection, self.transport = proton.Connection(), proton.Transport()
        self.transport.bind(self.connection)

    def says(self):
        data = bytes(self.transport.peek(self.transport.pending()))
        return {each.kind: d.composite_of(each.performative) for each in Splitter().split(data)}

    def hears(self, *performatives):
        self.transport.push(AMQP_HEADER + b"".join(frame(0, each) for each in performatives))
        assert self.transport.condition is None


def symbols(random):
    return [proton.symbol(f"s{number}" * random.choice([1, 200])) for number in range(random.randrange(3))]


def test_protons_open_is_read():
    for random in map(Random, SEEDS):
        peer, value = Peer(), any_value(random)
        theirs = peer.connection
        theirs.container, theirs.hostname = container, hostname = text(random), text(random)
        theirs.desired_capabilities = desired = symbols(random)
        theirs.properties = {proton.symbol("key"): value}
        peer.transport.max_frame_size = frame_max = random.choice([1 << 14, 1 << 31])
        peer.transport.idle_timeout = idle_s = random.randrange(100)
        theirs.open()
        read = p.read_open(peer.says()[d.OPEN])
        assert (read.container, read.hostname, read.desired) == (container, hostname, desired)
        assert (read.frame_max, read.idle_ms) == (frame_max, idle_s * 500)
        assert typed.decode(read.properties["key"]) == plain(value)


def test_proton_reads_an_open_and_a_close():
    for random in map(Random, SEEDS):
        peer, ours, reason = Peer(), p.Open("c" + text(random)), "why" + text(random)[:20]
        ours.frame_max, ours.channel_max, ours.idle_ms = (
            random.randint(512, 1 << 31),
            random.randrange(999),
            250,
        )
        ours.offered, ours.properties = symbols(random), {"product": typed.string("it")}
        peer.hears(ours.encode(), p.close(AmqpError(Code.NOT_FOUND, reason)))
        theirs, transport = peer.connection, peer.transport
        assert (theirs.remote_container, theirs.remote_properties) == (ours.container, {"product": "it"})
        assert list(theirs.remote_offered_capabilities or []) == ours.offered
        assert (transport.remote_max_frame_size, transport.remote_channel_max) == (
            ours.frame_max,
            ours.channel_max,
        )
        assert transport.remote_idle_timeout == 0.25
        assert (theirs.remote_condition.name, theirs.remote_condition.description) == (
            "amqp:not-found",
            reason,
        )


def test_protons_attach_and_flow_are_read_and_it_reads_the_answer():
    for random in map(Random, SEEDS):
        peer, name, address, wanted = Peer(), "n" + text(random), "a" + text(random), any_value(random)
        session = peer.connection.session()
        link = session.receiver(name)
        link.snd_settle_mode, link.rcv_settle_mode = modes = random.randrange(3), random.randrange(2)
        link.source.address, link.source.durability = address, (durable := random.randrange(3))
        link.source.expiry_policy = expiry = random.randrange(4)
        link.source.filter.put_dict({proton.symbol("wanted"): wanted})
        link.max_message_size = most_bytes = random.choice([0, 9, 1 << 40])
        for each in (peer.connection, session, link):
            each.open()
        link.drain(credit := random.choice([1, 255, 256, 1 << 30]))
        said = peer.says()

        read, flow = p.read_attach(said[d.ATTACH]), p.Flow(said[d.FLOW])
        source = read.source
        assert (read.name, read.receiver, read.most_bytes) == (name, True, most_bytes)
        assert (read.settle_mode, read.settles_second) == modes
        assert (source.address, source.durable) == (address, durable)
        assert (source.expiry or "session-end") == EXPIRIES[expiry]
        assert source.filters == {"wanted": encoded(wanted)}
        assert (flow.handle, flow.credit, flow.drain, flow.echo) == (read.handle, credit, True, False)

        answer = read.answer()
        answer.source = source
        detach = p.detach(read.handle, True, Fault("amqp:link:stolen", "why"))
        peer.hears(p.Open("ours").encode(), p.begin(0, 100, 10), answer.encode(), detach)
        assert (link.remote_snd_settle_mode, link.remote_rcv_settle_mode) == modes
        assert (link.remote_source.address, link.remote_source.durability) == (address, durable)
        assert link.remote_source.filter.encode() == link.source.filter.encode()
        assert link.remote_condition.name == "amqp:link:stolen"


def test_proton_reads_a_disposition():
    read = decoded(p.disposition(True, 7, p.SERIAL, False, p.transactional(b"id", p.modified(True, False))))
    state = typed.Described(0x34, [b"id", typed.Described(0x27, [True, False])])
    assert read == typed.Described(0x15, [True, 7, p.SERIAL, False, state])
    assert type(read.value[1]) is type(read.value[2]) is proton.uint


@pytest.mark.parametrize(
    "reason", ["x" * 10_000, "𝄞" * 10_000, "\udcff" * 10_000], ids=["ascii", "wide", "no text"]
)
def test_any_error_is_utf8_and_fits_the_smallest_frame(reason):
    error = AmqpError(Code.RESOURCE_ERROR, reason)
    largest = p.disposition(True, p.SERIAL, p.SERIAL, True, p.transactional(bytes(8), p.rejected(error)))
    assert len(frame(0, largest)) <= FRAME_MIN
    assert decoded(write_error(error)).value[1] == read_error(d.composite_of(write_error(error))).reason


@pytest.mark.parametrize("start", [0, 5, 2**31, p.SERIAL])
@pytest.mark.parametrize("apart", [0, 1, -1, 2**31 - 1, -(2**31)])
def test_serial_numbers_are_compared_across_their_wrap(start, apart):
    assert p.distance(start, (start + apart) & p.SERIAL) == apart
