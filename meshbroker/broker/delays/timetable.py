"""Any number of stored messages, in order of due time: a merge sort whose runs are backlogs.

New messages join a *pile*. A full pile is moved into a sorted *run*, and when the runs are too many for the
cache to hold a page of each, the shortest are merged. Each move is in one commit and leaves every part in
order, so a restart needs nothing but the pages, whose keys say which part they belong to.
"""

from typing import Final

from meshbroker.broker.base.clock import BYTES_PER_STEP
from meshbroker.broker.base.message import Message
from meshbroker.broker.context import Context
from meshbroker.broker.delays.parts import Line, Part, Pile, Run, first_of, message_of
from meshbroker.broker.storage.backlog import Backlog, Owner
from meshbroker.broker.storage.page import PAGE_BYTES
from meshbroker.broker.storage.stored import Stored

# A backlog's key is these bits, the timetable's number, whether it is a pile, and a number of its own.
_TIMETABLE_BITS: Final = 3 << 62
_NUMBER_SHIFT: Final = 16
_PILE_BIT: Final = 1 << 15
_MOST_PARTS: Final = _PILE_BIT // 2

_MOST_PILE_BYTES: Final = 8 << 20
_FEWEST_RUNS: Final = 4
_MOST_RUNS: Final = 64
_MOST_LINES: Final = 32


def timetable_of(key: int) -> int:
    """The number of the one that a backlog is part of, or 0."""
    return (key ^ _TIMETABLE_BITS) >> _NUMBER_SHIFT if key >= _TIMETABLE_BITS else 0


class _Merge:
    def __init__(self, sources: list[Part], target: Run) -> None:
        self.sources = sources
        self.target = target


class Timetable:
    def __init__(self, context: Context, owner: Owner, number: int, durable: bool) -> None:
        self.parts: list[Part] = []
        self.lines: list[Line] = []  # those of the parts
        self.untidy = False  # whether `tidy` may have work
        self._clock = context.clock
        self._journal = context.journal
        self._owner = owner
        self._key = _TIMETABLE_BITS | number << _NUMBER_SHIFT
        self._durable = durable
        self._open: Pile | None = None
        self._sorting: _Merge | None = None
        self._merging: _Merge | None = None

    @property
    def count(self) -> int:
        return sum([part.count for part in self.parts])

    def restored(self, key: int) -> Backlog:
        """The caller restores its pages."""
        self.untidy = True
        for part in self.parts:
            if part.backlog.key == key:
                return part.backlog
        backlog = Backlog(self._owner, self._journal, "", key)
        self.parts.append(Pile(backlog, self._journal) if key & _PILE_BIT else Run(backlog))
        return backlog

    def add(self, waiting: Message) -> int:
        """Returns the steps that it took."""
        pile = self._open
        if pile is None:
            pile = self._open = Pile(self._new_backlog(_PILE_BIT), self._journal)
            self.parts.append(pile)
        elif not pile.count:
            pile.added_bytes = 0
        steps = 1 + pile.add(waiting, self._durable) // BYTES_PER_STEP
        full = pile.added_bytes >= min(self._journal.cache_bytes // 8, _MOST_PILE_BYTES)
        if full and len(self.parts) < _MOST_PARTS:
            self._open = None
            self.untidy = True
        return steps

    def remove(self, part: Part, entry: Stored) -> None:
        """The first of that part."""
        self._clock.steps += 1 + entry.cost_bytes // BYTES_PER_STEP
        part.remove(entry)
        part.look()
        if not part.count and part is not self._open:
            self.drop_empty()

    def set_aside(self, part: Part, entry: Stored, names: set[str], obstacle: str) -> None:
        """The first of that part is due, but cannot go to the destinations of these names."""
        line = part if isinstance(part, Line) else self._line_for(names)
        line.names |= names
        line.obstacle, line.resting = obstacle, True
        if line is not part:
            self._move(part, entry, line)

    def tidy(self, until_steps: int) -> bool:
        """Returns whether the steps ran out. If it waits for a read instead, the owner is woken."""
        while self.untidy:
            if self._clock.steps >= until_steps:
                return True
            sorting = self._sorting = self._sorting or self._plan_sorting()
            merging = self._merging = self._merging or self._plan_merging()
            if sorting is None and merging is None:
                self.untidy = False
            elif sorting is not None and self._advance(sorting, until_steps):
                self._sorting = None
                self.drop_empty()
            elif merging is not None and self._advance(merging, until_steps):
                self._merging = None
                self.drop_empty()
            else:
                return self._clock.steps >= until_steps
        return False

    def drop_empty(self) -> None:
        targets = [merge.target for merge in (self._sorting, self._merging) if merge is not None]
        kept: list[Part] = []
        for part in self.parts:
            if part.count or part is self._open or part in targets:
                kept.append(part)
            else:
                part.destroy()
        self.parts = kept
        self.lines = [line for line in self.lines if line.count]

    def destroy(self) -> None:
        for part in self.parts:
            part.destroy()
        self.parts = []
        self.lines = []
        self._open = self._sorting = self._merging = None
        self.untidy = False

    def _move(self, part: Part, entry: Stored, target: Run) -> None:
        target.append(message_of(entry), self._durable)
        self._clock.steps += 1
        self.remove(part, entry)

    def _line_for(self, names: set[str]) -> Line:
        for line in self.lines:
            if line.names == names:
                return line
        if len(self.lines) >= _MOST_LINES:
            return self.lines[-1]
        line = Line(self._new_backlog(0), names)
        self.lines.append(line)
        self.parts.append(line)
        return line

    def _advance(self, merge: _Merge, until_steps: int) -> bool:
        """Returns whether it is finished."""
        while self._clock.steps < until_steps and (first := first_of(merge.sources)) is not None:
            self._move(first[0], first[1], merge.target)
        return not any(part.count for part in merge.sources)

    def _plan_sorting(self) -> _Merge | None:
        for pile in self.parts:
            if isinstance(pile, Pile) and pile is not self._open:
                # With one delay for all, each pile goes on where the last ended, and nothing needs merging.
                ended = [run for run in self._idle_runs() if 0 <= run.last_due_us <= pile.due_us]
                return _Merge([pile], ended[-1] if ended else self._new_run())
        return None

    def _plan_merging(self) -> _Merge | None:
        most = max(_FEWEST_RUNS, min(self._journal.cache_bytes // (4 * PAGE_BYTES), _MOST_RUNS))
        runs = self._idle_runs() if len(self.parts) > most else []
        if len(runs) <= most:
            return None
        runs.sort(key=lambda run: run.count)
        return _Merge([*runs[: most // 2 + 1]], self._new_run())

    def _idle_runs(self) -> list[Run]:
        busy: set[Part] = set(self.lines)
        for merge in (self._sorting, self._merging):
            if merge is not None:
                busy.update(merge.sources)
                busy.add(merge.target)
        return [part for part in self.parts if isinstance(part, Run) and part not in busy]

    def _new_run(self) -> Run:
        run = Run(self._new_backlog(0))
        self.parts.append(run)
        return run

    def _new_backlog(self, kind: int) -> Backlog:
        taken = {part.backlog.key for part in self.parts}
        key = self._key | kind
        while key in taken:
            key += 1
        return Backlog(self._owner, self._journal, "", key)
