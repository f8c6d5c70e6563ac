"""Passwords that wait for their hash, which the driver works out on other threads.

A password that is known to be right does not wait. Identical ones share a check. The rest take turns, by
host and then by name, so that a flood from one host or for one name delays little but itself.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.session.users import User, Users

MAX_WAITING: Final = 512


class Applicant:
    """Whoever gave a password. It hears one answer, perhaps before `submit` returns."""

    def is_waiting(self) -> bool:
        raise NotImplementedError

    def admit(self, user: User) -> None:
        raise NotImplementedError

    def refuse(self) -> None:
        raise NotImplementedError

    def turn_away(self) -> None:
        """Too many are waiting, and the password was not looked at."""
        raise NotImplementedError


class Enquiry(Applicant):
    """An applicant from outside the core, which cannot subclass what is compiled."""

    def __init__(self, answered: Callable[[], None]) -> None:
        self.waiting = True
        self.checked = False
        self.user: User | None = None
        self._answered = answered

    def is_waiting(self) -> bool:
        return self.waiting

    def admit(self, user: User) -> None:
        self.user = user
        self.refuse()

    def refuse(self) -> None:
        self.checked = True
        self._answered()

    def turn_away(self) -> None:
        self._answered()


class Check:
    """It passes if `password` matches `password_hash`. If not, `decoy` is tried too, for the time alone."""

    def __init__(self, user: User | None, decoy: str | None, password: bytes, digest: bytes) -> None:
        self.user = user
        self.password_hash = user.password_hash if user is not None else None
        self.decoy = decoy
        self.password = password
        self.digest = digest
        self.applicants: list[Applicant] = []
        self._tidy_at = 64

    def join(self, applicant: Applicant) -> None:
        if len(self.applicants) >= self._tidy_at:
            self._tidy_at = 64 + 2 * len(self.remaining())
        self.applicants.append(applicant)

    def remaining(self) -> list[Applicant]:
        self.applicants = [each for each in self.applicants if each.is_waiting()]
        return self.applicants


class _Line:
    """One host's checks. A dict's order is the order of turns."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[Check]] = {}
        self.length = 0


class PasswordChecks:
    def __init__(self) -> None:
        self.waiting = 0
        self._lines: dict[str, _Line] = {}
        self._unfinished: dict[bytes, Check] = {}

    def submit(self, users: Users, host: str, name: str, password: bytes, applicant: Applicant) -> None:
        digest = users.digest(name, password)
        user = users.recognise(name, digest)
        if user is not None:
            applicant.admit(user)
        elif users.only_guest or not password:
            applicant.refuse()
        elif digest in self._unfinished:
            self._unfinished[digest].join(applicant)
        else:
            user = users.by_name.get(name)
            check = self._unfinished[digest] = Check(user, users.decoy_for(user), password, digest)
            check.join(applicant)
            self._add(host, name, check)

    def take(self) -> Check | None:
        """The next check that anyone still waits for. The caller owes it a `finish`."""
        while self._lines:
            host = next(iter(self._lines))
            check = self._remove(host, next(iter(self._lines[host].by_name)))
            if check.remaining():
                return check
            del self._unfinished[check.digest]
        return None

    def finish(self, check: Check, passed: bool) -> None:
        del self._unfinished[check.digest]
        user = check.user if passed else None
        if user is not None:
            user.known_digest = check.digest
        for applicant in check.remaining():
            if user is not None:
                applicant.admit(user)
            else:
                applicant.refuse()

    def _add(self, host: str, name: str, check: Check) -> None:
        line = self._lines.setdefault(host, _Line())
        line.by_name.setdefault(name, []).append(check)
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
            applicant.turn_away()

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
