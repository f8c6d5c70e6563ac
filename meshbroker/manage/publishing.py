"""Publishing one message. The answer is its confirm."""

import base64

from starlette.responses import Response

from meshbroker.broker.access import WRITE
from meshbroker.broker.destination import NEEDS_COMMIT, REFUSED, UNROUTABLE
from meshbroker.broker.message import Message, address_of
from meshbroker.manage.calls import SMALL_BODY_BYTES, Call, route
from meshbroker.manage.errors import ApiError, Denied
from meshbroker.manage.fields import Fields
from meshbroker.manage.properties import encode_properties
from meshbroker.manage.replies import reply
from meshbroker.manage.waiting import Event, wait
from meshbroker.session.preparing import apply_properties, take_copy_keys
from meshbroker.wire import properties as props

_PERSISTENT = 2
_REPLY_WAIT_S = 30.0


async def _publish(call: Call) -> Response:
    access = call.caller.access(call.vhost())
    access.require(WRITE, "exchange", call.exchange_name())
    most_bytes = call.broker.settings.limits.max_message_bytes
    fields = await call.body(2 * most_bytes + SMALL_BODY_BYTES, mostly_text=True)
    message = _message(call.exchange_name(), fields, most_bytes)
    del fields  # it holds a second copy of the payload
    vhost, exchange = call.vhost(), call.exchange()
    if exchange.spec.internal:
        raise Denied(f"cannot publish to internal {vhost.describe('exchange', exchange.name)}")
    if call.broker.alarms.raised:
        raise ApiError(503, f"publishers are blocked: this node is {call.broker.alarms.reason}")
    apply_properties(message, access, None)
    keys = [message.routing_key, *take_copy_keys(message)]
    results: list[int] = []
    answered = Event()

    def done(result: int) -> None:
        results.append(result)
        answered.set()

    def publish() -> int:
        ticket = vhost.journal.ticket
        destinations = vhost.route_all([call.exchange()], keys, message, True)
        if destinations:
            done(vhost.enqueue(message, destinations))
        elif not exchange.name and vhost.mesh.has_reply_route(message.routing_key):
            vhost.mesh.send_reply(message, done)
        else:
            done(UNROUTABLE)
        return ticket

    ticket = await call.backend.patient_turn(publish)
    if not await wait(answered, _REPLY_WAIT_S):
        raise ApiError(503, "the node that this reply is for has not confirmed it yet")
    if results[0] & REFUSED:
        raise ApiError(400, "the message was refused: a queue or a link's buffer that it routes to is full")
    if results[0] & NEEDS_COMMIT:
        await call.backend.committed(ticket)
    return reply({"routed": not results[0] & UNROUTABLE})


def _message(exchange: str, fields: Fields, most_bytes: int) -> Message:
    body = fields.raw("payload")
    if fields.choice("payload_encoding", ("string", "base64"), "string") == "base64":
        try:
            body = base64.b64decode(body.translate(None, b"\r\n"), validate=True)
        except ValueError:
            raise ApiError(400, "payload is not base64") from None
    if len(body) > most_bytes:
        raise ApiError(413, f"message size {len(body)} is larger than limits.max_message_bytes, {most_bytes}")
    properties = encode_properties(fields.inner("properties"))
    address = address_of(exchange, fields.name("routing_key"))
    return Message(address, properties, body, props.check(properties) == _PERSISTENT)


ROUTES = [
    route("POST", "/api/exchanges/{vhost}/{exchange}/publish", _publish),
    route("POST", "/api/exchanges/{vhost}//publish", _publish),
]
