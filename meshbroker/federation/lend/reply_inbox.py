"""The replies that one borrower sends home, and the answers that it has yet to hear."""

from collections.abc import Callable
from functools import partial
from typing import Final

from meshbroker.auth.access import Access
from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.message import Message, oversize
from meshbroker.broker.delays.header import scheduled_ms
from meshbroker.broker.routing.exchange import NEEDS_COMMIT, REFUSED, Destination
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.broker.storage.records import RecordReader
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.links import Links
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.flow import MOST_STREAMS
from meshbroker.federation.protocol.methods import MAX_OPEN_REPLIES
from meshbroker.federation.protocol.pieces import Joiner, add_piece
from meshbroker.federation.protocol.places import checked_path
from meshbroker.federation.protocol.trail import carries_shares
from meshbroker.wire.amqp091.frames import FRAME_MAX
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values import envelope
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import Table

_ALARM_CHECK_S: Final = 0.1

TakeBack = Callable[[Message, Callable[[int], None]], None]  # for shares, which come back as replies do


class ReplyInbox:
    """Under an alarm a reply is still taken, so that the acks behind it are read, but its answer waits.

    That holds the borrower back, as it keeps only so many unanswered.
    """

    def __init__(
        self, vhost: VirtualHost, links: Links, send: Callable[[Method], None], take_back: TakeBack
    ) -> None:
        self._vhost = vhost
        self._links = links
        self._send = send
        self._take_back = take_back
        self._publisher = Publisher(vhost, whole=False, attended=True)
        self._joiner = Joiner(vhost.context.limits.max_message_bytes + 2 * FRAME_MAX + envelope.MOST_BYTES)
        self._bodies: dict[int, PagedBody | None] = {}  # by stream; None if it is too large
        self._answers: dict[int, int] = {}  # kept, as a cut may swallow them
        self._delayed: list[tuple[int, int]] = []
        self._last = 0
        self._oldest_open = 0
        self._closed = False
        self._timer = Timer(vhost.clock, self._send_delayed)

    def receive_piece(self, piece: protocol.Piece) -> None:
        context = self._vhost.context
        if piece.stream not in self._bodies:
            if len(self._bodies) >= MOST_STREAMS:
                raise AmqpError(Code.RESOURCE_ERROR, f"more than {MOST_STREAMS} large replies at once")
            too_large = oversize(piece.size_bytes, context.limits.max_message_bytes)
            self._bodies[piece.stream] = None if too_large else context.bodies.begin(piece.size_bytes)
        body = self._bodies[piece.stream]
        if body is not None:
            add_piece(body, piece.data)

    def receive(self, method: protocol.Reply, access: Access, borrower: str) -> None:
        record = self._joiner.add(method.record, method.more)
        if record is None:
            return
        number = self._last = self._last + 1
        if method.reply != number or not 0 <= number - method.oldest_open <= MAX_OPEN_REPLIES:
            raise AmqpError(Code.COMMAND_INVALID, "a reply is out of turn")
        while self._oldest_open < method.oldest_open:
            self._answers.pop(self._oldest_open, None)
            self._oldest_open += 1
        reader = RecordReader(record, 0.0)
        reply = reader.read_checked()
        body = self._bodies.pop(method.stream, None)
        if body is not None and (body.missing_bytes or not 0 < len(body) == reader.large_bytes):
            body = None
        if reply is None or (reader.large_bytes and body is None):
            self._answer(number, REFUSED)
            return
        if body is not None:
            reply.body = body
        reply.ttl_s = reader.expires_at
        reply.redelivered = reader.redelivered
        if carries_shares(reply):
            self._take_back(reply, partial(self._answer, number))
            return
        reply.trail = b""  # a reply goes to one queue
        if not access.may_claim(props.text(reply.properties, props.USER_ID)):
            reply.properties = props.replace(reply.properties, props.USER_ID, None)
        self._deliver(reply, borrower, checked_path(method.path), partial(self._answer, number))

    def _deliver(self, reply: Message, borrower: str, path: Table, done: Callable[[int], None]) -> None:
        vhost = self._vhost
        name = reply.routing_key
        queue = vhost.addressed(name)
        too_large = oversize(len(reply.body), vhost.context.limits.max_message_bytes)
        if reply.exchange or too_large or self._links.replies.lent.get(name, borrower) is None:
            done(REFUSED)
        elif queue is None:
            self._links.send_reply(reply, path, done)
        else:
            result = self._publisher.place(reply, [self._first_stop(reply, queue)])
            if result & NEEDS_COMMIT:
                vhost.journal.when_committed(self._publisher.ticket, lambda: done(0))
            else:
                done(result)

    def _first_stop(self, reply: Message, queue: Destination) -> Destination:
        """A scheduled one waits at its caller's node."""
        vhost = self._vhost
        if not scheduled_ms(reply, vhost.clock):
            return queue
        if reply.cc_keys():  # it is routed when it is due, and the borrower may reach no other queue
            headers = props.split_headers(reply.properties)
            del headers["CC"]
            reply.properties = props.with_headers(reply.properties, headers)
        return vhost.delay_of(vhost.exchange(""))

    def repeat(self) -> None:
        for number, result in self._answers.items():
            self._send(protocol.ReplyOk(reply=number, result=result))

    def close(self) -> None:
        """Its session is over, and the next numbers its replies afresh."""
        self._closed = True
        self._timer.cancel()
        self.forget_bodies()

    def forget_bodies(self) -> None:
        self._bodies = {}

    def _answer(self, number: int, result: int) -> None:
        if not self._closed:
            self._delayed.append((number, result))
            self._send_delayed()

    def _send_delayed(self) -> None:
        vhost = self._vhost
        if vhost.context.alarms.raised:
            self._timer.by(vhost.clock.now + _ALARM_CHECK_S)
            return
        for number, result in self._delayed:
            if number >= self._oldest_open:
                self._answers[number] = result
                self._send(protocol.ReplyOk(reply=number, result=result))
        self._delayed = []
