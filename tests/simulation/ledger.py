"""What clients published and saw, and whether that keeps the promise. It never looks inside a node."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation.plan import AUDIT, EVENTS, JOBS, REPLIES, RESTARTS, SHORT_CUTS, TWIN
from tests.simulation.timeline import Violation

CONFIRMED, NACKED, RETURNED = "confirmed", "nacked", "returned"


@dataclass
class Tally:
    """One message in one place: a plain queue, or a federated one with all its twins."""

    deliveries: int = 0
    unflagged: int = 0
    requeues: int = 0
    outstanding: int = 0  # deliveries less requeues, while no duplicate is excused
    finished: bool = False


@dataclass
class Sent:
    number: int
    origin: str
    exchange: str
    key: str
    persistent: bool
    size: int
    places: list  # where it should turn up
    reply_place: str | None = None
    answer: str | None = None
    excused: bool = False  # from turning up
    tallies: dict = field(default_factory=lambda: defaultdict(Tally))

    @property
    def body(self):
        return (b"%d " % self.number * self.size)[: self.size]

    @property
    def is_reply(self):
        return not self.exchange and self.key != JOBS

    def __str__(self):
        return f"message {self.number} (from {self.origin} to {self.exchange}/{self.key}, {self.answer})"


def place_of(node, queue):
    return queue if queue in (JOBS, TWIN) else f"{queue} at {node}"


class Ledger:
    def __init__(self, plan, timeline):
        self.sent = []
        self.exact = plan.faults == SHORT_CUTS  # whether no duplicate is excused; always so once healed
        # A blocked connection that is lost can still be served, with deliveries that nobody sees.
        self.sees_every_delivery = self.exact
        self.reply_places = {}  # by reply-to
        self.vanished = set()  # places that went with their connection
        self.on_promise = lambda node: None  # told of a node that has just relied on its store
        self._plan = plan
        self._timeline = timeline

    def publish(self, origin, exchange, key, persistent, size):
        plan = self._plan
        if exchange == EVENTS:
            places = [place_of(name, AUDIT) for name in plan.takers(origin, key, AUDIT)]
            places += [TWIN] if plan.takers(origin, key, TWIN) else []
        else:
            places = [JOBS if key == JOBS else self.reply_places[key]]
        sent = Sent(len(self.sent), origin, exchange, key, persistent, size, places)
        self.sent.append(sent)
        self._timeline.trace("publish", sent, "persistent" if persistent else "transient", places)
        return sent

    def answered(self, sent, answer):
        sent.answer = sent.answer or answer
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

    def delivered(self, sent, place, flagged, expected):
        tally = sent.tallies[place]
        tally.deliveries += 1
        tally.unflagged += not flagged
        tally.outstanding += self.exact
        if expected and place not in sent.places:
            raise Violation(f"astray in {place}: {sent}")
        if place.startswith(AUDIT) and tally.deliveries == 1:
            self.on_promise(place.removeprefix(place_of("", AUDIT)))
        if tally.unflagged > 1:
            raise Violation(f"delivered twice unflagged from {place}: {sent}")
        return tally

    def requeued(self, tally, counted):
        tally.requeues += 1
        tally.outstanding -= counted

    def destroyed(self, node):
        """Its store is gone, with its jobs and the replies to its callers."""
        self.purged(node)
        for sent in self.sent:
            sent.excused |= sent.places == [place_of(node, f"{REPLIES}.{node}")]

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
                    if not sent.tallies[place].finished and place not in self.vanished:
                        yield f"lost from {place}: {sent}"

    def check_counts(self):
        for sent in self.sent:
            for place, tally in sent.tallies.items():
                if tally.outstanding > 1:
                    raise Violation(f"duplicated in {place}: {sent}, {tally}")
                if self.sees_every_delivery and tally.deliveries and not tally.unflagged:
                    raise Violation(f"flagged without cause in {place}: {sent}, {tally}")
