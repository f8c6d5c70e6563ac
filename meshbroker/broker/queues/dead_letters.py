"""Dead-lettering: a message that a queue gives up is published again, with its history in `x-death`."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Message, address_of, without_copy_keys
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.cycles import deaths_after, deaths_of, must_be_kept, note_deaths, without_cycles
from meshbroker.broker.queues.kept import GONE, HALTED, STUCK, Kept
from meshbroker.broker.routing.exchange import REFUSED, UNROUTABLE, Pending, Unavailable
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.storage.stored import ENTRY_BYTES, Stored
from meshbroker.log import log
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.tables import Encoded, Table, Timestamp, decode_value

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue


REJECTED: Final = "rejected"
EXPIRED: Final = "expired"
MAXLEN: Final = "maxlen"
DELIVERY_LIMIT: Final = "delivery_limit"

_MAX_COUNT: Final = 1 << 62
_MAX_DEPTH: Final = 32
_MOST_WAITING_BYTES: Final = 16 << 20
_FORGET_S: Final = 60.0  # a complaint that has not recurred by then is news again


class Cascade:
    """Full queues that dead-letter what they refuse, into queues that refuse it in turn."""

    def __init__(self) -> None:
        self.depth = 0
        self.queues: set[int] = set()  # each passes it on once, or a few of them would take for ever

    def admits(self, queue_id: int) -> bool:
        return queue_id not in self.queues and self.depth < _MAX_DEPTH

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


class DeadLetters:
    """A letter is published, or kept, in the turn that removes the original: the move is one transaction."""

    def __init__(self, queue: "Queue", cascade: Cascade) -> None:
        self.obstacle = ""  # why a letter last had to be held
        self.last_resort: Callable[[Message], bool] | None = None  # may take one that cannot be sent
        self.total = 0  # of this boot
        self._queue = queue
        self._context = queue.context
        self._cascade = cascade
        self._at_most_once = Publisher(queue.vhost, whole=False, attended=False, moves=True)
        self._at_least_once = Publisher(queue.vhost, whole=True, attended=False, moves=True)
        self._waiting: deque[tuple[Stored, str]] = deque()  # in order, the first for its body
        self._kept = Kept(queue, self._send_kept)
        self._complaints: dict[str, float] = {}  # and when each was last true
        self._adopted_bytes = 0  # while publishers are blocked

    def bury(self, entry: Stored, reason: str) -> None:
        self._waiting.append((entry, reason))
        self._bury_waiting()
        if self._waiting and reason == REJECTED:
            entry.page.note_rejection(entry)

    def adopt(self, message: Message, redelivered: bool, committed: Callable[[], None]) -> bool:
        """Dead-letter a rejected loan here, if there is room. Its home may let go once that is committed."""
        queue = self._queue
        blocked = self._context.alarms.raised
        self._adopted_bytes = self._adopted_bytes + message.size_bytes + ENTRY_BYTES if blocked else 0
        if not self.can_adopt():
            return False
        letter = self._letter_for(message, REJECTED, redelivered)
        if self._sent_at_once(letter):
            self._after_commit(committed)
        elif queue.deleted:
            return False
        elif queue.stored:
            self._kept.add(letter)
            self._after_commit(committed)
        else:  # a restart would lose it here
            self._kept.add(letter, partial(self._after_commit, committed))
        self.total += 1
        return True

    def inherit(self, letter: Message) -> None:
        """One that this queue's namesake at a retiring node could not send."""
        self._kept.add(letter)

    def can_adopt(self) -> bool:
        """A queue that keeps its letters takes any, as it borrows no more once they fill it."""
        queue = self._queue
        if self._context.alarms.raised and self._adopted_bytes > _MOST_WAITING_BYTES:
            return False
        return queue.options.keeps_dead_letters or self._has_room()

    def _after_commit(self, committed: Callable[[], None]) -> None:
        journal = self._context.journal
        journal.when_committed(journal.ticket, committed)

    def pass_on(self, refused: Message) -> None:
        queue = self._queue
        if not self._has_room():
            self._complain(False, "too many that it refused wait for its dead-letter exchange")
            return
        self.total += 1
        letter = self._letter_for(refused, MAXLEN, False)
        if queue.options.keeps_dead_letters and queue.options.dead_letter_exchange is not None:
            self._kept.add(letter)
        elif self._cascade.admits(queue.id):
            with self._cascade.through(queue.id):
                self._dispose_of(letter)
        else:
            self._complain(False, "they are refused by one full queue after another")

    def would_pass_on(self, refused: Message) -> bool:
        """Whether `pass_on` would keep the letter, or place it whole in this turn."""
        queue = self._queue
        if queue.options.dead_letter_exchange is None:
            return False
        if queue.options.keeps_dead_letters:
            return self._has_room()
        if queue.kept.ready or not self._cascade.admits(queue.id):
            return False
        letter = self._addressed(self._letter_for(refused, MAXLEN, False))
        publisher = self._at_least_once
        with self._cascade.through(queue.id):
            try:
                targets = publisher.route(letter.exchange, letter.routing_key, letter)
            except (Pending, AmqpError):
                return False
            targets = without_cycles(targets, deaths_of(letter), queue)
            return len(targets) > 0 and not publisher.obstacle_for(letter, targets)

    def resume(self) -> None:
        self._bury_waiting()
        self._kept.resume()

    def _bury_waiting(self) -> None:
        while self._waiting:
            entry, reason = self._waiting[0]
            page = entry.page
            if not page.resident and not page.dropped:
                self._context.journal.fetch(page)
                return
            self._waiting.popleft()
            if entry.message is not None:
                message = entry.message.with_notes(entry.notes) if entry.notes else entry.message
                self.total += 1
                self._dispose_of(self._letter_for(message, reason, page.suspect))
            if not page.dropped:
                page.remove(entry)

    def _has_room(self) -> bool:
        """For a letter that does not take the place of one of the queue's messages."""
        queue = self._queue
        if queue.options.keeps_dead_letters:
            return not queue.clogged
        waiting_bytes = queue.kept.ready_bytes + queue.kept.ready * ENTRY_BYTES
        return waiting_bytes <= _MOST_WAITING_BYTES

    def _dispose_of(self, letter: Message) -> None:
        if not self._sent_at_once(letter):
            self._kept.add(letter)

    def _sent_at_once(self, letter: Message) -> bool:
        if self._queue.options.dead_letter_exchange is None:
            return True
        try:
            return not self._queue.kept.ready and self._send(letter) == GONE
        except Pending:
            return False

    def _letter_for(self, message: Message, reason: str, maybe_again: bool) -> Message:
        """It has its old address, as a policy may name another while it waits.

        `maybe_again`: a crash or a cut may hide an earlier one.
        """
        queue = self._queue
        clock = self._context.clock
        headers = props.split_headers(message.properties)
        keys = [message.routing_key, *message.cc_keys()]
        _record_death(headers, message, keys, queue.name, reason, int(clock.wall(clock.now)))
        properties = _with_history(props.replace(message.properties, props.EXPIRATION, None), headers)
        letter = Message(message.address, properties, message.body, message.persistent)
        letter.envelope = message.envelope
        letter.set_blind_keys(message.blind_keys())
        note_deaths(letter, deaths_after(message, queue, reason == REJECTED))
        letter.lend_to = combine(message.lend_to, queue.lend_to)
        letter.redelivered = maybe_again or message.redelivered
        letter.provisional = message.provisional
        return letter

    def _addressed(self, letter: Message) -> Message:
        queue = self._queue
        key = queue.options.dead_letter_key
        outgoing = letter.copy()
        outgoing.address = address_of(
            queue.options.dead_letter_exchange or "", letter.routing_key if key is None else key
        )
        outgoing.trail = letter.trail
        if key is not None:
            outgoing.properties = without_copy_keys(letter.properties)
            if b"BCC" in letter.trail:
                outgoing.set_blind_keys([])
                note_deaths(outgoing, deaths_of(letter))
        outgoing.lend_to = combine(letter.lend_to, queue.lend_to)
        outgoing.redelivered = letter.redelivered
        outgoing.provisional = letter.provisional
        return outgoing

    def _send_kept(self, letter: Message) -> int:
        outcome = self._send(letter)
        return (
            GONE if outcome != GONE and self.last_resort is not None and self.last_resort(letter) else outcome
        )

    def _send(self, letter: Message) -> int:
        """Raises Pending, and then keeps in `letter` what the routing has learnt."""
        queue = self._queue
        deaths = deaths_of(letter)
        keep = must_be_kept(deaths)
        name = queue.options.dead_letter_exchange
        if name is None or name not in queue.vhost.exchanges:
            lack = "is no longer set" if name is None else f"{name!r} does not exist"
            self._complain(keep, f"its dead-letter exchange {lack}")
            return HALTED if keep else GONE
        publisher = self._at_least_once if keep else self._at_most_once
        outgoing = self._addressed(letter)
        outgoing.verdicts, letter.verdicts = letter.verdicts, None
        try:
            targets = publisher.route(name, outgoing.routing_key, outgoing)
        except Pending:
            letter.verdicts = outgoing.verdicts = outgoing.verdicts or {}
            raise
        except Unavailable as error:
            self._complain(True, repr(error.reason))
            return HALTED
        onward = without_cycles(targets, deaths, queue)
        result = publisher.place(outgoing, onward)
        if len(onward) < len(targets):
            self._complain(keep and not onward, "they would go round a cycle for ever")
        elif result & UNROUTABLE:
            self._complain(keep, f"its dead-letter exchange {name!r} routes them nowhere")
        if result & REFUSED:
            self._complain(keep, publisher.obstacle if keep else "a queue that they go to is full")
        return STUCK if keep and result & (REFUSED | UNROUTABLE) else GONE

    def _complain(self, holds: bool, complaint: str) -> None:
        now = self._context.clock.now
        if holds:
            self.obstacle = complaint
        line = f"{'holds' if holds else 'drops'} dead letters: {complaint}"
        if self._complaints.get(line, -NEVER) < now - _FORGET_S:
            log.warning("queue %r %s", self._queue.name, line)
            self._complaints = {each: at for each, at in self._complaints.items() if at >= now - _FORGET_S}
        self._complaints[line] = now


def _with_history(properties: bytes, headers: Table) -> bytes:
    """With as much of it as fits a frame: all, the newest death alone, or nothing new."""
    whole = props.with_headers(properties, headers)
    history = headers["x-death"]
    if len(whole) > props.MOST_BYTES and isinstance(history, list):
        whole = props.with_headers(properties, props.split_headers(properties) | {"x-death": history[:1]})
    return whole if len(whole) <= props.MOST_BYTES else properties


def _items(field: object) -> list[object]:
    """Clients republish these headers in any shape."""
    value = decode_value(field) if isinstance(field, Encoded) else None
    return value if isinstance(value, list) else []


def _record_death(
    headers: Table, message: Message, keys: list[str], queue: str, reason: str, now: int
) -> None:
    """The history is newest first. A repeat of a queue and reason counts up and moves to the front."""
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
    for which in ["last"] if "x-death" in headers else ["first", "last"]:
        headers[f"x-{which}-death-reason"] = reason
        headers[f"x-{which}-death-queue"] = queue
        headers[f"x-{which}-death-exchange"] = message.exchange
    headers["x-death"] = [death, *earlier]
