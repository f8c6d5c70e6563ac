"""The users of one configuration. To change them, build another table."""

import hashlib
import hmac
from typing import Final

from meshbroker.auth.access import Access
from meshbroker.config.settings import Settings
from meshbroker.config.sharing import GUEST, guest_of
from meshbroker.config.users import UserSettings
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import sized, to_bytes

_ARGON2: Final = "$argon2"
_MOST_HOSTS_LOGGED: Final = 100


class Password:
    """Given by its hash, or else as it is."""

    def __init__(self, password_hash: str | None, secret: str | None) -> None:
        self.password_hash = password_hash
        self.secret = secret
        self.known_digest = b""  # once the right password has been seen


class User:
    def __init__(self, settings: UserSettings) -> None:
        self.settings = settings
        self.name = settings.name
        self.tags = settings.tags
        given = [(settings.password_hash, settings.secret), (settings.old_password_hash, settings.old_secret)]
        # The second, if there is one, is on its way out.
        self.passwords = [Password(hashed, secret) for hashed, secret in given if hashed or secret]
        self.hashes = [hashed for hashed, _ in given if hashed]
        self.credential: object = (given[0], given[1])  # mypyc cannot compare nested tuples
        self._hosts_behind: set[str] = set()
        self.access: dict[str, Access] = {
            grant.vhost: Access(self.name, grant, self.tags, settings.nodes, settings.topics_in(grant.vhost))
            for grant in settings.grants
        }

    def remember(self, password_hash: str | None, digest: bytes) -> None:
        for password in self.passwords:
            if password_hash is not None and password.password_hash == password_hash:
                password.known_digest = digest

    def note_login(self, host: str, digest: bytes) -> None:
        """Tell the operator who still needs the old password: each host once, until a reload."""
        if len(self.passwords) < 2 or hmac.compare_digest(self.passwords[0].known_digest, digest):
            return
        if host not in self._hosts_behind and len(self._hosts_behind) < _MOST_HOSTS_LOGGED:
            self._hosts_behind.add(host)
            log.warning("user %r logged in with its old password, from %s", self.name, host)

    def access_to(self, vhost: str, refusal: Code) -> Access:
        if vhost not in self.access:
            raise AmqpError(refusal, f"access to vhost '{vhost}' refused for user '{self.name}'")
        return self.access[vhost]


class Users:
    """`key` is random and stays in memory, so the digests are of no use outside this process."""

    def __init__(self, settings: Settings, key: bytes, earlier: "Users | None" = None) -> None:
        given = settings.users or ((guest_of(settings),) if settings.is_open else ())
        self.is_open = settings.is_open
        self.only_guest = self.is_open and len(given) == 1
        self._guest_is_local = self.is_open or settings.guest_in_file is False
        self.by_name: dict[str, User] = {}
        self.key = key
        for each in given:
            known = None if earlier is None else earlier.by_name.get(each.name)
            if known is not None and known.settings is each:
                self.by_name[each.name] = known
                continue
            user = self.by_name[each.name] = User(each)
            for password in user.passwords:
                if password.secret is not None:
                    password.known_digest = self.digest(each.name, to_bytes(password.secret))
        self._typical_hash = _typical_hash(settings)

    def succeed(self, earlier: "Users") -> list[Access]:
        """Take over the passwords that are known, under the same key, and the rights that connections hold.

        Returns the rights that changed or were revoked.
        """
        changed: list[Access] = []
        for name, before in earlier.by_name.items():
            if self.by_name.get(name) is before:
                continue
            if name in self.by_name:
                for password in before.passwords:
                    self.by_name[name].remember(password.password_hash, password.known_digest)
            rights = self.by_name[name].access if name in self.by_name else {}
            for vhost, held in before.access.items():
                new = rights.get(vhost)
                if new is None:
                    held.revoke()
                    changed.append(held)
                    continue
                rights[vhost] = held
                if held.follow(new):
                    changed.append(held)
        return changed

    def agrees_with(self, earlier: "Users", name: str) -> bool:
        return same_credential(self.by_name.get(name), earlier.by_name.get(name))

    def objection_to_host(self, name: str, loopback: bool) -> str:
        """Only the file can open `guest` to the network: RabbitMQ's exports hold its known password."""
        kept_local = self.only_guest or (name == GUEST and self._guest_is_local)
        return "guest may log in from loopback only" if kept_local and not loopback else ""

    def why_refused(self, name: str) -> str:
        """For the log. An unknown name is left out, as it may be a password in the wrong place."""
        return f"wrong password for user {name!r}" if name in self.by_name else "no user has that name"

    def digest(self, name: str, password: bytes) -> bytes:
        return hashlib.blake2b(sized(to_bytes(name)) + password, key=self.key).digest()

    def recognise(self, name: str, digest: bytes) -> User | None:
        """The user, if the password is already known to be right."""
        user = self.by_name.get(name)
        if user is not None:
            for password in user.passwords:
                if hmac.compare_digest(password.known_digest, digest):
                    return user
        return None

    def decoy_for(self, user: User | None) -> str | None:
        """A hash to spend time on, so that a refusal takes as long whatever the name."""
        if user is not None and any(each.startswith(_ARGON2) for each in user.hashes):
            return None
        return self._typical_hash


def same_credential(now: User | None, before: User | None) -> bool:
    """Whether a login has the same outcome as it had."""
    return now is before if now is None or before is None else now.credential == before.credential


def _typical_hash(settings: Settings) -> str | None:
    """An argon2 hash with the costs that most users' have."""
    hashes = [user.password_hash or "" for user in settings.users]
    by_costs: dict[str, list[str]] = {}
    for each in hashes:
        if each.startswith(_ARGON2):
            by_costs.setdefault(each.rsplit("$", 2)[0], []).append(each)
    return max(by_costs.values(), key=len)[0] if by_costs else None
