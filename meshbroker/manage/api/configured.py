"""What the endpoints for the catalog share: its entries in RabbitMQ's terms, and the way to change them."""

from collections.abc import Callable

from starlette.responses import Response

from meshbroker.config.stored.entries import POLICY, RIGHTS, USER, VHOST, Entry, Key, facts_of
from meshbroker.config.users import UserSettings
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row
from meshbroker.manage.requests.calls import Call
from meshbroker.manage.requests.entries import ALGORITHMS, DEFAULT_ALGORITHM, bad_request
from meshbroker.manage.requests.listing import listing
from meshbroker.operations.amendment import Amendment
from meshbroker.operations.catalog import Edition


def edition(call: Call) -> Edition:
    return call.backend.node.catalog.now


def describe(now: Edition, key: Key) -> Row:
    """Only the file's, and the built-in `guest`, have a `source`: clients compare other rows whole."""
    entry = now.visible.get(key)
    if entry is None:
        raise ApiError(404, f"{key.describe()} does not exist")
    facts, source = facts_of(entry), now.source_of(key)
    row: Row
    if key.kind == VHOST:
        facts["default_queue_type"] = facts["default_queue_type"] or "classic"
        row = {"name": key.vhost, **facts, "metadata": facts, "tracing": False}
    elif isinstance(entry, UserSettings):
        # The file's hashes stay in the file. A stored one is needed to restore its user from an export.
        row = {"name": key.name, **_hash_of(entry.password_hash if source == "api" else None)}
        row |= {"tags": facts["tags"], "limits": {}} | ({"nodes": facts["nodes"]} if entry.nodes else {})
    elif key.kind == POLICY:
        row = {"vhost": key.vhost, "name": key.name, "apply-to": facts.pop("apply_to"), **facts}
    else:
        row = {"user": key.name, "vhost": key.vhost, **facts}
        row |= {"exchange": key.exchange} if hasattr(entry, "exchange") else {}
    return row | {"source": source} if source == "file" or (source, key.kind) == ("default", USER) else row


def _hash_of(hashed: str | None) -> Row:
    if hashed is None:
        return {"password_hash": "", "hashing_algorithm": DEFAULT_ALGORITHM}
    name = next(name for name, prefix in ALGORITHMS.items() if hashed.startswith(prefix))
    return {"password_hash": hashed.removeprefix(ALGORITHMS[name]), "hashing_algorithm": name}


def keys_of(call: Call, kind: str) -> list[Key]:
    """Those of the path's virtual host and user, if it has them, that the caller may see."""
    now = edition(call)
    vhosts = {"", *(vhost.name for vhost in call.vhosts())}
    keys = [key for key in now.visible if key.kind == kind and key.vhost in vhosts]
    if kind in RIGHTS and call.path.has("user"):
        user = describe(now, Key(USER, "", call.path.name("user")))["name"]
        keys = [key for key in keys if key.name == user]
    return sorted(keys) if kind != POLICY else keys


async def list_entries(call: Call, keys: list[Key]) -> Response:
    now = edition(call)
    return await listing(call, keys, lambda key: describe(now, key))


def take_effect(call: Call, amended: Edition) -> None:
    """In a turn."""
    users = call.backend.password_checks
    call.caller.confirm(users.users)
    with bad_request():
        call.backend.node.amend(amended, call.caller.name)
    call.backend.sessions.forget_ended(users.users, call.context.clock.now)


async def amend(call: Call, change: Callable[[Amendment], object]) -> Response:
    """`change` returns True if it has made something new."""
    amendment = Amendment(edition(call), call.caller.name)
    with bad_request():
        created = change(amendment) is True
    amended = amendment.edition()
    call.backend.turn(lambda: take_effect(call, amended))
    await call.backend.committed(call.backend.node.catalog.ticket)
    return Response(status_code=201 if created else 204)


async def put(call: Call, read: Callable[[], tuple[Key, Entry]]) -> Response:
    return await amend(call, lambda amendment: amendment.put(*read()))


async def delete(call: Call, key: Key) -> Response:
    return await amend(call, lambda amendment: amendment.delete(key))
