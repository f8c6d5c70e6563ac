"""The replies that a borrower has for one upstream, until that has answered each.

Those for one queue stay in order, and queues take turns. A reply gets its number once its body has been sent.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Countdown
from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.turns import LIGHT_BYTES
from meshbroker.broker.routing.exchange import REFUSED
from meshbroker.broker.storage.records import write_record
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.compression import source_of
from meshbroker.federation.protocol.flow import SLICE_BYTES
from meshbroker.federation.protocol.methods import MAX_OPEN_REPLIES
from meshbroker.federation.protocol.pieces import split
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.body import BodyLost, LargeBody
from meshbroker.wire.values.tables import Table

_RECORD_BYTES: Final = 48 << 10  # leaves room for the longest path


class _Reply:
    def __init__(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        self.message = message
        self.source = source_of(message.address)
        self.path = path
        self.done = done
        self.flagged = message.redelivered
        self.stream = 0  # once its large body has begun
        self.sent_bytes = 0
        self.followers: list[Callable[[], None]] = []  # must not overtake it

    def release_followers(self) -> None:
        followers, self.followers = self.followers, []
        for follower in followers:
            follower()


class ReplyOutbox:
    def __init__(self, send: Callable[[Method, bytes], None], wake: Callable[[], None]) -> None:
        self._send = send
        self._wake = wake
        self._lines: OrderedDict[str, deque[_Reply]] = OrderedDict()  # by queue, the next first
        self._waiting = 0
        self._sent: dict[int, _Reply] = {}
        self._last = 0
        self._streams: list[_Reply] = []  # the oldest first
        self._light: deque[str] = deque()  # new lines that begin with a small reply
        self._light_bytes = 0  # sent since another line had its turn
        self._last_stream = 0

    def __len__(self) -> int:
        return self._waiting + len(self._sent)

    def add(self, message: Message, path: Table, done: Callable[[int], None]) -> None:
        if self._waiting + self._last + 1 - next(iter(self._sent), self._last + 1) > MAX_OPEN_REPLIES:
            done(REFUSED)
        else:
            self._line_up(_Reply(message, path, done))

    def follow(self, name: str, follower: Callable[[], None]) -> None:
        """Call it once the replies so far for that queue are sent."""
        if name in self._lines:
            self._lines[name][-1].followers.append(follower)
        else:
            follower()

    def follow_followers(self, follower: Callable[[], None]) -> None:
        all_sent = Countdown(follower)
        for name, line in self._lines.items():
            if any(reply.followers for reply in line):
                self.follow(name, all_sent.expect())
        all_sent.arrive()

    def send_some(self, most_streams: int) -> bool:
        """Returns whether it could."""
        while self._light and self._light_bytes < SLICE_BYTES:
            name = self._light.popleft()
            if name in self._lines and _is_light(self._lines[name][0]):
                self._light_bytes += self._lines[name][0].message.size_bytes
                self._finish(name)
                return True
        self._light_bytes = 0
        for name, line in self._lines.items():
            reply = line[0]
            body = reply.message.body
            if isinstance(body, bytes) or reply.sent_bytes == len(body):
                self._lines.move_to_end(name)
                self._finish(name)
                return True
            if self._send_piece(reply, body, most_streams):
                self._lines.move_to_end(name)
                return True
        return False

    def answered(self, number: int, result: int) -> None:
        reply = self._sent.pop(number, None)
        if reply is not None:
            reply.done(result)

    def restart(self) -> None:
        """For a new session. One that was sent in the last may have arrived, so it goes flagged."""
        for reply in self._sent.values():
            reply.flagged = True
        for reply in self._take_all():
            reply.stream = reply.sent_bytes = 0
            self._line_up(reply)
        self._last = 0

    def refuse_all(self) -> None:
        for reply in self._take_all():
            reply.done(REFUSED)
            reply.release_followers()

    def _take_all(self) -> list[_Reply]:
        replies = [*self._sent.values(), *[reply for line in self._lines.values() for reply in line]]
        self._sent = {}
        self._lines.clear()
        self._light.clear()
        self._streams = []
        self._waiting = 0
        return replies

    def _line_up(self, reply: _Reply) -> None:
        name = reply.message.routing_key
        if name not in self._lines and _is_light(reply):
            self._light.append(name)
        self._lines.setdefault(name, deque()).append(reply)
        self._waiting += 1

    def _send_piece(self, reply: _Reply, body: LargeBody, most_streams: int) -> bool:
        if not reply.stream and len(self._streams) < most_streams:
            self._streams.append(reply)
            reply.stream = self._last_stream = self._last_stream + 1
        if reply not in self._streams[:most_streams]:
            return False
        try:
            data = body.read(reply.sent_bytes, SLICE_BYTES, self._wake)
        except BodyLost:
            reply.sent_bytes = len(body)  # the upstream refuses what is not whole
            return True
        if data:
            reply.sent_bytes += len(data)
            self._send(protocol.Piece(stream=reply.stream, size_bytes=len(body), data=data), reply.source)
        return len(data) > 0

    def _finish(self, name: str) -> None:
        reply = self._lines[name].popleft()
        if not self._lines[name]:
            del self._lines[name]
        self._waiting -= 1
        if reply.stream:
            self._streams.remove(reply)
        self._last += 1
        self._sent[self._last] = reply
        parts: list[bytes] = []
        write_record(parts, 0, reply.message, reply.flagged, reply.message.ttl_s, 0.0)
        oldest_open = next(iter(self._sent))
        for record, more in split(b"".join(parts), _RECORD_BYTES):
            order = protocol.Reply(
                reply=self._last,
                oldest_open=oldest_open,
                path=reply.path,
                more=more,
                record=record,
                stream=reply.stream,
            )
            self._send(order, reply.source)
        reply.release_followers()


def _is_light(reply: _Reply) -> bool:
    return reply.message.size_bytes <= LIGHT_BYTES and isinstance(reply.message.body, bytes)
