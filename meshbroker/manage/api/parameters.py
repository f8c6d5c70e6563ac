"""The config file's upstreams and routes, as RabbitMQ's parameters and static shovels. No password shows."""

from functools import partial

from starlette.responses import Response

from meshbroker.config.addresses import Url
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.health import health_of
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.listing import listing, single
from meshbroker.manage.requests.logins import ADMINISTRATOR, MONITORING
from meshbroker.routes.route import Route

_UPSTREAM = "federation-upstream"
_ONE = "/api/parameters/{component}/{vhost}/{name}"


def parameters(call: Call) -> list[Row]:
    vhosts = {vhost.name for vhost in call.vhosts()}
    return [
        {
            "component": _UPSTREAM,
            "vhost": each.vhost,
            "name": each.name,
            "value": {"uri": _uri(each.url), "max-hops": each.max_hops},
        }
        for each in call.context.settings.upstreams
        if each.vhost in vhosts and call.path.name("component", _UPSTREAM) == _UPSTREAM
    ]


def _uri(urls: tuple[Url, ...]) -> str | list[str]:
    """Some clients read only a string."""
    return str(urls[0]) if len(urls) == 1 else [str(url) for url in urls]


def _named(call: Call) -> Row:
    name = call.path.name("name")
    for row in parameters(call):
        if row["name"] == name:
            return row
    raise ApiError(404, f"no {call.path.name('component')} '{name}' in vhost '{call.vhost().name}'")


async def _list(call: Call) -> Response:
    return await listing(call, parameters(call), dict)


async def _show(call: Call) -> Response:
    return single(call, _named(call))


async def _refuse(call: Call) -> Response:
    if call.request.method == "DELETE":
        _named(call)
    raise ApiError(
        400,
        "federation upstreams and shovels are [[upstreams]] and [[routes]] in the node's config file; "
        "change them there, and run `meshbroker reload`",
    )


def _describe_shovel(backend: Backend, each: Route) -> Row:
    health = health_of(each)
    row = {"node": backend.context.name, "vhost": each.vhost.name, "name": each.name, "type": "static"}
    if health.state == "up":
        return row | {"state": "running", "blocked_status": "blocked" if each.obstacle else "running"}
    return row | {"state": "terminated", "reason": health.reason}


async def _list_shovels(call: Call) -> Response:
    vhosts = {vhost.name for vhost in call.vhosts()}
    routes = [each for each in call.backend.routes.values() if each.vhost.name in vhosts]
    return await listing(call, routes, partial(_describe_shovel, call.backend))


ROUTES = [
    route("GET", "/api/parameters", _list, ADMINISTRATOR),
    route("GET", "/api/parameters/{component}", _list, ADMINISTRATOR),
    route("GET", "/api/parameters/{component}/{vhost}", _list, ADMINISTRATOR),
    route("GET", _ONE, _show, ADMINISTRATOR),
    route("PUT", _ONE, _refuse, ADMINISTRATOR),
    route("DELETE", _ONE, _refuse, ADMINISTRATOR),
    route("GET", "/api/shovels", _list_shovels, MONITORING),
    route("GET", "/api/shovels/{vhost}", _list_shovels, MONITORING),
]
