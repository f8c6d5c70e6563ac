"""Dead-lettering: a message that a queue gives up is published again, with its history in `x-death`."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.broker.clock import Timer
from meshbroker.broker.destination import REFUSED, Destination
from meshbroker.broker.exchange import Pending, Unavailable
from meshbroker.broker.message import Message, address_of
from meshbroker.broker.page import ENTRY_BYTES, Stored
from meshbroker.broker.publishing import Publisher
from meshbroker.wire import properties as props
from meshbroker.wire.errors import AmqpError
from meshbroker.wire.tables import Encoded, Table, Timestamp, decode_value

if TYPE_CHECKING:
    from meshbroker.broker.queue import Queue

log: Final = logging.getLogger("meshbroker")

REJECTED: Final = "rejected"
EXPIRED: Final = "expired"
MAXLEN: Final = "maxlen"
DELIVERY_LIMIT: Final = "delivery_limit"

_MAX_COUNT: Final = 1 << 62
_MAX_DEPTH: Final = 32
_MAX_PARKED_BYTES: Final = 16 << 20
_RETRY_S: Final = 1.0


class Cascade:
    """Full queues that dead-letter what they refuse, into queues that refuse it in turn."""

    def __init__(self) -> None:
        self.depth = 0
        self.queues: set[int] = set()  # each passes it on once, or a few of them would take for ever

    @contextmanager
    def through(self, queue_id: int) -> Iterator[None]:
        self.queues.add(queue_id)
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            if not self.depth:
                self.queues.clear()


class _Letter:
    def __init__(self, message: Message, deaths: list[Table]) -> None:
        self.message = message
        self.deaths = deaths
        self.size_bytes = message.size_bytes + ENTRY_BYTES
        self.done: Callable[[], None] | None = None


class DeadLetters:
    """The copy is published in the turn that removes the original, so the move is one transaction."""

    def __init__(self, queue: "Queue") -> None:
        self._queue = queue
        self._publisher = Publisher(queue.vhost, whole=False, attended=False)
        self._waiting: deque[tuple[Stored, str]] = deque()  # in order, the first for its body
        self._complaint = ""
        self._parked: deque[_Letter] | None = None  # in order, while the first waits for its exchange
        self._parked_bytes = 0
        self._adopted_bytes = 0  # while publishers are blocked

    def bury(self, entry: Stored, reason: str) -> None:
        self._waiting.append((entry, reason))
        self.resume()
        if self._waiting and reason == REJECTED:
            entry.page.note_rejection(entry)

    def adopt(self, message: Message, redelivered: bool, committed: Callable[[], None]) -> bool:
        """Dead-letter a rejected loan here, if there is room. Its home may let go once that is committed."""
        blocked = self._queue.vhost.broker.alarms.raised
        self._adopted_bytes = self._adopted_bytes + message.size_bytes + ENTRY_BYTES if blocked else 0
        if self._parked_bytes > _MAX_PARKED_BYTES or self._adopted_bytes > _MAX_PARKED_BYTES:
            return False
        parked = self._publish(message, REJECTED, redelivered)
        if parked is None:
            self._after_commit(committed)
        else:
            parked.done = partial(self._after_commit, committed)
        return True

    def _after_commit(self, committed: Callable[[], None]) -> None:
        journal = self._queue.vhost.journal
        journal.when_committed(journal.ticket, committed)

    def pass_on(self, refused: Message) -> None:
        cascade = self._queue.vhost.cascade
        if self._queue.id in cascade.queues or cascade.depth >= _MAX_DEPTH:
            self._complain("they are refused by one full queue after another")
            return
        if self._parked_bytes > _MAX_PARKED_BYTES:
            self._complain("too many that it refused wait for its dead-letter exchange")
            return
        with cascade.through(self._queue.id):
            self._publish(refused, MAXLEN, False)

    def would_pass_on(self, refused: Message) -> bool:
        """Whether `pass_on` would place the letter whole, in this turn."""
        cascade = self._queue.vhost.cascade
        outgoing = self._letter_for(refused, MAXLEN, False)
        deep = self._queue.id in cascade.queues or cascade.depth >= _MAX_DEPTH
        if outgoing is None or deep or self._parked is not None:
            return False
        letter = outgoing.message
        with cascade.through(self._queue.id):
            try:
                targets = self._publisher.route(letter.exchange, letter.routing_key, letter)
            except (Pending, AmqpError):
                return False
            targets = _without_cycles(targets, outgoing.deaths)
            return len(targets) > 0 and not self._publisher.obstacle_for(letter, targets)

    def resume(self) -> None:
        while self._waiting and self._parked is None:
            entry, reason = self._waiting[0]
            page = entry.page
            if not page.resident and not page.dropped:
                self._queue.vhost.journal.fetch(page)
                return
            self._waiting.popleft()
            parked = None if entry.message is None else self._publish(entry.message, reason, page.suspect)
            if parked is None:
                _remove(entry)
            else:
                parked.done = partial(_remove, entry)
                if reason == REJECTED and not page.dropped:
                    page.note_rejection(entry)

    def _publish(self, message: Message, reason: str, maybe_again: bool) -> _Letter | None:
        """Returns the letter if it has to wait. `maybe_again`: a crash or a cut may hide an earlier one."""
        outgoing = self._letter_for(message, reason, maybe_again)
        if outgoing is None:
            return None
        if self._parked is None and self._send(outgoing):
            return None
        if self._parked is None:
            self._parked = deque()
        self._parked.append(outgoing)
        self._parked_bytes += outgoing.size_bytes
        return outgoing

    def _letter_for(self, message: Message, reason: str, maybe_again: bool) -> _Letter | None:
        queue = self._queue
        vhost = queue.vhost
        name = queue.options.dead_letter_exchange
        if name is None:
            return None
        headers = props.split_headers(message.properties)
        keys = [message.routing_key, *message.cc_keys()]
        deaths = _record_death(headers, message, keys, queue.name, reason, int(vhost.clock.now))
        blind_keys = message.blind_keys()
        if queue.options.dead_letter_key is not None:
            blind_keys = []
            keys = [queue.options.dead_letter_key]
            headers.pop("CC", None)
        properties = props.replace(props.with_headers(message.properties, headers), props.EXPIRATION, None)
        letter = Message(address_of(name, keys[0]), properties, message.body, message.persistent)
        letter.set_blind_keys(blind_keys)
        letter.dead = True
        letter.redelivered = maybe_again or message.redelivered
        letter.provisional = message.provisional
        return _Letter(letter, deaths)

    def _unpark(self) -> None:
        parked = self._parked
        while parked:
            if not self._send(parked[0]):
                return
            sent = parked.popleft()
            self._parked_bytes -= sent.size_bytes
            if sent.done is not None:
                sent.done()
        self._parked = None
        self.resume()

    def _send(self, outgoing: _Letter) -> bool:
        """Returns False if it has to wait, for `_unpark`."""
        vhost = self._queue.vhost
        letter, deaths = outgoing.message, outgoing.deaths
        name = letter.exchange
        if name not in vhost.exchanges:
            self._complain(f"its dead-letter exchange {name!r} does not exist")
            return True
        try:
            targets = self._publisher.route(name, letter.routing_key, letter)
        except Pending as pending:
            pending.then(self._unpark)
            return False
        except Unavailable as error:
            self._complain(repr(error.reason), "holds")
            Timer(vhost.clock, self._unpark).after(_RETRY_S)
            return False
        if not targets:
            self._complain(f"its dead-letter exchange {name!r} routes them nowhere")
        onward = _without_cycles(targets, deaths)
        if len(onward) < len(targets):
            self._complain("they would go round a cycle for ever")
        if self._publisher.place(letter, onward) & REFUSED:
            self._complain("a queue that they go to is full")
        return True

    def _complain(self, complaint: str, verb: str = "drops") -> None:
        if complaint != self._complaint:
            self._complaint = complaint
            log.warning("queue %r %s dead letters: %s", self._queue.name, verb, complaint)


def _remove(entry: Stored) -> None:
    if not entry.page.dropped:
        entry.page.remove(entry)


def _items(field: object) -> list[object]:
    """Clients republish these headers in any shape."""
    value = decode_value(field) if isinstance(field, Encoded) else None
    return value if isinstance(value, list) else []


def _record_death(
    headers: Table, message: Message, keys: list[str], queue: str, reason: str, now: int
) -> list[Table]:
    """Returns the history, newest first. A repeat of a queue and reason counts up and moves to the front."""
    death: Table = {
        "count": 1,
        "reason": reason,
        "queue": queue,
        "time": Timestamp(now),
        "exchange": message.exchange,
        "routing-keys": keys,
    }
    expiration = props.text(message.properties, props.EXPIRATION)
    if expiration is not None:
        death["original-expiration"] = expiration
    earlier: list[Table] = []
    for item in _items(headers.get("x-death")):
        if not isinstance(item, dict):
            continue
        if item.get("queue") == queue and item.get("reason") == reason:
            count = item.get("count")
            death = item | {"count": min(count, _MAX_COUNT) + 1 if isinstance(count, int) else 2}
        else:
            earlier.append(item)
    if "x-death" not in headers:
        headers["x-first-death-reason"] = reason
        headers["x-first-death-queue"] = queue
        headers["x-first-death-exchange"] = message.exchange
    deaths = [death, *earlier]
    headers["x-death"] = deaths
    return deaths


def _without_cycles(targets: list[Destination], deaths: list[Table]) -> list[Destination]:
    return [target for target in targets if target.remote or not _is_cycle(target.name, deaths)]


def _is_cycle(target: str, deaths: list[Table]) -> bool:
    """Whether the message has come round from the target with no consumer's reject on the way."""
    for death in deaths:
        if death.get("reason") == REJECTED:
            return False
        if death.get("queue") == target:
            return True
    return False


def goes_round(letter: Message, target: "Queue") -> bool:
    """For a dead letter from another node. A queue there may only share the name, so once is no proof."""
    history = letter.headers().get("x-death")
    if target.options.dead_letter_exchange is None or not isinstance(history, list):
        return False
    deaths = [each for each in history if isinstance(each, dict)]
    repeats = [each for each in deaths if each.get("count") != 1 or each.get("reason") == REJECTED]
    return _is_cycle(target.name, repeats)
