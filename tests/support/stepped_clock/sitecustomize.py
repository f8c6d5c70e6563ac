"""On a node's PYTHONPATH, this makes its wall clock wrong by the seconds in the file CLOCK_ERROR."""

import os
import time
from pathlib import Path

_true_time = time.time
time.time = lambda: _true_time() + float(Path(os.environ["CLOCK_ERROR"]).read_text())
