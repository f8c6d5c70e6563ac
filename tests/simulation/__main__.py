"""python -m tests.simulation FIRST COUNT [--focus FEATURE] [--jobs N] [--stop [PATTERN]] [--trace]"""

import argparse
import re
import sys
import traceback
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context

from tests.simulation.focus import FOCI
from tests.simulation.run import simulate
from tests.simulation.timeline import Violation

_SEEDS_PER_TASK = 20


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description="Simulate some seeds.")
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--focus", choices=FOCI, help="bend every plan towards one feature")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share the seeds")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    parser.add_argument(
        "--stop",
        nargs="?",
        const="",
        metavar="PATTERN",
        help="stop at the first failure, or the first to match",
    )
    options = parser.parse_args()
    if options.jobs < 1 or (options.trace and options.jobs > 1):
        parser.error("--jobs must be at least 1, and 1 with --trace")
    return options


def attempt(options, seed):
    """Returns what went wrong, the number of messages, and a digest of the run."""
    try:
        world = simulate(seed, options.trace, options.focus)
    except Exception as error:
        expected = isinstance(error, Violation)
        lines = traceback.format_exception_only(error) if expected else traceback.format_exception(error)
        return "".join(lines), 0, 0
    return "", len(world.ledger.sent), world.network.digest


def main():
    options = parse()
    seeds = range(options.first, options.first + options.count)
    failures = messages = digest = 0
    with get_context("fork").Pool(options.jobs) if options.jobs > 1 else nullcontext() as pool:
        run = map if pool is None else partial(pool.imap, chunksize=_SEEDS_PER_TASK)
        for failure, its_messages, its_digest in run(partial(attempt, options), seeds):
            messages += its_messages
            digest ^= its_digest
            if failure:
                failures += 1
                print(failure, flush=True)
                if options.stop is not None and re.search(options.stop, failure):
                    return 1
    print(f"{options.count} seeds, {failures} failed; {messages} messages; digest {digest:08x}")
    return 1 if failures else 0


sys.exit(main())
