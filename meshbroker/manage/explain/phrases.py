"""The small parts of an explanation."""

from dataclasses import dataclass
from datetime import UTC, datetime

from meshbroker.broker.base.clock import Clock

OK = "ok"
INFO = "info"
PROBLEM = "problem"


@dataclass(frozen=True)
class Line:
    text: str
    level: str


def count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def span(milliseconds: int) -> str:
    return f"{milliseconds} ms" if milliseconds % 1000 else f"{milliseconds // 1000} s"


def since(moment: float, clock: Clock) -> str:
    """In UTC, like the log."""
    form = "%H:%M:%S" if clock.now - moment < 12 * 3600 else "%Y-%m-%d %H:%M"
    return f"since {datetime.fromtimestamp(clock.wall(moment), UTC).strftime(form)} UTC"
