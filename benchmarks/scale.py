"""The nodes' CPU time for a unit of work, at two sizes: python -m benchmarks.scale [CASE]"""

import argparse
from contextlib import closing, contextmanager, nullcontext
from typing import NamedTuple

from benchmarks.scale_cases import CASES
from benchmarks.scale_client import BulkClient, bystander
from benchmarks.scale_nodes import cpu_s, rss_mb, scratch_mesh
from meshbroker.runtime.net.admission import raise_file_limit


class Cost(NamedTuple):
    cpu_us: float  # of all nodes, for one unit
    rss_mb: float  # of the largest node, afterwards
    pause_s: float | None


class Run:
    def __init__(self, mesh):
        self.mesh = mesh
        self.costs = {}
        self._committers = {}

    def node(self):
        return self.mesh.node("alone").start()

    def client(self, node, **options):
        return self.mesh.enter_context(closing(BulkClient(node.port))).open(**options)

    @contextmanager
    def step(self, name, units, watched=None):
        before_s = self._cpu_s()
        with bystander(watched) if watched else nullcontext([]) as waits:
            yield
            spent_s = self._cpu_s() - before_s
        rss = max(map(rss_mb, self.mesh.nodes))
        self.costs[name] = Cost(spent_s / units * 1e6, rss, max(waits, default=None))

    def _cpu_s(self):
        """Once the stores have caught up, so that a step pays for its own writes."""
        for node in self.mesh.nodes:
            if node not in self._committers:
                self._committers[node] = self.client(node)
            self._committers[node].commit()
        return sum(map(cpu_s, self.mesh.nodes))


def measure(case, size):
    with scratch_mesh() as mesh:
        run = Run(mesh)
        case(run, size)
        return run.costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES)
    chosen = parser.parse_args().case
    raise_file_limit()
    print("| Case | Step | CPU µs per unit, small | Full | Ratio | RSS MB, small / full | Longest pause |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in [chosen] if chosen else CASES:
        case, *sizes = CASES[name]
        smalls, fulls = (measure(case, size) for size in sizes)
        for step, full in fulls.items():
            small = smalls[step]
            pause = "" if full.pause_s is None else f"{small.pause_s * 1e3:.0f} / {full.pause_s * 1e3:.0f} ms"
            print(
                f"| {name}, {sizes[0]:,} / {sizes[1]:,} | {step} | {small.cpu_us:.2f} | {full.cpu_us:.2f} "
                f"| {full.cpu_us / small.cpu_us:.1f} | {small.rss_mb:.0f} / {full.rss_mb:.0f} | {pause} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
