"""Waits for all of a node's sockets, and for its store, in one task.

A round of trio's scheduler costs more than a small message does. So while no other task has had work
lately, this one waits for the next event itself, though only for a moment: a *stint*.
"""

import os
import selectors
import time
from collections import deque
from collections.abc import Callable
from typing import NoReturn

import trio

_STINT_S = 0.001  # so long trio's own sockets, such as HTTP's, may go unwatched
_SHARE_S = 0.01  # a task that has work may soon have more, which trio does not always show
_PIPE_BYTES = 4096


class Poller:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._calls: deque[Callable[[], None]] = deque()
        self._shares_until = 0.0
        self._woken, self._waker = os.pipe()
        self._selector.register(self._woken, selectors.EVENT_READ, self._make_calls)

    def watch(self, descriptor: int, events: int, on_ready: Callable[[int], None]) -> None:
        """It replaces an earlier watch, whose events may still be reported once. End it with no events."""
        if descriptor not in self._selector.get_map():
            self._selector.register(descriptor, events, on_ready)
        elif events:
            self._selector.modify(descriptor, events, on_ready)
        else:
            self._selector.unregister(descriptor)

    def call_soon(self, call: Callable[[], None]) -> None:
        """For another thread."""
        self._calls.append(call)
        os.write(self._waker, b"!")

    async def run(self) -> NoReturn:
        while True:
            await trio.lowlevel.wait_readable(self._selector.fileno())
            self._serve_for_a_stint()
            await trio.lowlevel.checkpoint()  # the tasks that it woke go before the next stint

    def close(self) -> None:
        self._selector.close()
        os.close(self._woken)
        os.close(self._waker)

    def _serve_for_a_stint(self) -> None:
        now, wait_s = time.monotonic(), 0.0
        ends_at = now + _STINT_S if now >= self._shares_until else now
        while ready := self._selector.select(wait_s):
            for key, events in ready:
                key.data(events)
            now, others = time.monotonic(), trio.lowlevel.current_statistics()
            if others.tasks_runnable or others.run_sync_soon_queue_size:
                self._shares_until = now + _SHARE_S
                return
            wait_s = min(ends_at - now, others.seconds_to_next_deadline)
            if wait_s <= 0:
                return

    def _make_calls(self, _events: int) -> None:
        for _ in os.read(self._woken, _PIPE_BYTES):
            self._calls.popleft()()
