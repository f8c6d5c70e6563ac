"""The runtime's poller, for tests of the parts that need one."""

from contextlib import asynccontextmanager, closing

import trio

from meshbroker.runtime.net.poller import Poller
from meshbroker.runtime.store_thread import StoreThread
from tests.support.waiting import TIMEOUT_S


@asynccontextmanager
async def running_poller():
    with closing(Poller()) as poller, trio.fail_after(TIMEOUT_S):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(poller.run)
            yield poller
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def running_store_thread(store, report=lambda result: None):
    async with running_poller() as poller:
        thread = StoreThread(store, poller, report)
        try:
            yield thread
        finally:
            await thread.stop()
