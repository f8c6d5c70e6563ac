import sys

import pytest
import trio

from meshbroker.runtime.store_thread import StoreThread
from meshbroker.store.interface import Changes, Job
from tests.support.memory_store import MemoryStore
from tests.support.waiting import POLL_S, TIMEOUT_S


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


def test_housekeeping_and_jobs_take_turns_on_a_store_that_is_never_idle():
    class Untidy(MemoryStore):
        steps = 0

        def tidy(self):
            self.steps += 1
            return True

        def commit(self, changes):
            steps_at_commits.add(self.steps)
            if len(steps_at_commits) < 20:
                threads[0].submit(Job(changes, []))  # so one is always waiting

    steps_at_commits, threads = set(), []

    async def keep_busy():
        threads.append(StoreThread(Untidy(), lambda result: None))
        threads[0].submit(Job(Changes({b"key": b"value"}), []))
        try:
            with trio.fail_after(TIMEOUT_S):
                while len(steps_at_commits) < 20:
                    await trio.sleep(POLL_S)
        finally:
            await threads[0].stop()

    trio.run(keep_busy)
    assert steps_at_commits == set(range(20))
