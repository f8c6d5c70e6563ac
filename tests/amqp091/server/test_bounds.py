"""However much a client sends, the node holds a bounded amount for it, and nothing once it has gone."""

from itertools import count

import pytest
from pika.spec import Basic, BasicProperties, Channel, Confirm, Queue, Tx

from meshbroker.config.settings import LimitSettings, Settings
from meshbroker.runtime.net.pump import BULK_READ_BYTES
from tests.support.raw import BODY, HEARTBEAT, content_header, frame
from tests.support.rig import OPENING, encode, running_rig

MIB = 1 << 20
SETTINGS = Settings(limits=LimitSettings(max_message_bytes=MIB // 4, memory_bytes=4 * MIB))
FLOOD_BYTES = 48 * MIB
# The budget for messages, the limits on unread replies and on held frames, and Python's overhead.
BOUND_BYTES = 16 * MIB
LEFT_BYTES = 64 << 10

NAME = "q" * 250
DECLARE = encode(1, Queue.Declare(queue=NAME, exclusive=True))
CONSUME = encode(1, Basic.Consume(queue=NAME, no_ack=True))


def publish(key=NAME, **flags):
    return encode(1, Basic.Publish(routing_key=key, **flags), BasicProperties(), bytes(30_000))


def unfinished_message(channel):
    start = [*encode(channel, Channel.Open()), *encode(channel, Basic.Publish())]
    return [*start, content_header(200_000, channel=channel), frame(BODY, bytes(100_000), channel)]


# How each begins, and what it then repeats. The client reads nothing.
FLOODS = {
    "a frame without end": ([b"\x01\x00\x01\xff\xff\xff\xff"], lambda _: [bytes(100_000)]),
    "a body without end": (publish()[:2], lambda _: [frame(BODY, bytes(7000))]),
    "heartbeats with a payload": ([], lambda _: [frame(HEARTBEAT, bytes(100_000), 0)]),
    "unfinished messages": ([], lambda turn: unfinished_message(3 + turn)),
    "requests": (DECLARE, lambda _: DECLARE),
    "returned messages": ([], lambda _: publish("nowhere", mandatory=True)),
    "a backlog": (DECLARE, lambda _: publish()),
    "a backlog with confirms": (DECLARE + encode(1, Confirm.Select()), lambda _: publish()),
    "deliveries": (DECLARE + CONSUME, lambda _: publish()),
    "gets": (DECLARE, lambda _: publish() + encode(1, Basic.Get(queue=NAME))),
    "a transaction": (DECLARE + encode(1, Tx.Select()), lambda _: publish()),
    "frames after an error": (encode(1, Basic.Ack(7)), lambda _: publish()),
    "frames behind a commit": (encode(1, Queue.Declare(queue="kept", durable=True)), lambda _: publish()),
}


@pytest.mark.parametrize("store_stalled", [False, True], ids=["store works", "store stalls"])
@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_takes_bounded_memory_which_comes_back_when_the_client_goes(flood, store_stalled):
    beginning, repeated = FLOODS[flood]
    with running_rig(SETTINGS) as rig:
        at_rest = rig.held_bytes()
        wire = rig.connect()
        wire.send(b"".join(OPENING))
        wire.stalled, rig.store_stalled = True, store_stalled
        wire.send(b"".join(beginning))

        turns = count()
        for number in range(FLOOD_BYTES // BULK_READ_BYTES):
            data = bytearray()
            while len(data) < BULK_READ_BYTES:
                data += b"".join(repeated(next(turns)))
            if not wire.send(bytes(data)):
                break
            if number % 4 == 0:
                assert rig.held_bytes() < BOUND_BYTES
        assert rig.held_bytes() < BOUND_BYTES

        rig.store_stalled = False
        rig.check_connections_are_freed()
        assert rig.held_bytes() < at_rest + LEFT_BYTES
        assert rig.store.payload_bytes == 0
        rig.check_another_client_is_served()
