"""The heir's end of a transfer. The last id that it has placed is stored in the commit that places it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from meshbroker.broker.base.message import FIRST_TRY, MAYBE_AGAIN, Message
from meshbroker.broker.storage.bodies import PagedBody
from meshbroker.broker.storage.definitions import key_of
from meshbroker.broker.storage.records import RecordReader
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.bequests import BODY, PARCEL, SURVEY
from meshbroker.federation.lend.session import LendSession
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.pieces import MOST_BYTES, Joiner, add_piece
from meshbroker.federation.retiring.courier import PARCEL_MESSAGES
from meshbroker.federation.retiring.labels import DELAYED, KEPT, STORED, Label
from meshbroker.federation.retiring.needs import MOST_OBSTACLES, queue_lack, unmet
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import encode_table

TRANSFER_KIND: Final = "transfer"
_MOST_REQUEST_BYTES: Final = 8 << 20


class Heir:
    """One virtual host as the heir of any number of nodes."""

    def __init__(self, vhost: VirtualHost) -> None:
        self.vhost = vhost
        self.has_agreed: Callable[[str], bool] = lambda node: False
        self._marks: dict[str, dict[str, Any]] = {
            each["name"]: each for each in vhost.restored(TRANSFER_KIND)
        }

    def objection_to(self, session: LendSession) -> str:
        context, node = self.vhost.context, session.borrower
        if not context.settings.is_open and not self.has_agreed(node):
            return f"{context.name} has not agreed; its administrator must run `meshbroker inherit {node}`"
        if not context.settings.is_open and not session.vouched_name:
            return f'user {session.access.user!r} at {context.name} needs nodes = ["{node}"]'
        return f"{context.name} is retiring too" if context.heir else ""

    def through(self, session: LendSession) -> int:
        mark = self._marks.get(session.place)
        return int(mark["through"]) if mark and mark["store_id"] == session.signer.key.store_id else 0

    def note(self, session: LendSession, through: int) -> None:
        mark = self._marks[session.place] = {"store_id": session.signer.key.store_id, "through": through}
        self.vhost.journal.define(key_of(TRANSFER_KIND, self.vhost.name, session.place), encode_table(mark))

    def forget(self) -> None:
        for place in self._marks:
            self.vhost.journal.define(key_of(TRANSFER_KIND, self.vhost.name, place), None)
        self._marks = {}

    def place(self, message: Message, at: float) -> str:
        """Returns what is in its way."""
        vhost, label = self.vhost, Label(message)
        left_s = max(at - vhost.clock.now, 0.0)
        message.trail = label.trail
        message.provisional = FIRST_TRY
        if label.kind == DELAYED:
            exchange = vhost.exchanges.get(label.name)
            if exchange is None or math.isinf(left_s):
                return f"{vhost.context.name} has no {vhost.describe('exchange', label.name)}"
            vhost.delay_of(exchange).schedule.add(message, math.ceil(left_s * 1000))
            return ""
        queue, is_letter = vhost.addressed(label.name), label.kind == KEPT
        size_bytes = 0 if queue is None else queue.backlog.weigh(message)
        lack = queue_lack(
            vhost, label.name, label.kind == STORED, 0 if is_letter else 1, size_bytes, is_letter
        )
        if lack or queue is None:
            return lack
        if not queue.stored or not left_s:  # it does not wait for the commit
            message.provisional = MAYBE_AGAIN
        if is_letter and queue.dead_letters is not None:
            queue.dead_letters.inherit(message)
        elif queue.wants(message):
            message.ttl_s = left_s
            queue.publish(message)
        else:
            return f"the selector of {vhost.describe('queue', label.name)} at {vhost.context.name} differs"
        return ""


class Inheritance:
    """What arrives on one connection."""

    def __init__(self, heir: Heir) -> None:
        self._heir = heir
        self._context = heir.vhost.context
        self._joiner = Joiner(_MOST_REQUEST_BYTES)
        self._body: PagedBody | None = None

    def receive(self, session: LendSession, bequest: protocol.Bequest) -> None:
        heir, context = self._heir, self._context
        objection = heir.objection_to(session)
        data = self._joiner.add(b"" if objection else bequest.data, bequest.more)
        if data is None:
            return
        obstacles: list[str] = []
        if objection:
            obstacles = [objection]
        elif not data:
            obstacles = [f"a request is too large for {context.name}"]
        elif bequest.kind == SURVEY:
            obstacles = unmet(heir.vhost, data)
        elif context.alarms.raised:
            obstacles = [f"{context.name} is {context.alarms.reason}"]
        elif bequest.kind == PARCEL:
            obstacles = self._unpack(session, data)
        else:
            self._add_to_body(bequest, data)
        text = to_bytes("\n".join(obstacles[:MOST_OBSTACLES]))
        if bequest.kind == PARCEL and not objection:
            answer = protocol.BequestOk(
                request=bequest.request, through=heir.through(session), obstacles=text
            )
            context.journal.when_committed(
                context.journal.ticket, partial(_send, session, session.endpoint, answer)
            )
        else:
            session.send(protocol.BequestOk(request=bequest.request, through=0, obstacles=text))

    def _add_to_body(self, bequest: protocol.Bequest, data: bytes) -> None:
        if bequest.kind == BODY and bequest.body_bytes <= MOST_BYTES:
            self._body = self._context.bodies.begin(bequest.body_bytes)
        if self._body is None:
            raise AmqpError(Code.COMMAND_INVALID, "a body in transfer has no start, or is too large")
        add_piece(self._body, data)

    def _unpack(self, session: LendSession, records: bytes) -> list[str]:
        heir, reader = self._heir, RecordReader(records, self._context.clock.now)
        body, self._body = self._body, None
        through = before = heir.through(session)
        try:
            for _ in range(PARCEL_MESSAGES):
                message = reader.read_checked()
                if message is None:
                    break
                if reader.identity <= through:
                    continue
                if reader.large_bytes:
                    if body is None or body.missing_bytes or len(body) != reader.large_bytes:
                        return ["a large body has not arrived whole, and is sent again"]
                    message.body, body = body, None
                message.redelivered = reader.redelivered
                if obstacle := heir.place(message, reader.expires_at):
                    return [obstacle]
                through = reader.identity
            return []
        finally:
            if through != before:
                heir.note(session, through)


def _send(session: LendSession, endpoint: object, answer: protocol.BequestOk) -> None:
    if session.endpoint is endpoint:
        session.send(answer)
