"""The thread that waits for the disk, so that the event loop never does."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from meshbroker.runtime.net.poller import Poller
from meshbroker.store.interface import BackupError, Job, Result, Store

_TIDY_EVERY_S = 1.0
_JOB_TURNS = 4  # after housekeeping that a job had to wait for, jobs get this many times as long
_LARGE_JOB_ROWS = 16
_GIVE_WAY_EVERY_S = 0.004
# How long the loop then waits. A small job mostly waits for the disk, and the loop should go on meanwhile.
_SMALL_JOB_WAIT_S = 0.0005
_LARGE_JOB_WAIT_S = 0.004
_BEHIND_WAIT_S = 0.016


class _Backup:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.done = trio.Event()
        self.error: BackupError | None = None
        self.abandoned = False
        self.next_job_at = 0.0


class StoreThread:
    """Runs jobs in order, and reports in the poller's task. A failure is raised there, and is final."""

    def __init__(self, store: Store, poller: Poller, report: Callable[[Result], None]) -> None:
        self._store = store
        self._poller = poller
        self._report = report
        self._jobs: queue.SimpleQueue[Job | _Backup | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._busy = False
        self._worked_s = 0.0
        self._wait_s = 0.0
        self._tidy_at = time.monotonic() + _TIDY_EVERY_S
        self._thread = threading.Thread(target=self._run, name="store")
        self._thread.start()

    def submit(self, job: Job) -> None:
        changes = job.changes
        rows = len(changes.batches) + len(changes.states) + len(changes.dropped_pages)
        self._wait_s = _LARGE_JOB_WAIT_S if rows >= _LARGE_JOB_ROWS else _SMALL_JOB_WAIT_S
        self._worked_s = 0.0
        self._busy = True
        self._jobs.put(job)

    def give_way(self, turn_s: float, behind: bool) -> None:
        """Block an event loop that is busy beside a job for a moment, or until the job is done.

        The thread needs the GIL again at each row, and a loop that drops it only to poll takes it back
        first. Confirms would wait, and each commit would be larger and later than the last.
        """
        if self._busy:
            self._worked_s += turn_s
            if self._worked_s >= _GIVE_WAY_EVERY_S:
                self._worked_s = 0.0
                with suppress(queue.Empty):
                    self._results.put(self._results.get(timeout=_BEHIND_WAIT_S if behind else self._wait_s))

    async def backup(self, path: Path) -> None:
        """One at a time. Jobs go on meanwhile. If cancelled, the copy stops and its file is removed."""
        backup = _Backup(path)
        self._jobs.put(backup)
        try:
            await backup.done.wait()
        except trio.Cancelled:
            backup.abandoned = True
            raise
        if backup.error is not None:
            raise backup.error

    async def stop(self) -> None:
        self._jobs.put(None)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._thread.join)

    def _run(self) -> None:
        try:
            while self._step():
                pass
        except Exception as error:
            self._poller.call_soon(partial(_fail, error))

    def _step(self) -> bool:
        if time.monotonic() >= self._tidy_at:
            self._tidy()
        try:
            job = self._jobs.get(timeout=max(0.0, self._tidy_at - time.monotonic()))
        except queue.Empty:
            return True
        if isinstance(job, _Backup):
            self._copy(job)
        elif job is not None:
            self._do(job)
        return job is not None

    def _tidy(self) -> None:
        """Housekeeping takes turns with jobs, as a store that is never idle must give space back too."""
        began = time.monotonic()
        more = self._store.tidy()
        self._tidy_at = ended = time.monotonic()
        if not more:
            self._tidy_at += _TIDY_EVERY_S
        elif not self._jobs.empty():
            self._tidy_at += _JOB_TURNS * (ended - began)

    def _do(self, job: Job) -> None:
        result = job.run(self._store)
        self._busy = False
        self._results.put(result)
        self._poller.call_soon(self._report_result)

    def _report_result(self) -> None:
        self._report(self._results.get())

    def _copy(self, backup: _Backup) -> None:
        try:
            self._store.backup(backup.path, lambda: self._between_steps(backup))
        except BackupError as error:
            backup.error = error
        if backup.abandoned:
            backup.path.unlink(missing_ok=True)
        self._poller.call_soon(backup.done.set)

    def _between_steps(self, backup: _Backup) -> None:
        """Jobs get at most half of the time, so that the copy outruns a store that grows."""
        if backup.abandoned:
            raise BackupError("the backup was abandoned")
        began = time.monotonic()
        if began < backup.next_job_at or self._jobs.empty():
            return
        job = self._jobs.get()
        if not isinstance(job, Job):
            self._jobs.put(job)
            raise BackupError("the backup was interrupted")
        self._do(job)
        backup.next_job_at = 2 * time.monotonic() - began


def _fail(error: Exception) -> None:
    raise error
