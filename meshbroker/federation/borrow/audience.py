"""Whom loans are borrowed for: how many to ask each link for, and which to hand out next."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import NEVER, Chore, Clock, Timer
from meshbroker.broker.base.message import GIVE_BACK
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.borrow.want import GET_WAIT_S, UNKNOWN_BACKLOG, OutgoingWant
from meshbroker.federation.replies.routes import ReplyRoute
from meshbroker.wire.values.tables import Table

if TYPE_CHECKING:
    from meshbroker.federation.borrow.link import Link

HIGHEST_PRIORITY: Final = (1 << 31) - 1
_DECAY_CHECK_S: Final = 0.25


class Audience:
    """A subclass says who that is: local consumers, a get, another node, or an exchange."""

    def __init__(self, clock: Clock, queue_name: str, origin: str, links: list["Link"]) -> None:
        # What the homes are told.
        self.queue_name = queue_name
        self.origin = origin
        self.path: Table = {}  # before this node
        self.priority = HIGHEST_PRIORITY  # the lowest on that path
        self.sole = False
        self.holder = ""
        self.pooled = False  # whether it is several consumers
        self.selector = ""
        self.stays = True  # whether the messages go no further than a consumer that the mesh knows of
        self.brief = False
        self.patient = False  # whether loans wait for the audience however long it takes
        self.clock = clock
        self.ended = False
        self._review = Chore(clock.last, self.balance)
        self._timer = Timer(clock, self.review)
        self.wants: list[OutgoingWant] = [OutgoingWant(self, link) for link in links]  # by priority
        for want in self.wants:
            want.link.wants[want] = None

    def wanted(self) -> bool:
        return True

    def appetite(self, margin: int) -> int:
        """How many loans the audience could use, with `margin` to cover the round trip."""
        raise NotImplementedError

    def consumer_count(self) -> int:
        """How many consumers it is for."""
        return 0

    def consumed(self) -> int:
        """A running total, for the window."""
        return 0

    def wake(self) -> None:
        """Loans have arrived."""
        raise NotImplementedError

    def expects_reply(self, route: ReplyRoute) -> None:
        """A loan has arrived that names it. The loan waits for the route's commit."""

    def recalled(self) -> None:
        """A home wants back what nobody holds yet."""

    def sharing_changed(self) -> None:
        """A home has said whether its queue is for one consumer at a time, or has groups."""

    def review(self) -> None:
        self._review.schedule()

    def review_by(self, at: float) -> None:
        self._timer.by(at)

    def best(self) -> OutgoingWant | None:
        """The one whose first loan is next. An expired loan goes home, as only its home expires it."""
        best: OutgoingWant | None = None
        for want in self.wants:
            if want.overtaking:
                want.rewind()
            held = want.held
            while held and held[0].expires_at < self.clock.now:
                want.release().settle(GIVE_BACK)
            if held and (
                best is None
                or (want.priority == best.priority and held[0].arrived_at < best.held[0].arrived_at)
            ):
                best = want
        if best is not None and (best.held[0].reply_route is not None or self.sole):
            return best if best.may_release() else None
        return best

    def worth_waiting_until(self) -> float:
        """For what the homes are known to have. That is long past if they have nothing."""
        heard = [
            self.clock.now if each.held else each.heard_at for each in self.wants if each.backlog or each.held
        ]
        return max(heard, default=0.0) + GET_WAIT_S

    def take(self, want: OutgoingWant) -> Loan:
        return want.release()

    def give_back(self) -> None:
        for want in self.wants:
            want.recalled()

    def unwant(self) -> None:
        for want in self.wants:
            want.unwant()

    def end(self) -> None:
        self.ended = True
        self.unwant()
        for want in self.wants:
            del want.link.wants[want]
        self.wants = []
        self._timer.cancel()

    def balance(self) -> None:
        if not self.wanted():
            self.unwant()
            return
        busy_links = 0
        for want in self.wants:
            if want.overtaking:
                want.rewind()
            want.want()
            want.recount(self.consumer_count())
            if not self.patient:
                self._age(want)
            if 0 < want.believed_backlog() < UNKNOWN_BACKLOG:
                busy_links += 1
        for want in self.wants:
            if want.link.source is not None:
                round_trip_s = self._round_trip_s(want)
                margin = want.window.margin(self.consumed(), self.clock.now, round_trip_s, busy_links)
                if margin:
                    self._timer.by(self.clock.now + _DECAY_CHECK_S)
                want.offer(self._share(want, self.appetite(margin)))
        for want in self.wants:
            if want.backlog and want.believed_until > self.clock.now:
                self._timer.by(want.believed_until)

    def _round_trip_s(self, want: OutgoingWant) -> float:
        """Equals share the farthest one's window, or its loans would leave the nearer no room."""
        longest_s = 0.0
        for other in self.wants:
            source = other.link.source
            rival = other.priority == want.priority and other.believed_backlog() > 0
            if source is not None and (rival or other is want):
                longest_s = max(longest_s, source.round_trip_s)
        return longest_s

    def _age(self, want: OutgoingWant) -> None:
        held = want.held
        due = held[0].arrived_at + held[0].hold_s if held else NEVER
        if due <= self.clock.now:
            want.rewind()
        else:
            self._timer.by(due)

    def _share(self, want: OutgoingWant, count: int) -> int:
        """What is left of `count` after the better links, split with the equal ones that have a backlog."""
        rivals: list[OutgoingWant] = []
        for other in self.wants:
            if other.priority < want.priority:
                break
            count -= len(other.held)
            backlog = other.believed_backlog()
            if other.priority > want.priority:
                count -= backlog
            elif backlog:
                rivals.append(other)
        if count <= 0 or len(rivals) < 2 or want not in rivals:
            return count
        # The one served longest ago rounds up, or the nearer link would win every race for a last place.
        rivals.sort(key=lambda rival: rival.served_at)
        left = len(rivals)
        for rival in rivals:
            share = (count + left - 1) // left
            if rival is want:
                return share
            count -= min(share, rival.backlog)
            left -= 1
        return 0
