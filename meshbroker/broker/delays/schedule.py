"""Keeps messages until they are due, and then hands them on in that order. It does not know to where."""

import math
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import NEVER, Chore, Timer
from meshbroker.broker.base.message import Message, ttl_s_of
from meshbroker.broker.delays.parts import Line, Part, earliest, first_of, message_of
from meshbroker.broker.delays.stamps import stamped, unstamped
from meshbroker.broker.delays.timetable import Timetable
from meshbroker.broker.routing.exchange import Destination, Pending, Unavailable
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.storage.backlog import Owner
from meshbroker.broker.storage.stored import Stored
from meshbroker.log import log

_FIRST_REST_S: Final = 0.01
_LAST_REST_S: Final = 1.0
_QUIET_S: Final = 60.0
_GATHER_S: Final = 0.005  # a stream of due messages must not cost a turn and a commit for each
_SORTING_SHARE: Final = 4  # steps for each of a new message's, so that publishers cannot outrun the sorting

# It may raise Unavailable, or Pending, after which it is given the same message again.
Route = Callable[[Message], list[Destination]]
# It places a message whole, or returns what is in its way.
Place = Callable[[Message, list[Destination]], str]
# It is given a message and when that is due, and returns whether it has taken it.
Successor = Callable[[Message, float], bool]


class Schedule(Owner):
    """A message leaves in the turn that places it, so the move is one transaction.

    One that finds no room waits in a line, and holds up only those that share a destination with it.
    `number` names its pages in the store, and is never used for another.
    """

    def __init__(
        self, vhost: Namespace, number: int, durable: bool, what: str, route: Route, place: Place
    ) -> None:
        self.number = number
        self.timetable = Timetable(vhost.context, self, number, durable)
        self.successor: Successor | None = None  # takes them all, due or not
        self._vhost = vhost
        self._clock = vhost.clock
        self._journal = vhost.journal
        self._what = what
        self._route = route
        self._place = place
        self._chore = Chore(vhost.clock.soon, self._run)
        self._timer = Timer(vhost.clock, self._run)
        self._running = False
        self._halt = ""  # why nothing at all can move
        self._retry = Timer(vhost.clock, self._rested)
        self._retry_due = False
        self._rest_s = _FIRST_REST_S
        self._quiet_until = 0.0
        self._gather_until = 0.0
        self._awaited_ticket = 0
        self._in_hand: Message | None = None  # the first, while its routing is pending
        self._in_hand_serial = 0
        self._asking = False

    @property
    def count(self) -> int:
        return self.timetable.count

    @property
    def next_due(self) -> float:
        """By the clock. NEVER if nothing waits, and just after a start."""
        due_us = min([part.due_us for part in self.timetable.parts if part.count], default=0)
        return self._moment(due_us) if due_us else NEVER

    @property
    def obstacle(self) -> str:
        """Why some messages that are due still wait."""
        lines = self.timetable.lines
        return self._halt or (lines[0].obstacle if lines else "")

    def describe(self) -> str:
        return self._what

    def wake(self) -> None:
        self._chore.schedule()

    def resume(self) -> None:
        """In a later turn, when the node is whole."""
        self._timer.after(0)

    def add(self, message: Message, delay_ms: int) -> None:
        clock, context, timetable = self._clock, self._vhost.context, self.timetable
        due_us = math.ceil((clock.now - self._journal.epoch) * 1e6) + delay_ms * 1000
        steps = timetable.add(stamped(message, due_us, context.boot.number << 40 | context.next_number()))
        clock.steps += steps
        self._timer.by(self._moment(due_us))
        if timetable.untidy:
            if not self._running and not context.alarms.raised:
                timetable.tidy(clock.steps + _SORTING_SHARE * steps)
            self._go_on_after_commit()

    def destroy(self) -> None:
        self.timetable.destroy()
        self._timer.cancel()
        self._retry.cancel()
        self._in_hand = None

    def _moment(self, due_us: int) -> float:
        return self._journal.epoch + due_us / 1e6

    def _run(self) -> None:
        if self._running or self._vhost.stopping:
            return
        self._running = True  # placing runs chores, and may add dead letters
        try:
            if self.successor is None:
                self._release()
            else:
                self._surrender(self.successor)
            self._tidy()
        finally:
            self._running = False
        if self.obstacle:
            self._retry.by(self._clock.now + self._rest_s)
        else:
            self._rest_s = _FIRST_REST_S

    def _release(self) -> None:
        clock, timetable = self._clock, self.timetable
        until_steps = clock.share_ends_at()
        self._halt = ""
        if self._retry_due and self._in_hand is None:  # or the answer would go unused
            self._retry_due = False
            for line in timetable.lines:
                line.resting = False
        while not self._asking and (part := earliest(timetable.parts)) is not None:
            due_us, serial = part.due_us, part.serial
            if self._moment(due_us) > clock.now:
                self._timer.by(max(self._moment(due_us), self._gather_until))
                return
            if clock.steps >= until_steps:
                self._go_on_after_commit()
                return
            entry = part.look()
            if not part.count:  # the rest of it was damaged
                timetable.drop_empty()
                self._in_hand = None
                continue
            if part.due_us != due_us or part.serial != serial:
                continue  # it was not known yet which its first is
            if entry is None or not self._hand_on(part, entry):
                return
            self._gather_until = clock.now + _GATHER_S
            clock.run_soon()  # consumers take each before the next comes, as from a publisher

    def _surrender(self, successor: Successor) -> None:
        self._halt, self._in_hand = "", None
        for line in self.timetable.lines:
            line.resting = False
        while (first := first_of(self.timetable.parts)) is not None:
            part, entry = first
            if not successor(unstamped(message_of(entry)), self._moment(part.due_us)):
                return
            self.timetable.remove(part, entry)

    def _hand_on(self, part: Part, entry: Stored) -> bool:
        """Returns whether the next may be tried."""
        alarms, timetable = self._vhost.context.alarms, self.timetable
        if alarms.memory_low:  # a full disk alone stops nothing, as consumers are what makes room
            self._halt = f"this node is {alarms.reason}"
            return False
        message, self._in_hand = self._in_hand, None
        if message is None or self._in_hand_serial != part.serial:  # damage may have taken it meanwhile
            message = _as_published(message_of(entry))
        try:
            destinations = self._route(message)
        except Pending as pending:
            self._in_hand, self._in_hand_serial, self._asking = message, part.serial, True
            pending.then(self._answered)
            return False
        except Unavailable as error:  # as nobody knows where it goes, none may pass it
            self._halt = error.reason
            return False
        obstacle = self._ahead_of(destinations) or self._place(message, destinations)
        if entry.page.dropped:
            return True
        if obstacle:
            timetable.set_aside(part, entry, {each.name for each in destinations}, obstacle)
        else:
            timetable.remove(part, entry)
            if isinstance(part, Line):  # a full queue is being emptied
                self._rest_s = _FIRST_REST_S
        return True

    def _ahead_of(self, destinations: list[Destination]) -> str:
        """What holds up an earlier message for any of them."""
        for line in self.timetable.lines:
            if line.resting and any(each.name in line.names for each in destinations):
                return line.obstacle
        return ""

    def _answered(self) -> None:
        self._asking = False
        self.wake()

    def _rested(self) -> None:
        """All lines start together, as one may be waiting for another."""
        now = self._clock.now
        self._rest_s = min(2 * self._rest_s, _LAST_REST_S)
        if self.obstacle and self._rest_s == _LAST_REST_S and now >= self._quiet_until:
            self._quiet_until = now + _QUIET_S
            log.warning("%r holds messages that are due: %r", self._what, self.obstacle)
        self._retry_due = True
        self._run()

    def _tidy(self) -> None:
        if not self.timetable.untidy:
            return
        if self._vhost.context.alarms.raised:
            self._timer.by(self._clock.now + _LAST_REST_S)
        elif self.timetable.tidy(self._clock.share_ends_at()):
            self._go_on_after_commit()

    def _go_on_after_commit(self) -> None:
        """So that others' commits stay small, and pages leave memory as fast as they fill."""
        journal = self._journal
        if self._awaited_ticket != journal.ticket:
            self._awaited_ticket = journal.ticket
            journal.when_tried(journal.ticket, self._commit_tried)

    def _commit_tried(self) -> None:
        if self._journal.refusal is not None:  # a refusal ends the wait for later commits too
            self._awaited_ticket = 0
        self.wake()


def _as_published(waiting: Message) -> Message:
    message = unstamped(waiting)
    message.ttl_s = ttl_s_of(message.properties)
    return message
