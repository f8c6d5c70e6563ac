"""python -m tests.simulation FIRST COUNT [--stop] [--trace]"""

import argparse
import sys
import traceback

from tests.simulation.run import simulate
from tests.simulation.timeline import Violation


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description="Simulate some seeds.")
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    parser.add_argument("--stop", action="store_true", help="stop at the first failure")
    options = parser.parse_args()
    failures = messages = digest = 0
    for seed in range(options.first, options.first + options.count):
        try:
            world = simulate(seed, options.trace)
        except Exception as error:
            failures += 1
            expected = isinstance(error, Violation)
            lines = traceback.format_exception_only(error) if expected else traceback.format_exception(error)
            print("".join(lines), flush=True)
            if options.stop:
                return 1
        else:
            messages += len(world.ledger.sent)
            digest ^= world.network.digest
    print(f"{options.count} seeds, {failures} failed; {messages} messages; digest {digest:08x}")
    return 1 if failures else 0


sys.exit(main())
