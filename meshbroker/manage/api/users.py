"""Users, their permissions and their topic permissions."""

from functools import partial

from starlette.responses import Response

from meshbroker.config.stored.entries import PERMISSION, TOPIC, USER, Key
from meshbroker.manage.api.configured import amend, delete, describe, edition, keys_of, list_entries, put
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.requests.calls import Call, Handler, route
from meshbroker.manage.requests.entries import bad_request, read_permission, read_topic_permission, read_user
from meshbroker.manage.requests.listing import single
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.operations.amendment import Amendment


def _key(call: Call, kind: str) -> Key:
    return Key(kind, call.path.name("vhost", ""), call.path.name("user"))


async def _list(kind: str, call: Call) -> Response:
    return await list_entries(call, keys_of(call, kind))


async def _show(kind: str, call: Call) -> Response:
    return single(call, describe(edition(call), _key(call, kind)))


async def _delete(kind: str, call: Call) -> Response:
    return await delete(call, _key(call, kind))


async def _without_permissions(call: Call) -> Response:
    permitted = {key.name for key in keys_of(call, PERMISSION)}
    return await list_entries(call, [key for key in keys_of(call, USER) if key.name not in permitted])


async def _put_user(call: Call) -> Response:
    fields = await call.body()
    if "tags" not in fields.values:
        raise ApiError(400, 'tags is missing; for none, send "tags": []')
    with bad_request():
        user = await read_user(call, call.path.name("user"), fields)
    return await put(call, lambda: user)


async def _delete_users(call: Call) -> Response:
    fields = await call.body()
    if not fields.has("users"):
        raise ApiError(400, "users is missing")
    keys = [Key(USER, "", Fields({"users": name}).name("users")) for name in fields.items("users")]

    def change(amendment: Amendment) -> None:
        for key in keys:
            if amendment.get(key) is not None:
                amendment.delete(key)

    return await amend(call, change)


async def _put_permission(call: Call) -> Response:
    fields = await call.body()
    return await put(call, partial(read_permission, call.path.name("vhost"), call.path.name("user"), fields))


async def _put_topic(call: Call) -> Response:
    fields, vhost, user = await call.body(), call.path.name("vhost"), call.path.name("user")
    # To RabbitMQ, all that a user has in a virtual host are one resource.
    is_first = not any(key[:3] == (TOPIC, vhost, user) for key in edition(call).visible)
    return await amend(call, lambda each: each.put(*read_topic_permission(vhost, user, fields)) and is_first)


def _topics(call: Call) -> list[Key]:
    keys = keys_of(call, TOPIC)
    if call.path.has("exchange"):
        keys = [key for key in keys if key.exchange == call.path.name("exchange")]
    if not keys:
        raise ApiError(404, f"user '{call.path.name('user')}' has no such topic permission")
    return keys


async def _show_topics(call: Call) -> Response:
    return await list_entries(call, _topics(call))


async def _delete_topics(call: Call) -> Response:
    def change(amendment: Amendment) -> None:
        for key in _topics(call):
            amendment.delete(key)

    return await amend(call, change)


_HANDLERS: list[tuple[str, str, Handler]] = [
    ("GET", "users", partial(_list, USER)),
    ("GET", "users/without-permissions", _without_permissions),
    ("POST", "users/bulk-delete", _delete_users),
    ("GET", "users/{user}", partial(_show, USER)),
    ("PUT", "users/{user}", _put_user),
    ("DELETE", "users/{user}", partial(_delete, USER)),
    *(
        ("GET", f"{within}{name}", partial(_list, kind))
        for within in ("", "users/{user}/", "vhosts/{vhost}/")
        for name, kind in (("permissions", PERMISSION), ("topic-permissions", TOPIC))
    ),
    ("GET", "permissions/{vhost}/{user}", partial(_show, PERMISSION)),
    ("PUT", "permissions/{vhost}/{user}", _put_permission),
    ("DELETE", "permissions/{vhost}/{user}", partial(_delete, PERMISSION)),
    ("PUT", "topic-permissions/{vhost}/{user}", _put_topic),
    *(
        (method, f"topic-permissions/{{vhost}}/{{user}}{one}", handler)
        for one in ("", "/{exchange}")
        for method, handler in (("GET", _show_topics), ("DELETE", _delete_topics))
    ),
]
ROUTES = [route(method, f"/api/{path}", handler, ADMINISTRATOR) for method, path, handler in _HANDLERS]
