"""python -m tests.simulation FIRST COUNT [--focus FEATURE] [--stop [PATTERN]] [--trace]"""

import argparse
import re
import sys
import traceback

from tests.simulation.focus import FOCI
from tests.simulation.run import simulate
from tests.simulation.timeline import Violation


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description="Simulate some seeds.")
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--focus", choices=FOCI, help="bend every plan towards one feature")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    parser.add_argument(
        "--stop",
        nargs="?",
        const="",
        metavar="PATTERN",
        help="stop at the first failure, or the first to match",
    )
    options = parser.parse_args()
    failures = messages = digest = 0
    for seed in range(options.first, options.first + options.count):
        try:
            world = simulate(seed, options.trace, options.focus)
        except Exception as error:
            failures += 1
            expected = isinstance(error, Violation)
            lines = traceback.format_exception_only(error) if expected else traceback.format_exception(error)
            print("".join(lines), flush=True)
            if options.stop is not None and re.search(options.stop, "".join(lines)):
                return 1
        else:
            messages += len(world.ledger.sent)
            digest ^= world.network.digest
    print(f"{options.count} seeds, {failures} failed; {messages} messages; digest {digest:08x}")
    return 1 if failures else 0


sys.exit(main())
