"""Retiring the node, and agreeing to be another's heir."""

from functools import partial

from starlette.responses import Response

from meshbroker.config.checks import NODE_NAME
from meshbroker.log import audit
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import reply
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR

_MOST_LINES = 100


async def _start(call: Call) -> Response:
    heir = (await call.body()).name("to")
    if call.backend.turn(partial(call.backend.retirement.start, heir)):
        audit(call.caller.name, "retire", "node", call.context.name, to=heir)
    return await _show(call)


async def _undo(call: Call) -> Response:
    ticket = call.backend.turn(call.backend.retirement.undo)
    if ticket:
        audit(call.caller.name, "unretire", "node", call.context.name)
    await call.backend.committed(ticket)
    return await _show(call)


async def _show(call: Call) -> Response:
    retirement = call.backend.retirement
    return reply(
        {
            "node": call.context.name,
            "to": retirement.heir or None,
            "stage": retirement.stage,
            "messages": retirement.messages,
            "in_transfer": retirement.in_transfer,
            "waiting_for": retirement.waits[:_MOST_LINES],
            "problems": retirement.problems[:_MOST_LINES],
        }
    )


async def _agree(agreed: bool, call: Call) -> Response:
    node = call.path.name("node")
    if not NODE_NAME.fullmatch(node):
        raise ApiError(400, f"{node!r} is no node's name")
    ticket = call.backend.turn(partial(call.backend.agent.heir_to.put, ("", node), agreed))
    audit(call.caller.name, "inherit" if agreed else "disinherit", "node", node)
    await call.backend.committed(ticket)
    return Response(status_code=204)


ROUTES = [
    route("GET", "/api/retirement", _show, ADMINISTRATOR),
    route("POST", "/api/retirement", _start, ADMINISTRATOR),
    route("DELETE", "/api/retirement", _undo, ADMINISTRATOR),
    route("PUT", "/api/nodes/{node}/inherit", partial(_agree, True), ADMINISTRATOR),
    route("DELETE", "/api/nodes/{node}/inherit", partial(_agree, False), ADMINISTRATOR),
]
