import sys

import pytest
import trio

from meshbroker.runtime.store_thread import StoreThread
from meshbroker.store.interface import Changes, Job
from tests.support.memory_store import MemoryStore


@pytest.mark.parametrize("rows", [1, 100])
def test_a_loop_that_never_rests_lets_a_commit_through(rows):
    store = MemoryStore()

    async def work_beside_a_job():
        thread = StoreThread(store, lambda result: None)
        interval_s = sys.getswitchinterval()
        sys.setswitchinterval(1000)  # so that the thread runs only when it is let
        try:
            await trio.sleep(0)
            thread.submit(Job(Changes(states=[(page, b"state") for page in range(rows)]), []))
            for _ in range(20_000):
                thread.give_way(0.004, behind=False)
            return len(store.states)
        finally:
            sys.setswitchinterval(interval_s)
            await thread.stop()

    assert trio.run(work_beside_a_job) == rows
