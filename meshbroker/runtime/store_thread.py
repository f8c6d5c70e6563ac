"""The thread that waits for the disk, so that the event loop never does."""

import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

import trio

from meshbroker.store.interface import BackupError, Job, Result, Store

_TIDY_EVERY_S = 1.0


class _Backup:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.done = trio.Event()
        self.error: BackupError | None = None
        self.abandoned = False
        self.next_job_at = 0.0


class StoreThread:
    """Runs jobs in order, and reports on trio's thread. After a failure it does nothing more."""

    def __init__(self, store: Store, report: Callable[[Result | Exception], None]) -> None:
        self._store = store
        self._report = report
        self._token = trio.lowlevel.current_trio_token()
        self._jobs: queue.SimpleQueue[Job | _Backup | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="store")
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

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
            self._token.run_sync_soon(self._report, error)

    def _step(self) -> bool:
        try:
            job = self._jobs.get(timeout=_TIDY_EVERY_S)
        except queue.Empty:
            while self._jobs.empty() and self._store.tidy():
                pass
            return True
        if isinstance(job, _Backup):
            self._copy(job)
        elif job is not None:
            self._token.run_sync_soon(self._report, job.run(self._store))
        return job is not None

    def _copy(self, backup: _Backup) -> None:
        try:
            self._store.backup(backup.path, lambda: self._between_steps(backup))
        except BackupError as error:
            backup.error = error
        if backup.abandoned:
            backup.path.unlink(missing_ok=True)
        self._token.run_sync_soon(backup.done.set)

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
        self._token.run_sync_soon(self._report, job.run(self._store))
        backup.next_job_at = 2 * time.monotonic() - began
