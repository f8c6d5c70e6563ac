"""The replies that one borrower sends home, and the answers that it has yet to hear."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.routing.destination import REFUSED
from meshbroker.broker.storage.records import RecordReader
from meshbroker.federation.protocol import methods as link
from meshbroker.federation.protocol.pieces import Joiner
from meshbroker.federation.protocol.places import checked_path
from meshbroker.federation.protocol.trail import carries_shares
from meshbroker.wire.outbox import FRAME_MAX
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.federation.lend.session import Lender

MAX_OPEN_REPLIES: Final = 200_000
_ALARM_CHECK_S: Final = 0.1


class ReplyInbox:
    """Under an alarm a reply is still taken, so that the acks behind it are read, but its answer waits.

    That holds the borrower back, as it keeps only so many unanswered.
    """

    def __init__(self, lender: "Lender") -> None:
        self._lender = lender
        self._joiner = Joiner(lender.vhost.broker.settings.limits.max_message_bytes + 2 * FRAME_MAX)
        self._answers: dict[int, int] = {}  # kept, as a cut may swallow them
        self._delayed: list[tuple[int, int]] = []
        self._last = 0
        self._oldest_open = 0
        self._closed = False
        self._timer = Timer(lender.vhost.clock, self._send_delayed)

    def receive(self, method: link.Reply) -> None:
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
        if reply is None:
            self._answer(number, REFUSED)
            return
        reply.ttl_s = reader.expires_at
        reply.redelivered = reader.redelivered
        if carries_shares(reply):
            self._lender.site.exchanges.orphans.take_back(reply, lambda r: self._answer(number, r))
            return
        reply.trail = b""  # a reply goes to one queue
        lender = self._lender
        if (
            props.text(reply.properties, props.USER_ID) != lender.access.user
            and not lender.access.may_impersonate
        ):
            reply.properties = props.replace(reply.properties, props.USER_ID, None)
        lender.site.replies.receive(
            reply, lender.reply_identity, checked_path(method.path), lambda r: self._answer(number, r)
        )

    def repeat(self) -> None:
        for number, result in self._answers.items():
            self._lender.send(link.ReplyOk(reply=number, result=result))

    def close(self) -> None:
        """Its session is over, and the next numbers its replies afresh."""
        self._closed = True
        self._timer.cancel()

    def _answer(self, number: int, result: int) -> None:
        if not self._closed:
            self._delayed.append((number, result))
            self._send_delayed()

    def _send_delayed(self) -> None:
        vhost = self._lender.vhost
        if vhost.broker.alarms.raised:
            self._timer.by(vhost.clock.now + _ALARM_CHECK_S)
            return
        for number, result in self._delayed:
            if number >= self._oldest_open:
                self._answers[number] = result
                self._lender.send(link.ReplyOk(reply=number, result=result))
        self._delayed = []
