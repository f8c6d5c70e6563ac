"""On a node's PYTHONPATH, this lets a test change what the system tells the node, through files."""

import os
import shutil
import time
from pathlib import Path

_true_time, _true_usage = time.time, shutil.disk_usage


def _reading(name):
    return float(Path(os.environ[name]).read_text())


if "CLOCK_ERROR_S" in os.environ:
    time.time = lambda: _true_time() + _reading("CLOCK_ERROR_S")
if "FREE_BYTES" in os.environ:
    shutil.disk_usage = lambda path: _true_usage(path)._replace(free=int(_reading("FREE_BYTES")))
