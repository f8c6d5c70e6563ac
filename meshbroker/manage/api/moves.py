"""Moving a queue's messages. A move runs on in the node, and its asker follows it."""

from starlette.responses import Response

from meshbroker.broker.queues.moving import Move
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row, reply
from meshbroker.manage.requests.calls import Call, route
from meshbroker.operations.moving import Busy, find_move, start_move
from meshbroker.wire.values.scalars import to_text

_MOST_LIMIT = 1 << 53


async def _start(call: Call) -> Response:
    body = await call.body()
    if body.has("to") == body.flag("to_origin"):
        raise ApiError(400, "give either to, a queue's name, or to_origin")
    to = body.name("to") if body.has("to") else None
    where = to_text(body.raw("where", ""))
    limit = body.integer("limit", 1, _MOST_LIMIT) if body.has("limit") else 0
    try:
        move = call.backend.turn(lambda: start_move(call.actor(), call.path.name("queue"), to, where, limit))
    except Busy as busy:
        raise ApiError(409, busy.reason, "conflict") from None
    return reply(_describe(move), 202)


async def _show(call: Call) -> Response:
    return reply(_describe(_move(call)))


async def _stop(call: Call) -> Response:
    move = _move(call)
    call.backend.turn(move.stop)
    return reply(_describe(move))


def _move(call: Call) -> Move:
    return call.backend.turn(lambda: find_move(call.actor(), call.path.name("queue"), call.path.name("id")))


def _describe(move: Move) -> Row:
    return {
        "id": move.id,
        "vhost": move.queue.vhost.name,
        "queue": move.queue.name,
        "to": move.to,
        "to_origin": move.to is None,
        "where": None if move.selector is None else move.selector.text,
        "limit": move.limit or None,
        "state": move.state,
        "total": move.total,
        "examined": move.examined,
        "moved": move.moved,
        "left": sum(move.left.values()),
        "reasons": [{"reason": reason, "messages": count} for reason, count in move.left.items()],
    }


ROUTES = [
    route("POST", "/api/queues/{vhost}/{queue}/moves", _start),
    route("GET", "/api/queues/{vhost}/{queue}/moves/{id}", _show),
    route("DELETE", "/api/queues/{vhost}/{queue}/moves/{id}", _stop),
]
