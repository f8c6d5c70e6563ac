"""Looking at a queue's first messages, or taking them."""

import base64
import codecs
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from starlette.responses import Response

from meshbroker.broker.base.message import ACK, GIVE_BACK, REJECT, Entry, Message
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.queues.looking import look
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.storage.stored import ENTRY_BYTES
from meshbroker.manage.api.properties import decode_properties
from meshbroker.manage.backend.backend import Backend
from meshbroker.manage.backend.holds import HOLD_S, MOST_HOLDS
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.replies import Row, encoded_reply, to_json
from meshbroker.manage.http.waiting import Event, Paced, sleep, within
from meshbroker.manage.requests.calls import Call, route
from meshbroker.operations.consuming import Get, readable_queue
from meshbroker.wire.body import Body

_OUTCOMES = {
    "ack_requeue_true": None,
    "reject_requeue_true": None,
    "ack_requeue_false": ACK,
    "reject_requeue_false": REJECT,
}
_MOST_MESSAGES = 1000
_MOST_BYTES = 32 << 20
_PATIENCE_S = 5.0
_READ_BACK_S = 0.005
_GLANCE_S = 0.002


@dataclass
class _Seen:
    message: Message
    redelivered: bool
    left: int
    body: bytes | None  # None until a large one is gathered


class _Basket:
    def __init__(self, queue: Queue, count: int) -> None:
        self.queue = queue
        self.count = count
        self.seen: list[_Seen] = []
        # Within the cache, or the first pages would leave memory before the last are read back.
        self._room_bytes = min(_MOST_BYTES, queue.context.journal.cache_bytes // 2)

    @property
    def full(self) -> bool:
        return len(self.seen) >= self.count or self._room_bytes <= 0

    def add(self, entry: Entry, left: int) -> None:
        message = self.queue.as_delivered(entry)
        body = message.body if isinstance(message.body, bytes) else None
        self.seen.append(_Seen(message, entry.redelivered, left, body))
        self._room_bytes -= message.size_bytes + ENTRY_BYTES

    def see(self, entry: Entry) -> bool:
        self.add(entry, self.queue.ready - len(self.seen) - 1)
        return not self.full


async def _peek(backend: Backend, queue: Queue, count: int) -> list[_Seen]:
    basket = _Basket(queue, count)
    with within(_PATIENCE_S):
        while not backend.turn(partial(look, queue, count, basket.see)):
            await sleep(_READ_BACK_S)
            basket = _Basket(queue, count)
    return basket.seen


class _Taking:
    def __init__(self, queue: Queue, count: int) -> None:
        self.basket = _Basket(queue, count)
        self.entries: list[Entry] = []
        self.over = False
        self.get: Get | None = None
        self._getter = Consumer(queue, 0)

    def step(self) -> Event:
        queue, done = self.basket.queue, Event()

        def answered(get: Get) -> None:
            if get.entry is None:
                self.over = not queue.dispatcher.has_for(self._getter)
            else:
                self.basket.add(get.entry, queue.ready)
                self.entries.append(get.entry)
                get.entry.handed_out()
            done.set()

        get = self.get = Get(self._getter, done.set, answered)
        if not get.reading and not get.borrowing:
            answered(get)
        return done

    def settle(self, outcome: int) -> None:
        if self.get is not None:
            self.get.abandon()
        entries, self.entries = self.entries, []
        for entry in entries:
            entry.settle(outcome)


async def _take(call: Call, queue: Queue, count: int) -> _Taking:
    """What it took is unsettled, and is for a caller who is still there."""
    taking = _Taking(queue, count)
    try:
        with within(_PATIENCE_S):
            while not taking.basket.full and not taking.over and not queue.deleted:
                done = call.backend.turn(taking.step)
                await done.wait()
        # On a slow link, giving up would leave a large message at the head for ever.
        if taking.get is not None and taking.get.borrowing:
            await done.wait()
        await _gather(call, taking.basket.seen)
        with within(_GLANCE_S):
            await call.request.receive()  # after the body, the only event is the caller's leaving
            raise ApiError(408, "the caller left before the messages were ready")
    except BaseException:
        call.backend.turn(lambda: taking.settle(GIVE_BACK))
        raise
    return taking


async def _whole(call: Call, body: Body) -> bytes:
    results: list[bytes | None] = []
    done = Event()

    def gathered(whole: bytes | None) -> None:
        results.append(whole)
        done.set()

    call.backend.turn(partial(call.context.bodies.gather, body, gathered))
    await done.wait()
    if results[0] is None:
        raise ApiError(503, "a message is damaged in the store, and is dropped; try again")
    return results[0]


async def _gather(call: Call, found: list[_Seen]) -> None:
    """Before they are settled, as reading back may fail."""
    for seen in found:
        if seen.body is None:
            seen.body = await _whole(call, seen.message.body)


def _describe(seen: _Seen, as_base64: bool, most_bytes: int) -> Row:
    message = seen.message
    return {
        "exchange": message.exchange,
        "routing_key": message.routing_key,
        "redelivered": seen.redelivered,
        "message_count": seen.left,
        "properties": decode_properties(message.properties),
        "payload_bytes": len(message.body),
        **describe_payload((seen.body or b"")[:most_bytes], len(message.body), as_base64),
    }


def describe_payload(body: bytes, whole_bytes: int, as_base64: bool = False) -> Row:
    """`body` may be only the start. A character that the cut has split is left out."""
    if not as_base64:
        with suppress(UnicodeDecodeError):
            text = codecs.getincrementaldecoder("utf-8")().decode(body, final=len(body) == whole_bytes)
            return {"payload": text, "payload_encoding": "string"}
    return {"payload": base64.b64encode(body).decode(), "payload_encoding": "base64"}


async def _get(call: Call) -> Response:
    fields = await call.body()
    queue = readable_queue(call.actor(), call.queue().name)
    count = min(fields.integer("count", 1, 1 << 63, 1), _MOST_MESSAGES)
    outcome = _OUTCOMES[fields.choice("ackmode", tuple(_OUTCOMES))]
    as_base64 = fields.choice("encoding", ("auto", "base64"), "auto") == "base64"
    most_bytes = fields.integer("truncate", 0, 1 << 62, 1 << 62)
    if outcome is None:
        found = await _peek(call.backend, queue, count)
        await _gather(call, found)
    else:
        taking = await _take(call, queue, count)
        call.backend.turn(lambda: taking.settle(outcome))
        found = taking.basket.seen
        if found and not call.context.journal.settled:
            with suppress(ApiError):  # the messages are gone from the queue, so they must reach the caller
                await call.backend.committed(call.context.journal.ticket)
    rows = [to_json(_describe(seen, as_base64, most_bytes)) async for seen in Paced(found)]
    return encoded_reply(f"[{','.join(rows)}]")


async def _hold(call: Call) -> Response:
    """Unlike a get, it removes nothing until the caller says what it has dealt with."""
    count = (await call.body()).integer("count", 1, _MOST_MESSAGES, 1)
    queue = readable_queue(call.actor(), call.queue().name)
    backend, holds = call.backend, call.backend.holds
    taking = await _take(call, queue, count)
    if len(holds.by_id) >= MOST_HOLDS:
        backend.turn(lambda: taking.settle(GIVE_BACK))
        raise ApiError(503, f"{MOST_HOLDS} holds are open already; try again when one is settled")
    found = taking.basket.seen
    hold_id = holds.open(call.caller.name, backend.now(), taking.entries) if found else None
    rows = [to_json(_describe(seen, False, seen.message.size_bytes)) async for seen in Paced(found)]
    return encoded_reply(f'{{"id":{to_json(hold_id)},"messages":[{",".join(rows)}]}}')


async def _settle_hold(call: Call) -> Response:
    fields = await call.body()
    hold_id, holds = call.path.name("id"), call.backend.holds
    hold = holds.by_id.get(hold_id)
    if hold is None or hold.user != call.caller.name:
        raise ApiError(404, f"no such hold; one lapses after {HOLD_S:g} s, or when the node stops")
    acks = fields.integer("ack", 0, len(hold.entries))
    call.backend.turn(lambda: holds.settle(hold_id, acks))
    return Response(status_code=204)


ROUTES = [
    route("POST", "/api/queues/{vhost}/{queue}/get", _get),
    route("POST", "/api/queues/{vhost}/{queue}/hold", _hold),
    route("POST", "/api/holds/{id}", _settle_hold),
]
