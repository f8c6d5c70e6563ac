"""Password hashes: argon2, and the salted SHA-2 that RabbitMQ exports."""

import base64
import hashlib
import hmac
import re

import argon2
from argon2.exceptions import VerificationError

from meshbroker.config.errors import BadValue

# By prefix. What follows it is base64 of a salt, then the digest of that salt and the password.
RABBITMQ_KINDS = {"rabbitmq-sha256": hashlib.sha256, "rabbitmq-sha512": hashlib.sha512}

_RABBITMQ_SALT_BYTES = 4
# Light enough that a node can check hundreds of users' passwords within one handshake limit.
_HASHER = argon2.PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_MAX_MEMORY_KIB = 256 * 1024
_MAX_PASSES = 16
_MAX_LANES = 16
_ARGON2 = re.compile(
    r"\$argon2(?:id|i|d)\$v=19\$m=([1-9][0-9]{0,9}),t=([1-9][0-9]{0,9}),p=([1-9][0-9]{0,9})"
    r"\$([A-Za-z0-9+/]{11,})\$([A-Za-z0-9+/]{22,})"
)
_NO_HASH = (
    "is not a whole password hash; use the line that `meshbroker hash-password` prints, "
    'or a hash from RabbitMQ after "rabbitmq-sha256:" or "rabbitmq-sha512:"'
)


def hash_password(password: bytes) -> str:
    return _HASHER.hash(password)


def matches(password_hash: str, password: bytes) -> bool:
    """Slow on purpose, so not for the event loop. A hash that a store has damaged matches nothing."""
    kind, _, encoded = password_hash.partition(":")
    if kind in RABBITMQ_KINDS:
        raw = _decode(encoded)
        salt, digest = raw[:_RABBITMQ_SALT_BYTES], raw[_RABBITMQ_SALT_BYTES:]
        return hmac.compare_digest(RABBITMQ_KINDS[kind](salt + password).digest(), digest)
    try:
        return _HASHER.verify(password_hash, password)
    except (VerificationError, ValueError):
        return False


def check_form(password_hash: str, key: str) -> None:
    """Errors do not quote the value, which may be a password that was put there by mistake."""
    kind, _, encoded = password_hash.partition(":")
    if kind in RABBITMQ_KINDS:
        if len(_decode(encoded)) != _RABBITMQ_SALT_BYTES + RABBITMQ_KINDS[kind]().digest_size:
            raise BadValue(_NO_HASH, key=key)
        return
    match = _ARGON2.fullmatch(password_hash)
    if not match or not all(_decode(part + "=" * (-len(part) % 4)) for part in match.group(4, 5)):
        raise BadValue(_NO_HASH, key=key)
    memory_kib, passes, lanes = map(int, match.group(1, 2, 3))
    if not 8 * lanes <= memory_kib <= _MAX_MEMORY_KIB or passes > _MAX_PASSES or lanes > _MAX_LANES:
        raise BadValue(
            f"has costs outside what a login may take (m={_MAX_MEMORY_KIB}, t={_MAX_PASSES}, "
            f"p={_MAX_LANES}); make another with `meshbroker hash-password`",
            key=key,
        )


def _decode(text: str) -> bytes:
    """Empty unless the text is base64 exactly as an encoder writes it."""
    try:
        raw = base64.b64decode(text)
    except ValueError:
        return b""
    return raw if base64.b64encode(raw).decode() == text else b""
