import socket
from contextlib import asynccontextmanager
from random import Random
from types import SimpleNamespace

import trio
from trio.testing import wait_all_tasks_blocked

from meshbroker.runtime.net.pump import BULK_READ_BYTES, Pump
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.memory import Memory
from tests.support.polling import running_poller
from tests.support.waiting import POLL_S


@asynccontextmanager
async def pumping(endpoint, sock):
    def turn(step, *arguments):
        step(*arguments)
        pump.attend()

    async def run():
        with pump.scope:
            await pump.run(sock)

    async with running_poller() as poller, trio.open_nursery() as nursery:
        buffer = memoryview(bytearray(BULK_READ_BYTES))
        pump = Pump(SimpleNamespace(turn=turn, poller=poller, read_buffer=buffer), endpoint)
        nursery.start_soon(run)
        yield pump
        nursery.cancel_scope.cancel()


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

    async def read_all(ours, theirs):
        received = bytearray()
        async with pumping(endpoint, ours):
            while len(received) < len(expected):
                await trio.lowlevel.wait_readable(theirs)
                received += theirs.recv(1 << 16)
            await wait_all_tasks_blocked(0.01)  # it no longer waits for room
        return received

    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert trio.run(read_all, ours, theirs) == expected
    assert outbox.unsent_bytes == 0


def test_a_socket_is_left_alone_while_its_endpoint_is_not_reading_even_after_the_peer_has_closed():
    received, endpoint = [], Endpoint([], Memory(1 << 30))

    def receive(data):
        received.append(data)
        handler.reading = False

    handler = endpoint.handler = SimpleNamespace(reading=True, receive=receive, read_bytes=lambda usual: 1)

    async def read_by_the_byte(ours):
        async with pumping(endpoint, ours) as pump:
            for expected in ([b"a"], [b"a", b"b"]):
                await wait_all_tasks_blocked(0.01)  # which a poller that spins would never be
                assert (received, pump.scope.cancel_called) == (expected, False)
                handler.reading = True
                pump.attend()
            await wait_all_tasks_blocked(0.01)
            assert pump.scope.cancel_called

    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"ab")
        theirs.close()
        trio.run(read_by_the_byte, ours)


def test_what_a_peer_sent_before_a_write_failed_is_still_read():
    received, endpoint = [], Endpoint([], Memory(1 << 30))
    endpoint.handler = SimpleNamespace(reading=False, receive=received.append, read_bytes=int)
    endpoint.outbox.raw(b"too late")

    async def fail_to_write(ours):
        async with pumping(endpoint, ours) as pump:
            while not received:
                await trio.sleep(POLL_S)
            assert "pipe" in pump.reason.lower()

    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"an ack")
        theirs.close()
        trio.run(fail_to_write, ours)
    assert received == [b"an ack"]
