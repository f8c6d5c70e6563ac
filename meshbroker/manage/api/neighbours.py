"""Pausing a link or a route, and forgetting a node that has died."""

from collections.abc import Mapping
from functools import partial

from starlette.responses import Response

from meshbroker.dialing.dialer import Dialer
from meshbroker.dialing.marks import Marks
from meshbroker.log import audit
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import reply
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR


async def _set_paused(paused: bool, call: Call) -> Response:
    backend, dials = call.backend, call.backend.agent.dials
    key = call.vhost().name, call.path.name("name")
    tables: dict[str, tuple[Mapping[tuple[str, str], Dialer], Marks]] = {
        "link": (backend.agent.links, dials.paused_links),
        "route": (backend.routes, dials.paused_routes),
    }
    kinds = [call.query.choice("kind", tuple(tables))] if call.query.has("kind") else list(tables)
    found = [kind for kind in kinds if key in tables[kind][0]]
    if not found:
        raise ApiError(404, f"no {call.vhost().describe(' or '.join(kinds), key[1])}")
    if len(found) > 1:
        raise ApiError(400, f"{key[1]!r} is both a link and a route; say which with --kind, or ?kind=")
    dialers, marks = tables[found[0]]
    dialer = dialers[key]

    def step() -> int:
        (dialer.pause if paused else dialer.resume)()
        return marks.put(key, paused)

    audit(call.caller.name, "pause" if paused else "resume", found[0], key[1], key[0])
    ticket, refusal = backend.turn(step), call.context.journal.refusal
    if ticket and refusal:  # a full disk is a reason to pause, and not one to wait
        raise ApiError(503, f"that has taken effect, but a restart would undo it for now: {refusal}")
    await backend.committed(ticket)
    return Response(status_code=204)


async def _forget(call: Call) -> Response:
    backend, node = call.backend, call.path.name("node")
    done = backend.turn(partial(backend.agent.forget, node))
    audit(call.caller.name, "forget", "node", node, loans=done.loans, buffers=len(done.buffers))
    await backend.committed(done.ticket)
    return reply(
        {
            "node": node,
            "buffers": [each._asdict() for each in done.buffers],
            "loans": done.loans,
            "is_upstream": any(name == node for _, name in backend.agent.links),
        }
    )


ROUTES = [
    route("POST", "/api/links/{vhost}/{name}/pause", partial(_set_paused, True), ADMINISTRATOR),
    route("POST", "/api/links/{vhost}/{name}/resume", partial(_set_paused, False), ADMINISTRATOR),
    route("POST", "/api/nodes/{node}/forget", _forget, ADMINISTRATOR),
]
