"""Finds a consumer for each message where not just any will do, and passes over those that must wait.

A message is judged only at the head of its lane. One that is aside goes back there when what it waits for may
have come, so each rule is in one place. Nothing is passed over unless somebody has room for what lies behind.
"""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.base.selector.expressions import Selector, scaled_steps
from meshbroker.broker.queues.aside import Aside, Waiting, Yard
from meshbroker.broker.queues.back_off import BackOff
from meshbroker.broker.queues.consumers import Consumer, LocalConsumer, RemoteConsumer
from meshbroker.broker.queues.groups import Group, Groups, GroupSiding
from meshbroker.broker.queues.kind_yards import KindYard, KindYards
from meshbroker.broker.queues.kinds import Kind, Selectors
from meshbroker.broker.queues.spill import Spill
from meshbroker.broker.storage.backlog import Backlog
from meshbroker.broker.storage.page import Page
from meshbroker.broker.storage.stored import Stored
from meshbroker.wire.values.scalars import short_string

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

_QUICK_TO_SORT: Final = 1000  # messages
_YARDS_PER_STEP: Final = 8
_BUDGET_PER_GROUP_BYTES: Final = 1024  # a group, unlike its messages, never leaves memory
_RELEASE_STEPS: Final = 3


class Sorter:
    def __init__(self, queue: "Queue", backlog: Backlog) -> None:
        self.selectors = Selectors()
        self.groups = Groups()
        self.spill: Spill | None = None
        self.kinds = KindYards()
        self.unsorted: list[KindYard] = []  # from before the newest selector
        self.unbooked = False  # this dispatch ended at a loan that must wait for a commit
        self._queue = queue
        self._backlog = backlog
        self._most_groups = queue.context.settings.limits.memory_bytes // _BUDGET_PER_GROUP_BYTES
        self._clock = queue.context.clock
        self.aside: Aside = Aside(backlog, queue.context.journal, self._clock)
        self.back_off: BackOff = BackOff(self._clock, backlog.owner, self.aside, self.groups)
        self._left_unsorted = KindYard("", 0, ())
        self._awaited: Page | None = None
        self._judged = 0  # since the last of `unsorted`

    @property
    def needed(self) -> bool:
        """Whether the first message might not be for the first consumer."""
        plain = not self.groups.header and not self.selectors.users and self.spill is None
        return not plain or self._backlog.withheld > 0

    def is_reading(self) -> bool:
        """Whether the next message is aside, and must be read back first."""
        page = self._awaited
        if page is None or page.resident or page.dropped:
            return False
        self._queue.context.journal.fetch(page)  # it may have come, and left memory again
        return True

    def configure(self) -> None:
        options = self._queue.options
        header = b"" if options.group_by is None else short_string(options.group_by)
        if header != self.groups.header:
            self.groups.header = header
            self._sort_again()
        after_ms = options.overflow_after_ms
        if self.spill is None or self.spill.after_ms != after_ms:
            self.spill = None if after_ms is None else Spill(self._clock, self._backlog.owner, after_ms)

    def add_selector(self, selector: Selector) -> None:
        self.selectors.add(selector)
        if self.selectors.new:
            self._admit_selectors()

    def purge(self) -> None:
        """Follows the backlog's."""
        self.aside.close()
        self.back_off.timer.cancel()
        self.kinds, self.unsorted = KindYards(), []
        self._left_unsorted = KindYard("", 0, ())
        self.groups.purge()
        self.aside = Aside(self._backlog, self._queue.context.journal, self._clock)
        self.back_off = BackOff(self._clock, self._backlog.owner, self.aside, self.groups)

    def serve(self) -> bool:
        """Hand out one message, or pass over one. Returns whether it did."""
        if self.back_off.release_one():
            self._clock.steps += 1
            return True
        if self.selectors.new:
            self._admit_selectors()
        siding = self._next_siding(None) if self._backlog.withheld else None
        page, slot = (None, 0) if siding is None else (siding.first_page(), siding.slot)
        if siding is None:
            if not self._backlog.count or not self._has_room(self.has_overdue()):
                return False
        elif not self._release(siding):
            return False
        entry = self._backlog.peek()
        message = None if entry is None else entry.message
        if entry is None or message is None:
            return siding is not None and not self._backlog.count  # it was damaged
        if entry.expires_at < self._clock.now:
            return False
        if isinstance(siding, GroupSiding) and entry.page is page and entry.slot == slot:
            return self._judge(entry, message, siding.group.key)
        return self._judge(entry, message, self.groups.key_of(message))

    def first_for(self, getter: Consumer) -> Stored | None:
        """For a get, which has no selector. The caller takes it."""
        while self.back_off.release_one():
            self._clock.steps += 1
        siding = self._next_siding(getter) if self._backlog.withheld else None
        self._awaited = None
        entry = self._backlog.peek() if siding is None or self._release(siding) else None
        if entry is None or entry.message is None:
            return None
        key = self.groups.key_of(entry.message)
        if self._must_wait(entry, key):
            return None
        group = self.groups.by_key.get(key)
        if group is not None and group.out and group.holder is not getter:
            self._wait_in(group, entry)
            self.groups.review(group)
            return None
        return entry

    def has_for(self, getter: Consumer) -> bool:
        """Whether asking again could get it anything."""
        return self._backlog.count > 0 or (
            self._backlog.withheld > 0 and self._next_siding(getter) is not None
        )

    def takes_at_once(self, message: Message) -> bool:
        """Whether a local consumer would, if the lanes are empty."""
        if self._queue.consumers.drained:
            return False
        lending, group = self._queue.lending, self.groups.by_key.get(self.groups.key_of(message))
        kind = Kind(
            combine(message.lend_to, self._queue.lend_to), message.publisher, self.selectors.matching(message)
        )
        if group is not None:
            holder = group.holder
            clear = group.siding is None and not group.backing_off and isinstance(holder, LocalConsumer)
            return (
                clear
                and holder is not None
                and holder.attached
                and holder.takes(kind)
                and holder.has_credit()
            )
        excluded = lending is not None and lending.excludes_locals()
        return not excluded and self._queue.consumers.next_for(kind, message) is not None

    def taken(self, entry: Stored, holder: Consumer | None) -> None:
        """By a get, or to be held back after a restart."""
        key = b"" if entry.message is None else self.groups.key_of(entry.message)
        if key:
            self.groups.take(entry, key, holder)

    def leave_unsorted(self, entry: Stored) -> None:
        """It has been taken from its lane, and is to be judged in its turn."""
        yard = self._left_unsorted
        if not yard.members:
            self.unsorted = [*[each for each in self.unsorted if each is not yard], yard]
        self._wait_ungrouped(entry, yard)

    def has_overdue(self) -> bool:
        """In the lanes."""
        spill = self.spill
        if spill is None:
            return False
        return any(
            lane.count and spill.is_overdue(lane, lane.first_position()) for lane in self._backlog.lanes
        )

    def waiting_for(self, consumer: Consumer) -> int:
        """About how many of those that are aside it could have, given room."""
        count = self.groups.free.count + sum([yard.count for yard in self.unsorted])
        own = self.groups.held.get(consumer)
        for yard in self.kinds.values():
            kind = yard.kind_in(self._queue)
            if consumer.takes(kind) and (
                isinstance(consumer, LocalConsumer) or not self._queue.consumers.claim(kind)
            ):
                count += yard.count
        return count + (0 if own is None else own.count)

    # The head of the lanes

    def _judge(self, entry: Stored, message: Message, key: bytes) -> bool:
        groups = self.groups
        if (key or entry.due_at) and self._must_wait(entry, key):
            return True
        self._judged += 1
        self._clock.steps += scaled_steps(self.selectors.steps, message)
        publisher = message.publisher if message.publisher in self._queue.consumers.no_local else 0
        matched = self.selectors.matching(message)
        overdue = self._is_overdue(entry.page, entry.slot)
        kind = Kind(combine(message.lend_to, self._queue.lend_to), publisher, matched, overdue)
        group = groups.by_key.get(key) if key else None
        if group is not None and group.out:
            return self._judge_held(entry, message, kind, group)
        consumer = self._consumer_for(kind, message)
        if consumer is not None:
            return self._hand(entry, key, consumer)
        if self._consumer_for(kind, None) is not None:
            return False  # it is too large for the room that is left, and must not be overtaken
        if key and group is None and len(groups.by_key) >= self._most_groups:
            return False
        yard = self.kinds.of(message.lend_to, publisher, matched)
        if key:
            self._wait_in(groups.named(key), entry).move_to(yard)
        else:
            self._take(entry)
            self._wait_ungrouped(entry, yard)
        return True

    def _must_wait(self, entry: Stored, key: bytes) -> bool:
        """For its own time or its group's earlier messages. If so, it is aside now."""
        if entry.due_at > self._clock.now:
            self._take(entry)
            self.back_off.add(entry, key)
            return True
        group = self.groups.by_key.get(key)
        if group is None or not (group.backing_off or group.waits_before(entry)):
            return False
        self._wait_in(group, entry)
        return True

    def _judge_held(self, entry: Stored, message: Message, kind: Kind, group: Group) -> bool:
        groups, holder = self.groups, group.holder
        if holder is not None and holder.attached and not self._is_entitled(holder, kind):
            self._wait_in(group, entry).move_to(None)  # until the group is free
            return True
        if holder is not None and holder.attached and holder.has_credit():
            other = None if group.siding is None else self._consumer_for(kind, message)
            if other is None or not groups.should_move(holder, other):
                if not isinstance(holder, LocalConsumer) or holder.accepts(message):
                    return self._hand(entry, group.key, holder)
                self._wait_in(group, entry)
                groups.review(group)
                del groups.hopeful[holder]  # until it has more room
                return True
            groups.move(group)
        self._wait_in(group, entry)
        groups.review(group)
        return True

    def _hand(self, entry: Stored, key: bytes, consumer: Consumer) -> bool:
        if isinstance(consumer, RemoteConsumer) and not self._queue.lends().book.covers(consumer, entry):
            self.unbooked = True
            return False
        self._backlog.take(entry)
        if key:
            self.groups.take(entry, key, consumer)
        self._queue.hand(entry, consumer)
        return True

    def _take(self, entry: Stored) -> None:
        self._clock.steps += 1
        self._backlog.take(entry)

    def _wait_in(self, group: Group, entry: Stored) -> Waiting:
        self._take(entry)
        return self.groups.put_aside(entry, group, self.aside)

    def _wait_ungrouped(self, entry: Stored, yard: KindYard) -> None:
        siding = yard.ungrouped = yard.ungrouped or Waiting(_stay_in_yard)
        self.aside.add(entry, siding)
        if siding.first_page() is entry.page and siding.slot == entry.slot:
            siding.move_to(yard)

    # Who has room

    def _consumer_for(self, kind: Kind, message: Message | None) -> Consumer | None:
        lending = self._queue.lending
        if lending is None:
            return self._queue.consumers.next_for(kind, message)
        local = None if lending.excludes_locals() else self._queue.consumers.next_for(kind, message)
        return local or lending.next(kind)

    def _is_entitled(self, holder: Consumer, kind: Kind) -> bool:
        lending = self._queue.lending
        if isinstance(holder, RemoteConsumer):
            return lending is not None and lending.may_go_on(holder, kind)
        if self._queue.consumers.drained:
            return False
        sole = self._queue.consumers.sole
        excluded = lending is not None and lending.excludes_locals()
        return holder.takes(kind) and not excluded and (sole is None or sole is holder)

    def _has_room(self, overdue: bool) -> bool:
        """Whether anyone does who could be given some message."""
        consumers, lending = self._queue.consumers, self._queue.lending
        if lending is None:
            return consumers.next() is not None
        if not lending.excludes_locals() and consumers.next() is not None:
            return True
        return lending.has_room(overdue)

    def _is_overdue(self, page: Page, slot: int) -> bool:
        spill = self.spill
        return (
            spill is not None
            and self._queue.lending is not None
            and spill.is_overdue(page.lane, page.position_of(slot))
        )

    # What is aside

    def _admit_selectors(self) -> None:
        """Not while the last ones are being served, or a stream of new ones would never let that end."""
        aside = self._backlog.withheld
        if not aside:
            self.selectors.forget_unused(0)
        busy = any(yard.members for yard in self.unsorted) or (
            self._backlog.count > 0 and self._judged < aside
        )
        if aside <= _QUICK_TO_SORT or not busy:
            self.selectors.admit()
            self._sort_again()

    def _sort_again(self) -> None:
        self.unsorted += self.kinds.values()
        self.kinds = KindYards()

    def _next_siding(self, getter: Consumer | None) -> Waiting | None:
        """The one with the first message that somebody may be able to take."""
        groups = self.groups
        best: Waiting | None = None
        if self.unsorted:
            self._judged = 0
            self.unsorted = [yard for yard in self.unsorted if yard.members]
            for unsorted in self.unsorted:
                best = self._better(unsorted, None, best, getter)
        if groups.free.members:
            best = self._better(groups.free, None, best, getter)
        yards = self.kinds.worth_a_look(self._queue) if getter is None else self.kinds.values()
        self._clock.steps += len(yards) // _YARDS_PER_STEP
        for yard in yards:
            best = self._better(yard, yard, best, getter)
        if getter is not None:
            own = groups.held.get(getter)
            return best if own is None or not own.members else _first(own.first(), best)
        held = groups.next_held()
        return best if held is None else _first(held, best)

    def _better(
        self, yard: Yard, of_kind: KindYard | None, best: Waiting | None, getter: Consumer | None
    ) -> Waiting | None:
        siding = yard.first()
        if _first(siding, best) is best or getter is not None:
            return _first(siding, best)
        overdue = self._is_overdue(siding.first_page(), siding.slot)
        if of_kind is None:
            return siding if self._has_room(overdue) else best
        return best if self._consumer_for(of_kind.kind_in(self._queue, overdue), None) is None else siding

    def _release(self, siding: Waiting) -> bool:
        """Its first message, unless the lanes have an earlier one. Returns False if it must be read back."""
        page, slot = siding.first_page(), siding.slot
        for lane in self._backlog.lanes:
            if lane is page.lane:
                if lane.count and lane.first_position() < page.position_of(slot):
                    return True
                break
            if lane.count:
                return True
        entry = self.aside.entry_at(page, slot)
        self._awaited = page if entry is None else None
        if entry is not None:
            self._clock.steps += _RELEASE_STEPS
            self.aside.release(entry)
        return entry is not None


def _stay_in_yard(siding: Waiting, entry: Stored) -> None:
    siding.move_to(siding.yard)


def _first(one: Waiting, other: Waiting | None) -> Waiting:
    if other is None:
        return one
    page, rival = one.first_page(), other.first_page()
    return one if page.precedes(one.slot, rival, other.slot) else other
