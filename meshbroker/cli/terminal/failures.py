"""How a command fails: one line, and a status that tells a script why."""

import re
import sys
from enum import IntEnum

from meshbroker.cli.terminal.escaping import escaped

# Greedy, since a password that was not percent-encoded may hold anything.
_PASSWORD_IN_URL = re.compile(r"(\b(?:https?|amqps?):/+[^:/\s]*):.*@", re.IGNORECASE)


class Status(IntEnum):
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    DENIED = 4
    NOT_FOUND = 5
    PROBLEM = 6
    UNROUTABLE = 7
    EMPTY = 8


class Failure(Exception):
    def __init__(self, message: str, status: Status = Status.FAILED) -> None:
        super().__init__(message)
        self.status = status


def report(message: str) -> None:
    """A message may repeat an argument, and that may be a URL that was put in the wrong place."""
    print(_PASSWORD_IN_URL.sub(r"\1:***@", escaped(message)), file=sys.stderr)
