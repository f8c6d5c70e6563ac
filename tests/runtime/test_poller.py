import math
import socket
import threading
import time
from functools import partial
from selectors import EVENT_READ

import pytest
import trio

from meshbroker.runtime.net import poller as poller_module
from tests.support.polling import running_poller
from tests.support.waiting import TIMEOUT_S


def beside_a_socket_that_is_always_ready(wait, on_ready):
    """`wait` is given the list that grows with each event."""
    events, began = [], time.monotonic()

    def note(event):
        events.append(event)
        on_ready(len(events))
        assert time.monotonic() < began + TIMEOUT_S / 2, "the poller does not let go"

    async def main(ours):
        async with running_poller() as poller:
            poller.watch(ours.fileno(), EVENT_READ, note)
            await wait(events)

    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.send(b"never read")
        trio.run(main, ours)


@pytest.fixture
def endless(monkeypatch):
    monkeypatch.setattr(poller_module, "_STINT_S", math.inf)
    monkeypatch.setattr(poller_module, "_SHARE_S", math.inf)


@pytest.mark.parametrize("as_a_thread", [False, True])
def test_a_task_that_is_woken_ends_a_stint_and_then_has_every_round(endless, as_a_thread):
    woken = trio.Event()

    def on_ready(count):
        if count == 100 and as_a_thread:
            trio.lowlevel.current_trio_token().run_sync_soon(woken.set)
        elif count == 100:
            woken.set()

    async def wait(events):
        await woken.wait()
        assert len(events) <= (102 if as_a_thread else 100)
        for _ in range(100):
            await trio.sleep(0)
        assert 100 < len(events) < 200

    beside_a_socket_that_is_always_ready(wait, on_ready)


def test_a_timer_ends_a_stint(endless):
    timer = trio.CancelScope()

    def on_ready(count):
        if count == 100:
            timer.deadline = trio.current_time() + 0.01

    async def wait(events):
        with timer:
            await trio.sleep_forever()

    beside_a_socket_that_is_always_ready(wait, on_ready)
    assert timer.cancelled_caught


def test_a_busy_socket_does_not_hide_one_of_trios_own():
    near, far = socket.socketpair()

    async def wait(events):
        await trio.lowlevel.wait_readable(near)
        assert 100 <= len(events) < 20_000

    with near, far:
        beside_a_socket_that_is_always_ready(wait, lambda count: count == 100 and far.send(b"!"))


def test_the_calls_of_another_thread_are_each_made_once_in_order_and_in_the_loop():
    made = []

    def note(number):
        made.append((number, threading.current_thread()))

    def call_many(poller, done):
        for number in range(10_000):
            poller.call_soon(partial(note, number))
        poller.call_soon(done.set)

    async def main():
        done = trio.Event()
        async with running_poller() as poller:
            await trio.to_thread.run_sync(call_many, poller, done)
            await done.wait()

    trio.run(main)
    assert made == [(number, threading.current_thread()) for number in range(10_000)]
