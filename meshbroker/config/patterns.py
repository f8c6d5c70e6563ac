"""A user's regular expression, searched for in names within a bound.

Python's `re` says what is a pattern, and `regex` runs it, because only that can give up. The core may import
neither that package nor a clock, so this module stays plain Python. Time decides only whether a match is
given up, never what it finds.
"""

import re
import threading
import warnings
from functools import lru_cache
from time import thread_time
from typing import Any

MATCH_ANYTHING = (".*", "^.*")
MATCH_S = 0.01  # an ordinary match takes a few microseconds
_SLOW_S = 0.00025
_HURRY_AFTER_S = 0.05  # of slow matches in one turn
_REFUSE_AFTER_S = 0.1
_CACHED_NAMES = 1024
_MOST_UNROLLED = 50_000
_LONGEST_QUOTE = 80  # leaves room for the name in an AMQP reply
# To `regex`, a{d} is a fuzzy match and [a[:digit:]] holds a class. To Python, both are plain characters.
_TOKEN = re.compile(r"\\N\{[^}]*\}|\\.|\{[0-9]*,?[0-9]*\}|(?P<plain>\{|(?<=\[):)", re.DOTALL)
_catching_warnings = threading.Lock()  # the filters are global, and a reload has its own thread


class BadPattern(ValueError):
    """Its text completes a sentence that starts with what holds the pattern."""


class Overrun(Exception):
    """Nobody knows whether the pattern is in the name, so whatever depends on that must be refused."""

    def __init__(self, pattern: str, name: str) -> None:
        quote = pattern if len(pattern) <= _LONGEST_QUOTE else pattern[:_LONGEST_QUOTE] + "..."
        super().__init__(f"the pattern '{quote}' takes too long on the name {name!r}")


class _Turn(threading.local):
    """What slow matches have cost the node that runs on this thread."""

    def __init__(self) -> None:
        self.spent_s: dict[Pattern, float] = {}


_turn = _Turn()


def begin_turn() -> None:
    _turn.spent_s.clear()


class Pattern:
    def __init__(self, text: str, ignore_case: bool = False) -> None:
        """Raises BadPattern."""
        self.text = text
        self.verdicts: dict[str, bool] = {}  # of recent names; a hot path may look here first
        self._overruns: set[str] = set()
        self._compiled = _compile(text, ignore_case)

    def found_in(self, name: str, limit_s: float | None = None) -> bool:
        """Raises Overrun. Work that is no part of a turn gives a limit; the rest shares the turn's time."""
        verdict = self.verdicts.get(name)
        if verdict is not None:
            return verdict
        allowed_s = self._share_s() if limit_s is None else limit_s
        if not allowed_s or (name in self._overruns and allowed_s <= MATCH_S):
            raise Overrun(self.text, name)
        verdict, spent_s = self._search(name, allowed_s)
        if limit_s is None and spent_s > _SLOW_S:
            _turn.spent_s[self] = _turn.spent_s.get(self, 0.0) + spent_s
        if len(self.verdicts) + len(self._overruns) >= _CACHED_NAMES:
            self.verdicts.clear()
            self._overruns.clear()
        if verdict is None:
            if allowed_s >= MATCH_S:  # a hurried match may do better in another turn
                self._overruns.add(name)
            raise Overrun(self.text, name)
        self.verdicts[name] = verdict
        return verdict

    def _share_s(self) -> float:
        """Only a pattern that has been slow in this turn gets less: enough for ordinary names, then none."""
        total_s = sum(_turn.spent_s.values()) if self in _turn.spent_s else 0.0
        if total_s < _HURRY_AFTER_S:
            return MATCH_S
        return _SLOW_S if total_s < _REFUSE_AFTER_S else 0.0

    def _search(self, name: str, limit_s: float) -> tuple[bool | None, float]:
        """The verdict, if there is one, and the processor time that it took.

        The timeout also runs while this thread does not, so only the thread's own time counts. A virtual
        machine's pause can pass for that too, so no one attempt counts for enough to give up.
        """
        spent_s = 0.0
        while spent_s < 1.5 * limit_s:
            began = thread_time()
            try:
                verdict = self._compiled.search(name, timeout=limit_s, concurrent=False) is not None
            except TimeoutError:
                verdict = None
            spent_s += min(thread_time() - began, limit_s)
            if verdict is not None:
                return verdict, spent_s
        return None, spent_s


@lru_cache(maxsize=1024)
def shared_pattern(text: str) -> Pattern:
    """For those of the file, where many users may have the same one, and most outlast a reload."""
    return Pattern(text)


def _compile(text: str, ignore_case: bool) -> Any:
    # Many nodes never need it. A wheel's build has neither the package nor its stubs.
    import regex  # type: ignore[import-not-found, import-untyped, unused-ignore]

    try:
        # Python only warns about [[:alpha:]], and then matches something else than RabbitMQ would.
        with _catching_warnings, warnings.catch_warnings(action="error"):
            parsed = re._parser.parse(text)  # type: ignore[attr-defined]
            re.compile(text)
        if _unrolled_size(parsed) <= _MOST_UNROLLED + len(text):
            escaped = _TOKEN.sub(lambda token: "\\" + token[0] if token["plain"] else token[0], text)
            flags = regex.VERSION0 | (regex.IGNORECASE if ignore_case else 0)
            return regex.compile(escaped, flags, cache_pattern=False)
    except (re.error, regex.error, Warning, OverflowError, RecursionError, ValueError) as error:
        raise BadPattern(f"is not a Python regular expression ({str(error)!r})") from None
    raise BadPattern("is a regular expression with too many repeats")


def _unrolled_size(part: Any) -> int:
    """Compiling has no timeout, and writes out what each repeat must match."""
    match part:
        case (operator, (int(least), _, repeated)) if str(operator).endswith("_REPEAT"):
            return (least + 1) * _unrolled_size(repeated)
        case tuple() | list():
            return max(1, sum(map(_unrolled_size, part)))
    return _unrolled_size(part.data) if hasattr(part, "data") else 0
