"""Passwords that wait for their hash, which the driver works out on other threads.

Each has passed `Pacing`. One that is known to be right needs no hash. Identical ones share a check. The rest
take turns, by host and then by name, so that a flood from one host or for one name delays little but itself.
"""

from typing import Final

from meshbroker.auth.access import Access
from meshbroker.auth.pacing import RIGHT, SHARED, UNKNOWN, Applicant, Attempt, Pacing
from meshbroker.auth.users import Users
from meshbroker.broker.base.clock import Clock
from meshbroker.config.settings import Settings

MAX_WAITING: Final = 512
TOO_MANY_LOGINS: Final = "too many logins are waiting; try again"


class Check:
    """It passes if `password` matches one of `hashes`. If not, `decoy` is tried too, for the time alone."""

    def __init__(self, users: Users, attempt: Attempt) -> None:
        user = users.by_name.get(attempt.name)
        self.hashes: list[str] = user.hashes if user is not None else []
        self.decoy = users.decoy_for(user)
        self.host = attempt.host
        self.name = attempt.name
        self.password = attempt.password
        self.digest = attempt.digest
        self.users = users
        self.applicants: list[Applicant] = []
        self._tidy_at = 64

    def join(self, applicant: Applicant) -> None:
        if len(self.applicants) >= self._tidy_at:
            self._tidy_at = 64 + 2 * len(self.remaining())
        self.applicants.append(applicant)

    def remaining(self) -> list[Applicant]:
        self.applicants = [each for each in self.applicants if each.waiting]
        return self.applicants


class _Line:
    """One host's checks. A dict's order is the order of turns."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[Check]] = {}
        self.length = 0


class PasswordChecks:
    def __init__(self, clock: Clock, users: Users) -> None:
        self.users = users  # replaced at a reload
        self.waiting = 0
        self._pacing = Pacing(clock, self._look)
        self._lines: dict[str, _Line] = {}
        self._unfinished: dict[bytes, Check] = {}

    def configure(self, settings: Settings) -> list[Access]:
        """Follow the settings' users. Returns the rights that changed or were revoked."""
        earlier, self.users = self.users, Users(settings, self.users.key, self.users)
        return self.users.succeed(earlier)

    def submit(self, host: str, name: str, password: bytes, applicant: Applicant) -> None:
        attempt = Attempt(host, name, password, self.users.digest(name, password), applicant)
        if not password:
            applicant.answer(None)
        elif not self.users.only_guest:
            self._pacing.submit(attempt)
        elif not self._recognise(attempt):  # everybody knows guest's password
            applicant.answer(None)

    def take(self) -> Check | None:
        """The next check that anyone still waits for. The caller owes it a `finish`."""
        while self._lines:
            host = next(iter(self._lines))
            check = self._remove(host, next(iter(self._lines[host].by_name)))
            if check.remaining():
                return check
            del self._unfinished[check.digest]
        return None

    def finish(self, check: Check, matched: str | None) -> None:
        """`matched` is the hash that the password fits, if any."""
        del self._unfinished[check.digest]
        if not self.users.agrees_with(check.users, check.name):
            # A reload has changed the password, so the answer may be wrong either way.
            for applicant in check.remaining():
                self.submit(check.host, check.name, check.password, applicant)
            return
        user = self.users.by_name[check.name] if matched else None
        if user is not None:
            user.remember(matched, check.digest)
            user.note_login(check.host, check.digest)
        for applicant in check.remaining():
            applicant.answer(user)

    def _recognise(self, attempt: Attempt) -> bool:
        user = self.users.recognise(attempt.name, attempt.digest)
        if user is not None:
            user.note_login(attempt.host, attempt.digest)
            attempt.applicant.answer(user)
        return user is not None

    def _look(self, attempt: Attempt) -> int:
        if self._recognise(attempt):
            return RIGHT
        if attempt.digest in self._unfinished:
            self._unfinished[attempt.digest].join(attempt.applicant)
            return SHARED
        check = self._unfinished[attempt.digest] = Check(self.users, attempt)
        check.join(attempt.applicant)
        self._add(check)
        return UNKNOWN

    def _add(self, check: Check) -> None:
        line = self._lines.setdefault(check.host, _Line())
        line.by_name.setdefault(check.name, []).append(check)
        line.length += 1
        self.waiting += 1
        if self.waiting > MAX_WAITING:
            self._shed()

    def _shed(self) -> None:
        """Drop the oldest check of the busiest host's busiest name."""
        host = max(self._lines, key=lambda each: self._lines[each].length)
        by_name = self._lines[host].by_name
        check = self._remove(host, max(by_name, key=lambda each: len(by_name[each])))
        del self._unfinished[check.digest]
        for applicant in check.remaining():
            applicant.answered()

    def _remove(self, host: str, name: str) -> Check:
        """Take the oldest, and send both the name and the host to the back."""
        line = self._lines.pop(host)
        checks = line.by_name.pop(name)
        check = checks.pop(0)
        line.length -= 1
        self.waiting -= 1
        if checks:
            line.by_name[name] = checks
        if line.length:
            self._lines[host] = line
        return check
