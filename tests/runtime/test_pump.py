import socket
from random import Random
from types import SimpleNamespace

import trio

from meshbroker.runtime.net.pump import BULK_READ_BYTES, Pump
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.memory import Memory
from tests.support.waiting import TIMEOUT_S


def test_large_parts_are_not_joined_and_arrive_whole_through_a_socket_that_takes_few_at_a_time():
    random, endpoint = Random(0), Endpoint([], Memory(1 << 30))
    parts = [random.randbytes(random.choice([0, 1, 7, 20_000])) for _ in range(1500)]  # too many for one call
    expected, outbox = b"".join(parts), endpoint.outbox
    outbox.raw(expected)
    outbox.raw(b"end")
    assert outbox.take_parts()[0] is expected
    outbox.written()
    for part in parts:
        outbox.raw(part)

    def turn(step, *arguments):
        step(*arguments)
        pump.attend()

    pump = Pump(SimpleNamespace(turn=turn, read_buffer=memoryview(bytearray(BULK_READ_BYTES))), endpoint)

    async def read_all(ours, theirs):
        received = bytearray()
        with trio.fail_after(TIMEOUT_S):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pump.run, ours)
                while len(received) < len(expected):
                    await trio.lowlevel.wait_readable(theirs)
                    received += theirs.recv(1 << 16)
                nursery.cancel_scope.cancel()
        return received

    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert trio.run(read_all, ours, theirs) == expected
    assert outbox.unsent_bytes == 0
