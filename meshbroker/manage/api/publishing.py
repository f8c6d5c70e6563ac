"""Publishing one message. The answer is its confirm."""

import base64

from starlette.responses import Response

from meshbroker.broker.base.message import Message, address_of
from meshbroker.broker.routing.exchange import FOR_UPSTREAM, NEEDS_COMMIT, REFUSED, UNROUTABLE
from meshbroker.broker.storage.bodies import PIECE_BYTES
from meshbroker.manage.api.properties import encode_properties
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.http.replies import reply
from meshbroker.manage.http.waiting import Event, wait
from meshbroker.manage.requests.calls import SMALL_BODY_BYTES, Call, route
from meshbroker.operations.publishing import ClientPublisher
from meshbroker.wire.values import properties as props

_REPLY_WAIT_S = 30.0


async def _publish(call: Call) -> Response:
    ClientPublisher(call.actor()).require_right(call.exchange_name())  # before the body is read
    most_bytes = call.context.limits.max_message_bytes
    fields = await call.body(2 * most_bytes + SMALL_BODY_BYTES, mostly_text=True)
    publisher = ClientPublisher(call.actor())
    message = _message(call.exchange_name(), fields, publisher)
    del fields  # it holds a second copy of the payload
    publisher.admit(message.exchange, message, None)
    results: list[int] = []
    answered = Event()

    def done(result: int) -> None:
        results.append(result)
        answered.set()

    def publish() -> int:
        destinations = publisher.route(message.exchange, message.routing_key, message)
        if obstacle := publisher.blocked():
            raise ApiError(503, f"publishers are blocked: {obstacle}")
        if isinstance(message.body, bytes) and len(message.body) > PIECE_BYTES:
            message.body = call.context.bodies.paged(message.body)
        result = publisher.place(message, destinations)
        if result & FOR_UPSTREAM:
            publisher.send_reply(message, done)
        else:
            done(result)
        return publisher.ticket

    ticket = await call.backend.patient_turn(publish)
    if not await wait(answered, _REPLY_WAIT_S):
        raise ApiError(503, "the node that this reply is for has not confirmed it yet")
    if results[0] & REFUSED:
        raise ApiError(400, "the message was refused: a queue or a link's buffer that it routes to is full")
    if results[0] & NEEDS_COMMIT:
        await call.backend.committed(ticket)
    return reply({"routed": not results[0] & UNROUTABLE})


def _message(exchange: str, fields: Fields, publisher: ClientPublisher) -> Message:
    body = fields.raw("payload")
    if fields.choice("payload_encoding", ("string", "base64"), "string") == "base64":
        try:
            body = base64.b64decode(body.translate(None, b"\r\n"), validate=True)
        except ValueError:
            raise ApiError(400, "payload is not base64") from None
    publisher.require_size(len(body))
    properties = encode_properties(fields.inner("properties"))
    address = address_of(exchange, fields.name("routing_key"))
    return Message(address, properties, body, props.check(properties) == props.PERSISTENT)


ROUTES = [
    route("POST", "/api/exchanges/{vhost}/{exchange}/publish", _publish),
    route("POST", "/api/exchanges/{vhost}//publish", _publish),
]
