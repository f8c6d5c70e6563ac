"""The catalog's entries, read from a request's fields."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from meshbroker.config.errors import BadValue, ConfigError
from meshbroker.config.hashes import RABBITMQ_KINDS, check_form, hash_password, matches
from meshbroker.config.stored.entries import PERMISSION, POLICY, TOPIC, USER, VHOST, Entry, Key
from meshbroker.config.stored.policies import policy_from
from meshbroker.config.topology import VhostSettings
from meshbroker.config.users import PermissionSettings, TopicPermissionSettings, UserSettings
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import plain
from meshbroker.manage.requests.calls import Call
from meshbroker.wire.values.scalars import to_bytes

ARGON2 = "argon2"
# By the name in a request, the prefix of such a hash here.
ALGORITHMS = {kind.replace("rabbitmq-", "rabbit_password_hashing_"): f"{kind}:" for kind in RABBITMQ_KINDS}
ALGORITHMS[ARGON2] = ""
DEFAULT_ALGORITHM = "rabbit_password_hashing_sha256"
_MOST_TAGS = 32
_MOST_TEXT_BYTES = 16 << 10


@contextmanager
def bad_request() -> Iterator[None]:
    try:
        yield
    except (BadValue, ConfigError) as error:
        raise ApiError(400, str(error)) from None
    except UnicodeError:
        raise ApiError(400, "names and text must be UTF-8") from None


def read_vhost(name: str, fields: Fields, was: Entry | None) -> tuple[Key, Entry]:
    """As in RabbitMQ, only its defaults outlast a request that leaves them out."""
    given = {
        key.replace("defaultqueuetype", "default_queue_type"): v
        for key, v in fields.values.items()
        if v not in (None, "", [])
    }
    fields = Fields(fields.inner("metadata").values | given)
    _refuse_unmet(fields, "limits", "protected_from_deletion")
    if fields.flag("tracing"):
        raise ApiError(400, "tracing is set, and a node has none; leave it out")
    queue_type: str | None = fields.name("default_queue_type", "")
    if queue_type in ("", "undefined"):
        queue_type = was.default_queue_type if isinstance(was, VhostSettings) else None
    vhost = VhostSettings(
        name, queue_type, description=_text(fields, "description", ""), tags=_list(fields, "tags")
    )
    limit = fields.values.get("default_delivery_limit")
    if limit is None:
        limit = was.default_delivery_limit if isinstance(was, VhostSettings) else None
    elif type(limit) is not int:
        raise ApiError(400, "default_delivery_limit must be an integer")
    return Key(VHOST, name), replace(vhost, default_delivery_limit=limit)


async def read_user(call: Call, name: str, fields: Fields) -> tuple[Key, Entry]:
    """With no password, it can log in only by a certificate. `secret` is set if that is its password."""
    key = Key(USER, "", name)
    _refuse_unmet(fields, "limits")
    was = call.backend.node.catalog.now.visible.get(key)
    tags, nodes = _list(fields, "tags"), _list(fields, "nodes")
    if not fields.has("nodes") and "link" in tags and isinstance(was, UserSettings):
        nodes = was.nodes  # RabbitMQ's tools do not know of them
    user = UserSettings(name, tags=tags, nodes=nodes, stored=True)
    password, hashed = fields.raw("password", ""), _text(fields, "password_hash", "")
    if password and hashed:
        raise ApiError(400, "both password and password_hash are set; keep one")
    if hashed:
        algorithm = fields.name("hashing_algorithm", "") or DEFAULT_ALGORITHM
        algorithm = {"SHA256": DEFAULT_ALGORITHM, "SHA512": DEFAULT_ALGORITHM[:-3] + "512"}.get(
            algorithm, algorithm
        )
        if algorithm not in ALGORITHMS:
            raise ApiError(
                400, f"hashing_algorithm must be one of {', '.join(ALGORITHMS)}; or send a password"
            )
        hashed = ALGORITHMS[algorithm] + hashed
        try:
            check_form(hashed, "password_hash")
        except BadValue:
            raise ApiError(400, f"password_hash is no usable hash of the kind {algorithm}") from None
    if not (password or hashed) and fields.has("source") and isinstance(was, UserSettings):
        password, hashed = to_bytes(was.secret or ""), was.password_hash or ""  # an export withheld it
    if password or hashed:
        earlier = was if isinstance(was, UserSettings) else user
        user = await call.backend.controls.hashing(partial(_with_password, user, earlier, password, hashed))
    return key, user


def _with_password(user: UserSettings, was: UserSettings, password: bytes, hashed: str) -> UserSettings:
    """A password that is set again keeps its hash, so that nobody is signed out by that."""
    if password and was.password_hash and matches(was.password_hash, password):
        return replace(user, password_hash=was.password_hash)
    hashed = hashed or hash_password(password)
    is_secret = was.secret is not None and matches(hashed, to_bytes(was.secret))
    return replace(user, password_hash=hashed, secret=was.secret if is_secret else None)


def read_permission(vhost: str, user: str, fields: Fields) -> tuple[Key, Entry]:
    patterns = (_text(fields, key) for key in ("configure", "write", "read"))
    return Key(PERMISSION, vhost, user), PermissionSettings(vhost, *patterns)


def read_topic_permission(vhost: str, user: str, fields: Fields) -> tuple[Key, Entry]:
    topic = TopicPermissionSettings(
        fields.name("exchange"), vhost, _text(fields, "write"), _text(fields, "read")
    )
    return Key(TOPIC, vhost, user, topic.exchange), topic


def read_policy(vhost: str, name: str, fields: Fields) -> tuple[Key, Entry]:
    apply_to = fields.name("apply-to", "") or "all"
    priority = fields.values.get("priority") or 0
    if isinstance(priority, str) and len(priority) < 12 and priority.removeprefix("-").isdecimal():
        priority = int(priority)
    if type(priority) is not int:
        raise ApiError(400, "priority must be an integer")
    definition = plain(fields.table("definition"))
    if not definition:
        raise ApiError(400, "definition is missing or empty")
    return Key(POLICY, vhost, name), policy_from(
        vhost, name, _text(fields, "pattern"), apply_to, priority, definition
    )


def _text(fields: Fields, key: str, default: str | None = None) -> str:
    raw = fields.raw(key, default)
    if len(raw) > _MOST_TEXT_BYTES:
        raise ApiError(400, f"{key} must be at most {_MOST_TEXT_BYTES} bytes long")
    return raw.decode()


def _list(fields: Fields, key: str) -> tuple[str, ...]:
    """From a list, or from text with commas."""
    value = fields.values.get(key)
    items = value.split(",") if isinstance(value, str) else fields.items(key)
    if len(items) > _MOST_TAGS:
        raise ApiError(400, f"{key} must have at most {_MOST_TAGS} items")
    words = (Fields({key: item}).name(key).encode().decode().strip() for item in items)
    return tuple(dict.fromkeys(filter(None, words)))


def _refuse_unmet(fields: Fields, *keys: str) -> None:
    for key in keys:
        if fields.values.get(key):
            raise ApiError(400, f"{key} is set, and a node could not keep to that; leave it out")
