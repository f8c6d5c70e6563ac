"""Which of RabbitMQ's features a node has. What it lacks is listed as empty, and a write says why not."""

from functools import partial

from starlette.responses import Response

from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing
from meshbroker.manage.requests.logins import ADMINISTRATOR

_FLAGS = {
    "detailed_queues_endpoint": "GET /api/queues/detailed",
    "implicit_default_bindings": "Each queue is bound to the default exchange",
    "quorum_queue": "Queues of the type quorum",
    "stream_queue": "Listed for clients that do not start without it. There are no streams",
    "virtual_host_metadata": "A virtual host's description, tags and default queue type",
}
_LISTS = (
    *("deprecated-features", "deprecated-features/used", "extensions", "global-parameters"),
    *("operator-policies", "operator-policies/{vhost}", "vhost-limits", "vhost-limits/{vhost}"),
    *("user-limits", "user-limits/{user}"),
)
_OBJECTS = {
    "global-parameters/{name}": "a node has no global parameters",
    "operator-policies/{vhost}/{name}": "a node has no operator policies; use a policy",
    "vhost-limits/{vhost}/{name}": "a virtual host has no limits; see [limits] in the config file",
    "user-limits/{user}/{name}": "a user has no limits; see [limits] in the config file",
}
_ACTIONS = {
    ("PUT", "cluster-name"): "the cluster's name is node.name in the config file",
    ("POST", "rebalance/queues"): "a queue has no replicas to move; a standby covers the whole node",
    ("POST", "queues/{vhost}/{queue}/actions"): "a queue has no mirrors; a standby covers the whole node",
}


def _describe_flag(name: str) -> Row:
    fixed = {"state": "enabled", "stability": "required", "provided_by": "meshbroker", "doc_url": ""}
    return {"name": name, "desc": _FLAGS[name], **fixed}


async def _list_flags(call: Call) -> Response:
    return await listing(call, _FLAGS, _describe_flag)


async def _enable_flag(call: Call) -> Response:
    call.path.choice("flag", tuple(_FLAGS))  # each is always enabled
    return Response(status_code=204)


async def _list_none(call: Call) -> Response:
    call.vhosts()  # one that is named must exist
    return await listing(call, list[Row](), dict)


async def _refuse(status: int, reason: str, call: Call) -> Response:
    raise ApiError(status, reason)


ROUTES = [
    route("GET", "/api/feature-flags", _list_flags),
    route("PUT", "/api/feature-flags/{flag}/enable", _enable_flag, ADMINISTRATOR),
    *(route("GET", f"/api/{path}", _list_none) for path in _LISTS),
    *(
        route(method, f"/api/{path}", partial(_refuse, status, reason))
        for path, reason in _OBJECTS.items()
        for method, status in (("GET", 404), ("DELETE", 404), ("PUT", 400))
    ),
    *(route(method, f"/api/{path}", partial(_refuse, 400, why)) for (method, path), why in _ACTIONS.items()),
]
