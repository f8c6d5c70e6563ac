"""Policies."""

from starlette.responses import Response

from meshbroker.config.stored.entries import POLICY, Entry, Key
from meshbroker.manage.api.configured import delete, describe, edition, keys_of, list_entries, put
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.entries import bad_request, read_policy
from meshbroker.manage.requests.listing import single
from meshbroker.manage.requests.logins import ADMINISTRATOR, POLICYMAKER
from meshbroker.operations.amendment import require_policy_rights


def _key(call: Call) -> Key:
    return Key(POLICY, call.vhost().name, call.path.name("policy"))


def _require_rights(call: Call, new: Entry | None) -> None:
    if not call.caller.is_at_least(ADMINISTRATOR):
        require_policy_rights(call.actor().access, edition(call).visible.get(_key(call)), new)


async def _list(call: Call) -> Response:
    return await list_entries(call, keys_of(call, POLICY))


async def _show(call: Call) -> Response:
    return single(call, describe(edition(call), _key(call)))


async def _put(call: Call) -> Response:
    fields = await call.body()
    with bad_request():
        key, policy = read_policy(call.vhost().name, call.path.name("policy"), fields)
    _require_rights(call, policy)
    return await put(call, lambda: (key, policy))


async def _delete(call: Call) -> Response:
    _require_rights(call, None)
    return await delete(call, _key(call))


ROUTES = [
    route("GET", "/api/policies", _list),
    route("GET", "/api/policies/{vhost}", _list),
    route("GET", "/api/policies/{vhost}/{policy}", _show),
    route("PUT", "/api/policies/{vhost}/{policy}", _put, POLICYMAKER),
    route("DELETE", "/api/policies/{vhost}/{policy}", _delete, POLICYMAKER),
]
