"""A framework's worker, started by its own command."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

from tests.support.paths import ROOT
from tests.support.waiting import wait_until

START_S = 60


@contextmanager
def worker_process(command, environment, log, ready):
    """Runs `python -m COMMAND` and waits until it logs `ready`. Its children end with it."""
    with log.open("wb") as output:
        worker = subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def is_ready():
        assert worker.poll() is None, f"the worker exited:\n{log.read_text()}"
        return ready in log.read_bytes()

    try:
        wait_until(is_ready, f"the worker to start; see {log}", START_S)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
