"""Asking before what cannot be undone."""

import sys

from meshbroker.cli.terminal.escaping import escaped
from meshbroker.cli.terminal.failures import Failure, Status


def confirm(act: str, yes: bool) -> None:
    """`act` completes "this would". A script has to say yes beforehand."""
    if yes:
        return
    if sys.stdin is None or not sys.stdin.isatty():
        raise Failure(f"this would {act}; add --yes to do it", Status.USAGE)
    print(escaped(f"This would {act}. Go on? [y/N] "), end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("nothing was changed")
