"""What a node and a mesh share: `with`, `async with`, and an async twin of each call that waits."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import trio

TIMEOUT_S = 30.0
_POLL_S = 0.005


async def off_the_loop(call: Callable[..., object], *arguments: object) -> None:
    """The caller's event loop must go on, as its clients may have to answer the node."""
    if trio.lowlevel.in_trio_task():
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(call, *arguments)
        return
    future = asyncio.get_running_loop().run_in_executor(None, call, *arguments)
    try:
        await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])  # or the clean-up that follows would race with it
        raise


class Lifetime(ABC):
    @abstractmethod
    def start(self) -> None:
        """Return once clients can connect."""

    @abstractmethod
    def stop(self) -> None:
        """Close every connection, and keep the ports and the stored data."""

    @abstractmethod
    def close(self) -> None:
        """Stop for good, and delete the data."""

    @abstractmethod
    def links_down(self) -> list[str]:
        """Each link that is not up, and why."""

    def restart(self) -> None:
        self.stop()
        self.start()

    def wait_for_links(self, timeout_s: float = TIMEOUT_S) -> None:
        deadline = time.monotonic() + timeout_s
        while down := self.links_down():
            if time.monotonic() > deadline:
                raise TimeoutError(f"after {timeout_s:g} s: {'; '.join(down)}")
            time.sleep(_POLL_S)

    async def astart(self) -> None:
        await off_the_loop(self.start)

    async def astop(self) -> None:
        await off_the_loop(self.stop)

    async def arestart(self) -> None:
        await off_the_loop(self.restart)

    async def await_for_links(self, timeout_s: float = TIMEOUT_S) -> None:
        await off_the_loop(self.wait_for_links, timeout_s)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await self.astart()
        except BaseException:
            await off_the_loop(self.close)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await off_the_loop(self.close)
