import socket
import threading
from functools import partial
from selectors import EVENT_READ

import pytest
import trio

from meshbroker.runtime.net import poller as poller_module
from tests.support.polling import running_poller


def beside_a_socket_that_is_always_ready(wait, on_ready):
    async def main(ours):
        async with running_poller() as poller:
            poller.watch(ours.fileno(), EVENT_READ, lambda events: on_ready())
            await wait()

    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.send(b"never read")
        trio.run(main, ours)


def test_a_task_that_an_event_wakes_runs_before_the_next_event(monkeypatch):
    monkeypatch.setattr(poller_module, "_STINT_S", 1.0)
    woken, calls = trio.Event(), []

    def on_ready():
        calls.append(None)
        if len(calls) == 100:
            woken.set()

    async def wait():
        await woken.wait()
        assert len(calls) == 100
        monkeypatch.undo()

    beside_a_socket_that_is_always_ready(wait, on_ready)


@pytest.mark.parametrize("what", ["a timer", "a thread", "another socket"])
def test_a_busy_socket_holds_up_nothing_else(what):
    calls = []

    async def wait():
        while not calls:
            await trio.sleep(0)
        if what == "a timer":
            await trio.sleep(0.01)
        elif what == "a thread":
            await trio.to_thread.run_sync(int)
        else:
            near, far = trio.socket.socketpair()
            with near, far:
                await far.send(b"!")
                await trio.lowlevel.wait_readable(near)

    beside_a_socket_that_is_always_ready(wait, lambda: calls.append(None))
    assert calls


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
