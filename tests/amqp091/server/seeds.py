"""Which seeds a random test plays."""

import os


def seeds(first, last):
    """The usual ones, unless the environment names others: SEEDS=100-600, or SEEDS=7."""
    start, _, end = os.environ.get("SEEDS", f"{first}-{last}").partition("-")
    return range(int(start), int(end or start) + 1)
