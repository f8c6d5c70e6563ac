"""Looking at a queue's messages without taking them."""

from collections import deque
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.aside import siding_of
from meshbroker.broker.queues.kind_yards import KindYard
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.storage.bodies import is_lost
from meshbroker.broker.storage.page import Page
from meshbroker.broker.storage.stored import Stored

_HEAD_MESSAGES: Final = 100


def look(queue: Queue, count: int, see: Callable[[Stored], bool]) -> bool:
    """Show up to `count` in order, while `see` says so. False if the store must first read something back."""
    aside, frozen = _first_aside(queue, count)
    if frozen is not None:
        queue.context.journal.fetch(frozen)
        return False
    cold: list[Page] = []
    more = True

    def show(entry: Stored) -> bool:
        nonlocal more
        if not entry.page.resident:
            cold.append(entry.page)
        elif entry.message is not None and entry.expires_at > queue.context.clock.now:
            more = is_lost(entry.message.body) or see(entry)
        return more and not cold

    def visit(entry: Stored) -> bool:
        while aside and aside[0].rank < entry.rank:
            if not show(aside.popleft()):
                return False
        return show(entry)

    for lane in queue.backlog.lanes:
        if more and not cold and (page := lane.glance(visit, count)) is not None:
            cold.append(page)
    while aside and more and not cold:
        show(aside.popleft())
    if cold:
        queue.context.journal.fetch(cold[0])
    return not cold


def _first_aside(queue: Queue, count: int) -> tuple[deque[Stored], Page | None]:
    """Or else the page that must be read back. They are few enough to be in the cache together."""
    found: deque[Stored] = deque()
    room_bytes, now = queue.context.journal.cache_bytes // 2, queue.context.clock.now
    for lane in queue.backlog.lanes:
        for page in lane.shelved():
            if len(found) >= count or room_bytes < 0:
                return found, None
            if not page.resident:
                return found, page
            room_bytes -= page.resident_bytes
            found += [each for each in page.entries if each and siding_of(each) and each.expires_at > now]
    return found, None


def ready_by_restriction(queue: Queue) -> dict[str, int]:
    """How many ready messages have each restriction, the queue's own included, starting at the front.

    It reads nothing back. What lies behind those set aside and the head counts as having none of its own.
    What was passed over for back-off or a busy group is left out, as no newcomer could have it.
    """
    head: list[str] = []

    def visit(entry: Stored) -> bool:
        if entry.message is not None:
            head.append(entry.message.lend_to)
        return len(head) < _HEAD_MESSAGES

    for lane in queue.backlog.lanes:
        if len(head) >= _HEAD_MESSAGES or lane.glance(visit, _HEAD_MESSAGES) is not None:
            break
    sorter = queue.dispatcher.sorter
    yards = [] if sorter is None else [*sorter.unsorted, *sorter.kinds.values()]
    found = [(yard.restriction, yard.count) for yard in yards]
    behind = queue.backlog.count - len(head) + (0 if sorter is None else sorter.groups.free.count)
    found += [(each, 1) for each in head] + [("", behind)]
    counts: dict[str, int] = {}
    for own, count in found:
        if count:
            restriction = combine(own, queue.lend_to)
            counts[restriction] = counts.get(restriction, 0) + count
    return counts


class Waits:
    """What a queue's ready messages wait for, other than a consumer's room. None is counted twice."""

    def __init__(self) -> None:
        self.backing_off = 0
        self.held_for_group = 0  # behind an earlier message of it, or for the consumer that has it
        self.unmatched = 0
        self.groups = 0  # that have messages out or aside

    @property
    def messages(self) -> int:
        return self.backing_off + self.held_for_group + self.unmatched


def waits_in(queue: Queue) -> Waits:
    """It reads nothing back, so groups and selectors count only for what the queue has passed over."""
    waits = Waits()
    if queue.ready:
        waits.backing_off = sum([lane.backing_off(queue.context.clock.now) for lane in queue.backlog.lanes])
    sorter = queue.dispatcher.sorter
    if sorter is None:
        return waits
    waits.groups = len(sorter.groups.by_key)
    # The first message of a group that nobody has does not wait for its group.
    firsts = sorter.groups.free.members + sum([_groups_in(yard) for yard in sorter.unsorted])
    in_use = {each.selector_text for each in queue.consumers.active()}
    in_use.update([each.selector_text for each in queue.remote_consumers])
    # A selector that has not seen a message yet may match it. That goes for all of `unsorted` too.
    all_judged = len(in_use) > 0 and "" not in in_use and not sorter.selectors.new
    for yard in sorter.kinds.values():
        firsts += _groups_in(yard)
        if all_judged and in_use.isdisjoint(yard.matched):
            waits.unmatched += _groups_in(yard) + (0 if yard.ungrouped is None else yard.ungrouped.count)
    waits.held_for_group = sorter.groups.aside - firsts
    return waits


def _groups_in(yard: KindYard) -> int:
    return yard.members - (1 if yard.ungrouped is not None and yard.ungrouped.yard is yard else 0)
