"""What lives in the config file alone, in RabbitMQ's terms. It can be read here, and holds no secret."""

from collections.abc import Callable

from starlette.responses import Response

from meshbroker.config.topology import PolicySettings
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row
from meshbroker.manage.requests.calls import Call, Handler, route
from meshbroker.manage.requests.listing import listing
from meshbroker.manage.requests.logins import ADMINISTRATOR

_NOT_DEFINITION = ("name", "pattern", "vhost", "priority", "apply_to")


def users(call: Call) -> list[Row]:
    return [
        {"name": name, "tags": user.tags} for name, user in call.backend.password_checks.users.by_name.items()
    ]


def permissions(call: Call) -> list[Row]:
    return [
        {"user": name, **vars(access.permissions)}
        for name, user in call.backend.password_checks.users.by_name.items()
        for access in user.access.values()
    ]


def policies(call: Call) -> list[Row]:
    return [_describe_policy(policy) for vhost in call.vhosts() for policy in vhost.policies.all]


def parameters(call: Call) -> list[Row]:
    vhosts = {vhost.name for vhost in call.vhosts()}
    return [
        {
            "component": "federation-upstream",
            "vhost": each.vhost,
            "name": each.name,
            "value": {"uri": [str(url) for url in each.url], "max-hops": each.max_hops},
        }
        for each in call.context.settings.upstreams
        if each.vhost in vhosts
    ]


def _describe_policy(policy: PolicySettings) -> Row:
    return {
        "vhost": policy.vhost,
        "name": policy.name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "priority": policy.priority,
        "definition": definition_of(policy),
    }


def definition_of(policy: PolicySettings) -> Row:
    return {
        key.removesuffix("_ms").replace("_", "-"): value
        for key, value in vars(policy).items()
        if key not in _NOT_DEFINITION and value is not None
    }


def _lister(rows: Callable[[Call], list[Row]]) -> Handler:
    return lambda call: listing(call, rows(call), dict)


async def _refuse(call: Call) -> Response:
    raise ApiError(400, "this lives in the node's config file; change it there, and run `meshbroker reload`")


ROUTES = [
    route("GET", "/api/users", _lister(users), ADMINISTRATOR),
    route("GET", "/api/permissions", _lister(permissions), ADMINISTRATOR),
    route("GET", "/api/parameters", _lister(parameters), ADMINISTRATOR),
    route("GET", "/api/policies", _lister(policies)),
    route("GET", "/api/policies/{vhost}", _lister(policies)),
    *(
        route(method, f"/api/{path}", _refuse)
        for method in ("PUT", "DELETE")
        for path in (
            "users/{name}",
            "vhosts/{name}",
            "permissions/{vhost}/{name}",
            "policies/{vhost}/{name}",
            "parameters/{component}/{vhost}/{name}",
        )
    ),
]
