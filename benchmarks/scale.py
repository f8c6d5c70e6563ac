"""The nodes' CPU time for a unit of work, at two sizes: python -m benchmarks.scale [CASE...]"""

import argparse
from contextlib import closing, contextmanager, nullcontext
from typing import NamedTuple

from benchmarks.scale_cases import CASES as GROWTH
from benchmarks.scale_client import BulkClient, bystander
from benchmarks.scale_delay import CASES as DELAY
from benchmarks.scale_limits import CASES as LIMITS
from benchmarks.scale_nodes import cpu_s, peak_mb, scratch_mesh
from benchmarks.scale_passing import CASES as PASSING
from meshbroker.runtime.net.admission import raise_file_limit

CASES = GROWTH | LIMITS | DELAY | PASSING


class Cost(NamedTuple):
    cpu_us: float  # of all nodes, for one unit
    peak_mb: float  # of the largest node, so far
    pause_s: float | None
    remark: str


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
        """It yields a list, for any remarks."""
        before_s, remarks = self._cpu_s(), []
        with bystander(watched) if watched else nullcontext([]) as waits:
            yield remarks
            spent_s = self._cpu_s() - before_s
        peak = max(map(peak_mb, self.mesh.nodes))
        self.costs[name] = Cost(spent_s / units * 1e6, peak, max(waits, default=None), ", ".join(remarks))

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
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    chosen = parser.parse_args().cases
    raise_file_limit()
    print("| Case | Step | CPU µs per unit, small | Full | Ratio | Peak MB | Longest pause | Also |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    for name in chosen or CASES:
        case, *sizes = CASES[name]
        smalls, fulls = (measure(case, size) for size in sizes)
        for step, full in fulls.items():
            small = smalls[step]
            pause = "" if full.pause_s is None else f"{small.pause_s * 1e3:.0f} / {full.pause_s * 1e3:.0f} ms"
            print(
                f"| {name}, {sizes[0]:,} / {sizes[1]:,} | {step} | {small.cpu_us:.2f} | {full.cpu_us:.2f} "
                f"| {full.cpu_us / small.cpu_us:.1f} | {small.peak_mb:.0f} / {full.peak_mb:.0f} | {pause} "
                f"| {small.remark and small.remark + ' / '}{full.remark} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
