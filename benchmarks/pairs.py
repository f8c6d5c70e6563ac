"""What the benchmarks that run two sides in turns share. They print Markdown tables."""

import json
import math
import os
import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import wait_until

ROUNDS = 3


def add_arguments(parser):
    parser.add_argument("meshbroker", type=os.path.abspath, help="the command of a compiled install")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each count of messages")
    return parser


def scratch_folder():
    """Not in the system's temporary folder, which may be in memory, where a sync costs nothing."""
    Path("build").mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir=Path("build").absolute())


@contextmanager
def started(command, folder):
    """Run the folder's node.toml, and yield the process id. It is killed at the end."""
    log = folder / "log"
    arguments = [*command, "run", folder / "node.toml"]
    with log.open("w") as output, subprocess.Popen(arguments, stderr=output) as process:
        try:
            wait_until(lambda: "is ready" in log.read_text() or process.poll(), "the node to start")
            assert process.poll() is None, log.read_text()
            yield process.pid
        finally:
            process.kill()


def scaled(options, scale):
    """The options of a load start with -n."""
    flag, count, *rest = options.split()
    return " ".join([flag, str(math.ceil(int(count) * scale)), *rest])


def load(command, urls, options):
    return json.loads(subprocess.check_output([command, "bench", *urls, *options.split(), "--json"]))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def head(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def compared(title, options, pairs):
    """A row for pairs of what `load` returns."""
    first, second = zip(*pairs, strict=True)
    ratio = statistics.median(one["per_second"] / other["per_second"] for one, other in pairs)
    row(title, f"`{options}`", *_medians(first), *_medians(second), f"{ratio:.2f}x")


def _medians(outcomes):
    def median(key):
        return statistics.median(outcome[key] for outcome in outcomes)

    rate = median("per_second")
    latencies = [] if outcomes[0]["p99_ms"] is None else [median("median_ms"), median("p99_ms")]
    return (
        f"{rate / 1000:.0f}k" if rate >= 10_000 else f"{rate:,.0f}",
        ", ".join(f"{each:,.0f}" if each >= 10 else f"{each:.2f}" for each in latencies),
    )
