"""What a reader from one queue of another broker must offer, and the part that no protocol changes."""

from typing import Final

from meshbroker.broker.base.clock import Clock, Timer
from meshbroker.broker.base.message import Message
from meshbroker.dialing.dials import RETRY_S
from meshbroker.dialing.standoff import UNCOUNTED, Sample, Standoff
from meshbroker.dialing.tally import Tally
from meshbroker.wire.values.errors import Code

NO_PROPERTIES: Final = b"\0\0"
_LEAST_PAUSE_S: Final = 0.1  # between two consumers, or two counts


class Receipt:
    """What settles one delivery. Once its reader has closed, the server has taken the message back."""

    def __init__(self, routing_key: str, redelivered: bool, returns: int) -> None:
        self.routing_key = routing_key
        self.redelivered = redelivered
        # How often the server has taken it back, if it says that it counts that towards a delivery limit.
        self.returns = returns

    def settle(self, outcome: int) -> None:
        raise NotImplementedError


class Recipient:
    """Whom a reader reads for."""

    def counted(self, ready: int) -> None:
        """The queue is there, with this many messages ready, or UNCOUNTED."""
        raise NotImplementedError

    def arrived(self, message: Message, delivery: Receipt) -> None:
        raise NotImplementedError

    def passed_over(self, flaw: str) -> None:
        """A message cannot be taken. It stays unsettled until the reader closes."""
        raise NotImplementedError

    def voided(self) -> None:
        """The reader is closing, and every open delivery goes back."""
        raise NotImplementedError

    def interrupted(self, code: int, text: str) -> None:
        """The server has closed the reader, which asks for the queue again each second."""
        raise NotImplementedError

    def drained(self) -> None:
        """The reader is no longer `draining`."""
        raise NotImplementedError


class Reader:
    """Takes messages within a credit, and settles them late."""

    def __init__(self, clock: Clock, queue_name: str, standoff: Standoff) -> None:
        self.clock = clock
        self.queue_name = queue_name
        self.standoff = standoff
        self.found = False
        self.counted_flaw = ""  # about a message that the server will count again when it takes it back
        self.pace_timer = Timer(clock, self.pace)
        self.look_timer = Timer(clock, self.look)
        self._count = 0
        self._room_bytes = 0

    @property
    def tally(self) -> Tally:
        raise NotImplementedError

    @property
    def round_trip_s(self) -> float:
        raise NotImplementedError

    @property
    def pause_s(self) -> float:
        return max(2 * self.round_trip_s, _LEAST_PAUSE_S)

    @property
    def draining(self) -> bool:
        """After `drain`: whether more is known to be on its way."""
        return False

    # For the owner

    def look(self) -> None:
        """Start, or have the queue counted again."""
        raise NotImplementedError

    def look_soon(self) -> None:
        self.look_timer.by(self.clock.now + self.pause_s)

    def offer(self, count: int, room_bytes: int) -> None:
        """How much more may arrive, what is on its way included."""
        self._count = count
        self._room_bytes = room_bytes
        self.pace()

    def withdraw(self) -> None:
        """Take no more, from now. The next offer is met without a pause."""
        self._count = self._room_bytes = 0
        self.look_timer.cancel()

    def drain(self) -> None:
        """Take no more, for good."""
        self.withdraw()

    def foresee(self, reason: str, sample: Sample | None) -> None:
        """Say what waits here for room, if anything. No room would get the owner past a flaw."""
        self.standoff.foresee(self.counted_flaw or reason, None if self.counted_flaw else sample)
        self.keep_watch()

    def release(self) -> None:
        """Before `close`: nothing that is unsettled has been used, if the server can be told so."""

    def close(self) -> None:
        """What is unsettled goes back."""
        if self.counted_flaw:
            self.standoff.begin(self.counted_flaw, [])
        self.standoff.foresee("", None)
        self.counted_flaw = ""
        self.found = False
        self.pace_timer.cancel()
        self.look_timer.cancel()

    # For a protocol

    def pace(self) -> None:
        """Bring the server's credit in line with what is allowed."""
        raise NotImplementedError

    @property
    def allowed(self) -> int:
        return min(self._count, 1 + self.tally.used) if self.standoff.wary else self._count

    @property
    def allowed_bytes(self) -> int:
        return 0 if self.standoff.reason else self._room_bytes

    def note_count(self, ready: int, held: int) -> None:
        self.found = True
        self.pace_timer.by(self.clock.now)
        if ready == UNCOUNTED:
            self.standoff.uncounted()
        else:
            self.standoff.counted(ready, held, self.clock.now)
        self.keep_watch()

    def note_flaw(self, flaw: str, returns: int) -> None:
        self.pace_timer.by(self.clock.now)
        if returns:
            self.counted_flaw = f"its first message cannot be taken, as {flaw}"
            self.foresee("", None)

    def note_refusal(self, code: int) -> None:
        self.close()
        if code == Code.NOT_FOUND:
            self.standoff.end()
        self.look_timer.after(RETRY_S)

    def keep_watch(self) -> None:
        if self.found and self.standoff.watchful:
            self.look_timer.by(self.clock.now + RETRY_S)


def returns_of(message: Message) -> int:
    """For one that is redelivered."""
    returns = message.headers().get("x-delivery-count")
    return max(returns, 0) if isinstance(returns, int) else 0
