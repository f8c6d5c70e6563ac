"""Throwaway nodes, and what Linux says that they cost."""

import time
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.mesh import Mesh


@contextmanager
def scratch_mesh():
    # Away from the checkout, whose sources would hide a compiled install from the nodes.
    with TemporaryDirectory() as folder, chdir(folder), Mesh(Path(folder)) as mesh:
        yield mesh


def cpu_s(node):
    """Of all its threads. The number is Linux's id for a process's CPU clock."""
    return time.clock_gettime(~node.process.pid << 3 | 2)


def rss_mb(node):
    return _status_mb(node, "VmRSS:")


def disk_mb(node):
    return node.disk_bytes() / 1e6


def peak_mb(node):
    return _status_mb(node, "VmHWM:")


def read_bytes(node):
    """From files. Linux does not count what comes from sockets by recv."""
    return int(Path(f"/proc/{node.process.pid}/io").read_text().partition("rchar:")[2].split()[0])


def _status_mb(node, name):
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return int(status.partition(name)[2].split()[0]) * 1024 / 1e6
