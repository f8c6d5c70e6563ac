"""What clients published and saw, and whether that keeps the promise. It never looks inside a node."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation.limits import Limits, is_buried
from tests.simulation.plan import (
    AUDIT,
    DEAD,
    EVENTS,
    JOBS,
    RECEIPTS,
    REPLIES,
    RESTARTS,
    SHORT_CUTS,
    TWIN,
    place_of,
)
from tests.simulation.timeline import Violation

CONFIRMED, NACKED, RETURNED = "confirmed", "nacked", "returned"


@dataclass
class Tally:
    """One message in one place: a plain queue, or a federated one with all its twins."""

    deliveries: int = 0
    unflagged: int = 0
    requeues: int = 0
    rejects: int = 0
    outstanding: int = 0  # deliveries less requeues, while no duplicate is excused
    finished: bool = False
    gone_from: str | None = None  # its home, once a transaction there has settled it
    late: bool = False  # whether it came flagged, after a later one and by another way
    holds: list = field(default_factory=list, repr=False)  # its deliveries that needed an ack


@dataclass
class Sent:
    number: int
    origin: str
    exchange: str
    key: str
    persistent: bool
    size: int
    places: list  # where it should turn up
    published_at: float
    publisher: object = None
    priority: int = 0
    ttl_ms: int | None = None
    reply_place: str | None = None
    answer: str | None = None
    answered_at: float | None = None
    excused: bool = False  # from turning up
    tallies: dict = field(default_factory=lambda: defaultdict(Tally))
    reasons: dict = field(default_factory=dict)  # of its dead letters, by node

    @property
    def body(self):
        return (b"%d " % self.number * self.size)[: self.size]

    @property
    def is_reply(self):
        return not self.exchange and self.key not in (JOBS, RECEIPTS)

    def __str__(self):
        return f"message {self.number} (from {self.origin} to {self.exchange}/{self.key}, {self.answer})"


class Ledger:
    def __init__(self, plan, timeline):
        self.sent = []
        self.exact = plan.faults == SHORT_CUTS  # whether no duplicate is excused; always so once healed
        # A blocked connection that is lost can still be served, with deliveries that nobody sees.
        self.sees_every_delivery = self.exact
        self.reply_places = {}  # by reply-to
        self.vanished = set()  # places that went with their connection
        self.on_promise = lambda node: None  # told of a node that has just relied on its store
        self.on_risk = lambda node: None  # told of a node that is about to
        self.reshaped = False  # whether a reload has changed which nodes an event can reach
        self.limits = Limits(plan, timeline)
        self._plan = plan
        self._timeline = timeline

    def publish(self, origin, exchange, key, persistent, size):
        plan = self._plan
        if exchange == EVENTS:
            places = [place_of(name, AUDIT) for name in plan.takers(origin, key, AUDIT)]
            places += [TWIN] if plan.takers(origin, key, TWIN) else []
        elif key in (JOBS, RECEIPTS):
            places = [place_of(origin, key)]
        else:
            places = [self.reply_places[key]]
        sent = Sent(len(self.sent), origin, exchange, key, persistent, size, places, self._timeline.now)
        self.sent.append(sent)
        self._timeline.trace("publish", sent, "persistent" if persistent else "transient", places)
        return sent

    def answered(self, sent, answer):
        sent.answer = sent.answer or answer
        sent.answered_at = self._timeline.now
        self._timeline.trace("answer", sent)
        if sent.answer == CONFIRMED and sent.key.startswith(REPLIES):
            self.on_promise(sent.key.removeprefix(f"{REPLIES}."))
        # A link holds no more replies than the cache's size.
        excused = self._plan.faults != SHORT_CUTS or self._plan.cache_bytes is not None
        if sent.is_reply and answer != CONFIRMED and not excused:
            raise Violation(f"a reply found no way home: {sent}")

    def identify(self, exchange, key, persistent, body):
        sent = self.sent[int(body.split(maxsplit=1)[0])]
        if (exchange, key, persistent, body) != (sent.exchange, sent.key, sent.persistent, sent.body):
            raise Violation(f"changed on its way: {sent}")
        return sent

    def delivered(self, sent, node, place, flagged, expected):
        tally = sent.tallies[place]
        tally.deliveries += 1
        tally.unflagged += not flagged
        tally.outstanding += self.counts(sent, place)
        if place == JOBS:
            self.limits.check_delivery(sent)
        if expected and place not in sent.places and not (self.reshaped and sent.exchange):
            raise Violation(f"astray in {place}: {sent}")
        if place.startswith((AUDIT, DEAD)) and tally.deliveries == 1:
            self.on_promise(node)
        if tally.unflagged > 1:
            raise Violation(f"delivered twice unflagged from {place}: {sent}")
        return tally

    def counts(self, sent, place):
        """Whether a delivery counts as a duplicate. A fault can make a borrower keep one reject twice."""
        if place.startswith(DEAD) and place != place_of(sent.origin, DEAD):
            return self._plan.faults == SHORT_CUTS
        return self.exact

    def requeued(self, delivery):
        delivery.tally.requeues += 1
        delivery.tally.outstanding -= delivery.counted

    def finished(self, delivery, node, rejected):
        """A reject is no end where it must make a dead letter."""
        delivery.tally.rejects += rejected
        if not (rejected and self.limits.keeps_rejects(delivery.sent, delivery.place, node)):
            delivery.tally.finished = True

    def destroyed(self, node):
        """Its store is gone, with its jobs and receipts, its callers' replies and the rejects it kept."""
        self.purged(node)
        for sent in self.sent:
            sent.excused |= sent.places in ([place_of(node, f"{REPLIES}.{node}")], [place_of(node, RECEIPTS)])
            sent.excused |= sent.key == JOBS and sent.tallies[JOBS].rejects > 0

    def purged(self, node):
        for sent in self.sent:
            sent.excused |= (sent.origin, sent.key) == (node, JOBS)

    def missing(self):
        for sent in self.sent:
            if (
                not sent.excused
                and sent.answer == CONFIRMED
                and (sent.persistent or self._plan.faults != RESTARTS)
            ):
                for place in sent.places:
                    if not sent.tallies[place].finished and not self._may_be_gone(sent, place):
                        yield f"lost from {place}: {sent}"

    def _may_be_gone(self, sent, place):
        if place in (JOBS, TWIN) and is_buried(sent):
            return True
        if place == JOBS:
            return self.limits.may_drop(sent, self.sees_every_delivery)
        if sent.exchange and self.reshaped:
            return place != place_of(sent.origin, AUDIT)
        return place in self.vanished

    def check_counts(self):
        for sent in self.sent:
            if sent.key == JOBS and sent.answer == NACKED and sent.tallies[JOBS].deliveries:
                raise Violation(f"delivered though refused: {sent}")
            for place, tally in sent.tallies.items():
                if tally.outstanding > 1:
                    raise Violation(f"duplicated in {place}: {sent}, {tally}")
                # A borrower cannot tell why a loan is flagged, so it flags the dead letter too.
                adopted = place.startswith(DEAD) and place != place_of(sent.origin, DEAD)
                has_cause = adopted and sent.tallies.get(JOBS, Tally()).requeues > 0
                if (
                    self.sees_every_delivery
                    and tally.deliveries
                    and not (tally.unflagged or tally.late or has_cause)
                ):
                    raise Violation(f"flagged without cause in {place}: {sent}, {tally}")
            if self._plan.faults == SHORT_CUTS:
                self.limits.check_counts(sent, self.sees_every_delivery)
