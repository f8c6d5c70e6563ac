"""Time and deferred work, for code that never reads a clock or waits.

Work is counted in *steps*: placing or delivering a small message is one. A long job asks whether the turn
is `spent`, and then goes on in a later one, so that nobody waits long for another's work.
"""

import heapq
from collections.abc import Callable
from typing import Final

NEVER: Final = float("inf")
STEPS_PER_TURN: Final = 10_000
BYTES_PER_STEP: Final = 4096


class Clock:
    """`now` is in seconds since the epoch, as of this boot: setting the wall clock does not move it."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.drift_s = 0.0  # by how much it was, in all
        self.soon: list[Chore] = []  # run in order, before the next request is looked at
        self.last: list[Chore] = []  # run once, at the end of the turn
        self.steps = 0  # in this turn
        self.steps_per_turn = STEPS_PER_TURN
        self._done_soon = 0
        self._alarms: list[tuple[float, int, Timer]] = []
        self._serial = 0
        self._tidy_at = 1024

    @property
    def deadline(self) -> float:
        return self._alarms[0][0] if self._alarms else NEVER

    @property
    def spent(self) -> bool:
        return self.steps >= self.steps_per_turn

    @property
    def overspent(self) -> bool:
        """Even what follows from a single request must wait now."""
        return self.steps >= 2 * self.steps_per_turn

    def share_ends_at(self) -> int:
        """The count of steps at which a peer's requests must wait. It gets a few even in a spent turn."""
        return max(self.steps_per_turn, self.steps + 1 + self.steps_per_turn // 100)

    def wall(self, at: float) -> float:
        """What to call that moment to people."""
        return at + self.drift_s

    def add(self, timer: "Timer", at: float) -> int:
        self._serial += 1
        if len(self._alarms) > self._tidy_at:
            self._alarms = [alarm for alarm in self._alarms if alarm[2].serial == alarm[1]]
            heapq.heapify(self._alarms)
            self._tidy_at = 1024 + 2 * len(self._alarms)
        heapq.heappush(self._alarms, (at, self._serial, timer))
        return self._serial

    def begin_turn(self, now: float) -> None:
        self.now = now
        self.steps = 0

    def run_timers(self) -> None:
        """A timer that is set from here waits for the next call, which lets long jobs yield."""
        due: list[tuple[float, int, Timer]] = []
        while self._alarms and self._alarms[0][0] <= self.now:
            due.append(heapq.heappop(self._alarms))
        for _, serial, timer in due:
            if timer.serial == serial:
                timer.cancel()
                timer.callback()

    def run_soon(self) -> None:
        """A chore may call this too."""
        chores = self.soon
        while self._done_soon < len(chores):
            self._done_soon += 1
            chores[self._done_soon - 1].run()
        if self._done_soon:
            self._done_soon = 0
            chores.clear()

    def end_turn(self) -> None:
        self.run_soon()
        while self.last:
            chores = self.last.copy()
            self.last.clear()
            for chore in chores:
                chore.run()
                self.run_soon()


class Timer:
    def __init__(self, clock: Clock, callback: Callable[[], None]) -> None:
        self.callback = callback
        self.at = NEVER
        self.serial = 0
        self._clock = clock

    def after(self, delay_s: float) -> None:
        self.at = self._clock.now + delay_s
        self.serial = self._clock.add(self, self.at)

    def by(self, at: float) -> None:
        """Fire at this time, unless already set for an earlier one. So the callback must ask again."""
        if at < self.at:
            self.at = at
            self.serial = self._clock.add(self, at)

    def hasten(self) -> None:
        if self.at != NEVER:
            self.after(0)

    def cancel(self) -> None:
        self.at = NEVER
        self.serial = 0


class Chore:
    """Work that is done once, however often it was asked for since it last ran."""

    def __init__(self, agenda: list["Chore"], callback: Callable[[], None]) -> None:
        self._agenda = agenda
        self._callback = callback
        self._scheduled = False

    def schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._agenda.append(self)

    def run(self) -> None:
        self._scheduled = False
        self._callback()


class Countdown:
    """Calls back once its maker has arrived, and all whom it has been told to expect."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._left = 1

    def expect(self) -> Callable[[], None]:
        self._left += 1
        return self.arrive

    def arrive(self) -> None:
        self._left -= 1
        if not self._left:
            self._callback()
