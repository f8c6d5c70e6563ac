import sys
import threading

import pytest
import trio

from meshbroker.runtime import store_thread
from meshbroker.runtime.store_thread import StoreThread
from meshbroker.store.interface import Batch, Changes, Job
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


def test_a_lone_commit_is_awaited_only_on_a_quick_disk_and_each_result_comes_once(monkeypatch):
    class Stalling(MemoryStore):
        def commit(self, changes):
            assert disk_works.wait(TIMEOUT_S)
            super().commit(changes)

    disk_works, store = threading.Event(), Stalling()

    async def commit_in_turn():
        reports, reported = trio.open_memory_channel(10)
        thread = StoreThread(store, reports.send_nowait)

        async def is_awaited(page, wait_s, last=0):
            monkeypatch.setattr(store_thread, "_SMALL_JOB_WAIT_S", wait_s)
            result = thread.attempt(Job(Changes(batches=[Batch(page, 0, last, [b"message"])]), []))
            disk_works.set()
            assert (result or await reported.receive()).refusal is None
            assert store.read(page).payloads == [b"message"]
            return result is not None

        try:
            with trio.fail_after(TIMEOUT_S):
                assert not await is_awaited(1, 0)  # the loop goes on while the disk stalls
                assert not await is_awaited(2, TIMEOUT_S)  # and does not wait for it next time
                assert await is_awaited(3, TIMEOUT_S)
                assert not await is_awaited(4, TIMEOUT_S, last=1)
        finally:
            await thread.stop()
        assert not reported.statistics().current_buffer_used

    trio.run(commit_in_turn)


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
