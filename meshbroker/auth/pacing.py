"""How fast one address may try passwords for one name.

It paces the look at a password, and not the answer: a remembered one is recognised at once, so silence would
tell a guesser as much as a refusal does. For the same reason a password counts as wrong from when it is not
recognised, and not from when its hash says so, by which time its sender may have left or sent a hundred more.
"""

import ipaddress
from collections.abc import Callable
from functools import partial
from typing import Final

from meshbroker.auth.users import User
from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.log import log

FREE_FAILURES: Final = 5
FIRST_PAUSE_S: Final = 0.05
LONGEST_PAUSE_S: Final = 0.5
FORGET_AFTER_S: Final = 600.0
MAX_LANES: Final = 10_000
MAX_HELD: Final = 512
_REMEMBERED_GUESSES: Final = 8
_LONGER_THAN_ANY_NAME: Final = 256

# What a look at a password finds.
RIGHT: Final = 0
UNKNOWN: Final = 1  # it now waits for its hash
SHARED: Final = 2  # it waits for the hash of an identical one


class Applicant:
    """Whoever gave a password. It hears one answer, perhaps before `submit` returns."""

    def __init__(self, answered: Callable[[], None]) -> None:
        self.waiting = True
        self.checked = False  # stays so if too many were waiting
        self.user: User | None = None  # if the password is right
        self.answered = answered

    def answer(self, user: User | None) -> None:
        self.user, self.checked = user, True
        self.answered()


class Attempt:
    def __init__(self, host: str, name: str, password: bytes, digest: bytes, applicant: Applicant) -> None:
        self.host = host
        self.name = name
        self.password = password
        self.digest = digest
        self.applicant = applicant


class _Lane:
    """One address's attempts for one name, since its first failure."""

    def __init__(self) -> None:
        self.failures = 0
        self.failed_at = 0.0
        self.opens_at = 0.0
        self.guesses: list[bytes] = []  # the latest digests
        self.held: list[Attempt] = []
        self.timer: Timer | None = None

    def is_new(self, digest: bytes) -> bool:
        if digest in self.guesses:
            return False
        self.guesses = [*self.guesses[1 - _REMEMBERED_GUESSES :], digest]
        return True

    def fail(self, now: float) -> None:
        self.failures += 1
        self.failed_at = now
        if self.failures > FREE_FAILURES:
            doublings = min(self.failures - FREE_FAILURES - 1, 16)
            self.opens_at = now + min(FIRST_PAUSE_S * (1 << doublings), LONGEST_PAUSE_S)


class Pacing:
    """A right password clears nothing, or clients at a guesser's address would keep clearing its record."""

    def __init__(self, clock: Clock, look: Callable[[Attempt], int]) -> None:
        self._clock = clock
        self._look = look
        self._lanes: dict[tuple[str, str], _Lane] = {}  # the longest without a failure first
        self._holding: dict[_Lane, None] = {}
        self._held = 0

    def submit(self, attempt: Attempt) -> None:
        self._forget(MAX_LANES)
        key = (_network_of(attempt.host), attempt.name[:_LONGER_THAN_ANY_NAME])
        lane = self._lanes.get(key) or _Lane()
        lane.held.append(attempt)
        self._held += 1
        if lane.timer is None:
            self._release(key, lane)
        if self._held > MAX_HELD:
            self._shed()

    def _release(self, key: tuple[str, str], lane: _Lane) -> None:
        """Look at attempts up to the first new guess.

        A wrong password that comes again tells nobody anything. So however many clients retry an old one,
        those that have the new one wait for a single pause.
        """
        now = self._clock.now
        failed = False
        while lane.held and now >= lane.opens_at:
            attempt = lane.held.pop(0)
            self._held -= 1
            if not attempt.applicant.waiting:
                continue
            found = self._look(attempt)
            if found != RIGHT and lane.is_new(attempt.digest):
                failed = True
                break
            failed = failed or found == UNKNOWN
        if failed:
            self._note_failure(key, lane)
        if lane.held:
            self._holding[lane] = None
            lane.timer = Timer(self._clock, partial(self._release, key, lane))
            lane.timer.by(lane.opens_at)
        else:
            self._holding.pop(lane, None)
            lane.timer = None

    def _note_failure(self, key: tuple[str, str], lane: _Lane) -> None:
        lane.fail(self._clock.now)
        self._lanes.pop(key, None)
        self._forget(MAX_LANES - 1)
        self._lanes[key] = lane
        if lane.failures == FREE_FAILURES + 1:
            log.warning("slowing one user's logins from %s, after %d wrong passwords", key[0], lane.failures)

    def _forget(self, most: int) -> None:
        stale = self._clock.now - FORGET_AFTER_S
        while self._lanes:
            key = next(iter(self._lanes))
            if len(self._lanes) <= most and self._lanes[key].failed_at > stale:
                return
            del self._lanes[key]

    def _shed(self) -> None:
        """From the longest lane: those who have left, or else the oldest."""
        lane = max(self._holding, key=lambda each: len(each.held))
        before = len(lane.held)
        lane.held = [attempt for attempt in lane.held if attempt.applicant.waiting]
        if len(lane.held) == before:
            lane.held.pop(0).applicant.answered()
        self._held -= before - len(lane.held)


def _network_of(host: str) -> str:
    """One machine may use any address of its IPv6 /64."""
    if ":" not in host:
        return host
    ip = ipaddress.IPv6Address(host.strip("[]"))
    return str(ip.ipv4_mapped or ipaddress.IPv6Network((int(ip), 64), strict=False))
