"""All that this package knows of the event loop."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Generic, TypeVar

import trio

__all__ = ["Event", "Paced", "sleep", "tasks_runnable", "together", "wait", "within"]

Event = trio.Event
sleep = trio.sleep
within = trio.move_on_after

_SLICE_S = 0.001

Item = TypeVar("Item")


class Paced(Generic[Item]):
    """Iterates, and lets messages through after each slice of work. The node changes meanwhile."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = iter(list(items))
        self._until = time.perf_counter() + _SLICE_S

    def __aiter__(self) -> AsyncIterator[Item]:
        return self

    async def __anext__(self) -> Item:
        if time.perf_counter() > self._until:
            await trio.lowlevel.checkpoint()
            self._until = time.perf_counter() + _SLICE_S
        for item in self._items:
            return item
        raise StopAsyncIteration


async def together(work: Callable[[Item], Awaitable[None]], items: Iterable[Item], at_once: int) -> None:
    waiting = iter(list(items))

    async def worker() -> None:
        for item in waiting:
            await work(item)

    async with trio.open_nursery() as nursery:
        for _ in range(at_once):
            nursery.start_soon(worker)


def tasks_runnable() -> int:
    return trio.lowlevel.current_statistics().tasks_runnable


async def wait(event: Event, most_s: float) -> bool:
    with within(most_s):
        await event.wait()
    return event.is_set()
