"""Who is signed in to the console.

A browser sends a cookie to every port of its host, so a cookie alone must open nothing. A session has two
secrets: the cookie, which no script can read, and a key, which only pages of this origin hold and send.
"""

import hashlib
import secrets
from dataclasses import dataclass

from meshbroker.auth.users import User, Users, same_credential

SESSION_S = 12 * 3600
MOST_FOR_A_USER = 32


@dataclass(frozen=True)
class _Session:
    user: User  # as it was at the sign-in
    ends_at: float

    def lasts(self, users: Users, now: float) -> bool:
        return now < self.ends_at and same_credential(users.by_name.get(self.user.name), self.user)


class Sessions:
    def __init__(self) -> None:
        self._by_digest: dict[bytes, _Session] = {}  # the oldest first

    def open(self, user: User, now: float) -> tuple[str, str]:
        """Returns the cookie and the key. It makes room among the user's own, so nobody ends another's."""
        own = [digest for digest, each in self._by_digest.items() if each.user.name == user.name]
        if len(own) >= MOST_FOR_A_USER:
            del self._by_digest[own[0]]
        cookie, key = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._by_digest[_digest(cookie, key)] = _Session(user, now + SESSION_S)
        return cookie, key

    def user_of(self, cookie: str, key: str, users: Users, now: float) -> User | None:
        """With the rights that it has now."""
        session = self._by_digest.get(_digest(cookie, key))
        if session is not None and session.lasts(users, now):
            return users.by_name[session.user.name]
        self.end(cookie, key)
        return None

    def end(self, cookie: str, key: str) -> None:
        self._by_digest.pop(_digest(cookie, key), None)

    def forget_ended(self, users: Users, now: float) -> None:
        self._by_digest = {digest: each for digest, each in self._by_digest.items() if each.lasts(users, now)}


def _digest(cookie: str, key: str) -> bytes:
    """So that the time which a look-up takes tells nothing of the secrets."""
    return hashlib.sha256(f"{cookie} {key}".encode()).digest()
