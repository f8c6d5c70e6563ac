"""Draining the node."""

from functools import partial

from starlette.responses import Response

from meshbroker.log import audit
from meshbroker.manage.backend.backend import queues_in
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import reply
from meshbroker.manage.http.waiting import Paced
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR
from meshbroker.operations.draining import set_draining


async def _set(draining: bool, call: Call) -> Response:
    if call.context.heir and not draining:
        raise ApiError(400, f"{call.context.name} is retiring; `retire --undo` ends that and the drain")
    if call.backend.turn(lambda: set_draining(call.context, call.backend.vhosts.values(), draining)):
        audit(call.caller.name, "drain" if draining else "undrain", "node", call.context.name)
    return await _show(call)


async def _show(call: Call) -> Response:
    """While the node drains no count rises, so they need not be taken at one moment."""
    was_draining = call.context.draining
    counts = [(each, each.in_hand) async for each in Paced(queues_in(call.backend.vhosts.values()))]
    unacked = sum(count for _, count in counts)
    return reply(
        {
            "node": call.context.name,
            "draining": call.context.draining,
            "drained": was_draining and call.context.draining and not unacked,
            "unacked": unacked,
            "queues": [
                {"vhost": queue.vhost.name, "name": queue.name, "unacked": count}
                for queue, count in counts
                if count and call.caller.sees(queue.vhost.name)
            ],
        }
    )


ROUTES = [
    route("GET", "/api/drain", _show, ADMINISTRATOR),
    route("PUT", "/api/drain", partial(_set, True), ADMINISTRATOR),
    route("DELETE", "/api/drain", partial(_set, False), ADMINISTRATOR),
]
