"""The thread that waits for the disk, so that the event loop never does."""

import queue
import threading
from collections.abc import Callable

import trio

from meshbroker.store.interface import Job, Result, Store

_TIDY_EVERY_S = 1.0


class StoreThread:
    """Runs jobs in order, and reports on trio's thread. After a failure it does nothing more."""

    def __init__(self, store: Store, report: Callable[[Result | Exception], None]) -> None:
        self._store = store
        self._report = report
        self._token = trio.lowlevel.current_trio_token()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="store")
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    async def stop(self) -> None:
        self._jobs.put(None)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._thread.join)

    def _run(self) -> None:
        try:
            while self._step():
                pass
        except Exception as error:
            self._token.run_sync_soon(self._report, error)

    def _step(self) -> bool:
        try:
            job = self._jobs.get(timeout=_TIDY_EVERY_S)
        except queue.Empty:
            while self._jobs.empty() and self._store.tidy():
                pass
            return True
        if job is not None:
            self._token.run_sync_soon(self._report, job.run(self._store))
        return job is not None
