"""Whoever waits to hear whether a password is right."""

from collections.abc import Callable

from meshbroker.auth.users import User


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
