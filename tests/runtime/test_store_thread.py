import sys

import pytest
import trio

from meshbroker.store.interface import Changes, Job, StoreError
from tests.support.memory_store import MemoryStore
from tests.support.polling import running_store_thread
from tests.support.waiting import POLL_S


@pytest.mark.parametrize("rows", [1, 100])
def test_a_loop_that_never_rests_lets_a_commit_through_and_hears_of_it_once(rows):
    store, results = MemoryStore(), []

    async def work_beside_a_job():
        async with running_store_thread(store, results.append) as thread:
            interval_s = sys.getswitchinterval()
            sys.setswitchinterval(1000)  # so that the thread runs only when it is let
            try:
                await trio.sleep(0)
                thread.submit(Job(Changes(states=[(page, b"state") for page in range(rows)]), []))
                for _ in range(20_000):
                    thread.give_way(0.004, behind=False)
                assert len(store.states) == rows
            finally:
                sys.setswitchinterval(interval_s)
            while not results:
                await trio.sleep(POLL_S)

    trio.run(work_beside_a_job)
    assert [result.refusal for result in results] == [None]


def test_a_failure_of_the_store_is_raised_in_the_loop():
    class Failing(MemoryStore):
        def commit(self, changes):
            raise StoreError("the disk is gone")

    async def commit():
        async with running_store_thread(Failing()) as thread:
            thread.submit(Job(Changes({b"key": b"value"}), []))
            await trio.sleep_forever()

    with pytest.raises(ExceptionGroup) as raised:
        trio.run(commit)
    assert raised.group_contains(StoreError, match="the disk is gone")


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
        async with running_store_thread(Untidy()) as thread:
            threads.append(thread)
            thread.submit(Job(Changes({b"key": b"value"}), []))
            while len(steps_at_commits) < 20:
                await trio.sleep(POLL_S)

    trio.run(keep_busy)
    assert steps_at_commits == set(range(20))
