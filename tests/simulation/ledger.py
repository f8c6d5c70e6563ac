"""What clients published and saw, and whether that keeps the promise. It never looks inside a node."""

from collections import Counter

from meshbroker.config.remotes import PUSH
from tests.simulation import reach
from tests.simulation.limits import Limits, is_buried
from tests.simulation.plan import (
    AUDIT,
    DEAD,
    DELAYS,
    EVENTS,
    INBOX,
    JOBS,
    OUTBOX,
    REPLIES,
    RESTARTS,
    RETRIES,
    SHORT_CUTS,
    TWIN,
    place_of,
)
from tests.simulation.sent import MARK, Sent
from tests.simulation.timeline import Violation

CONFIRMED, NACKED, RETURNED = "confirmed", "nacked", "returned"


class Ledger:
    def __init__(self, plan, network, absences):
        self.sent = []
        # Whether no duplicate is excused; always so once healed.
        self.exact = plan.faults == SHORT_CUTS or plan.upgrades
        # A blocked connection that is lost can still be served, with deliveries that nobody sees.
        self.sees_every_delivery = plan.faults == SHORT_CUTS
        self.abandoned = ()  # regions whose buffer an operator has deleted
        self.vanished = set()  # places that went with their connection
        self.on_promise = lambda region: None  # told of a region that has just relied on its store
        self.on_risk = lambda region: None  # told of a region that is about to
        self.reshaped = False  # whether a reload has changed which nodes an event can reach
        # By place and mark: AMQP 1.0's `released` outcomes, and the repeats that had no delivery-count.
        self.releases, self.uncounted = Counter(), Counter()
        self.limits = Limits(plan, network)
        self._plan = plan
        self._timeline = network.timeline
        self._absences = absences
        self._places_of_events = {}

    def publish(self, client, exchange, key, persistent, size, request):
        origin, now = client.region, self._timeline.now
        sent = Sent(len(self.sent), origin, exchange, key, persistent, size, now, client, request)
        if key == OUTBOX and (origin, OUTBOX) not in self._plan.lend_to:
            sent.route = self._plan.routes[origin]
        sent.places = self._places(sent)
        self.sent.append(sent)
        self._timeline.trace("publish", sent, "persistent" if persistent else "transient", sent.places)
        return sent

    def _places(self, sent, without=()):
        if event := _as_event(sent):
            if (event, without) not in self._places_of_events:
                self._places_of_events[event, without] = reach.places_of_event(self._plan, *event, without)
            return self._places_of_events[event, without]
        if sent.route:
            return [place_of(sent.route.target, INBOX)]
        if sent.request:
            return [sent.request.sent.publisher.place]
        return [place_of(sent.origin, RETRIES if sent.key in DELAYS else sent.key)]

    def answered(self, sent, answer):
        sent.answer = sent.answer or answer
        sent.answered_at = self._timeline.now
        self._timeline.trace("answer", sent)
        if sent.answer == CONFIRMED and sent.key.startswith(REPLIES):
            self.on_promise(sent.key.removeprefix(f"{REPLIES}."))

    def identify(self, exchange, key, persistent, body):
        sent = self.sent[int(MARK.match(body)[1])]
        address = sent.exchange, RETRIES if sent.key in DELAYS else sent.key
        if sent.route:
            address = (EVENTS, sent.route.key) if sent.route.key else ("", INBOX)
        if (exchange, key, persistent, body) != (*address, sent.persistent, sent.body):
            raise Violation(f"changed on its way: {sent}")
        return sent

    def _may_stray(self, sent, place):
        event = _as_event(sent)
        return event and (
            self.reshaped or (place == TWIN and reach.is_share_barred_on_its_way(self._plan, *event))
        )

    def delivered(self, sent, region, place, flagged, expected):
        tally = sent.tallies[place]
        tally.deliveries += 1
        tally.unflagged += not flagged
        tally.outstanding += self.counts(sent, place)
        if place == JOBS:
            self.limits.check_delivery(sent)
        if expected and place not in sent.places and not self._may_stray(sent, place):
            raise Violation(f"astray in {place}: {sent}")
        if place.startswith((AUDIT, DEAD, INBOX)) and tally.deliveries == 1:
            self.on_promise(region)
        # AMQP has no flag on a publish, so a push cannot say that it repeats one.
        pushed = sent.route and sent.route.direction == PUSH
        if tally.unflagged > 1 and not (pushed and self.may_repeat(sent, place)):
            raise Violation(f"delivered twice unflagged from {place}: {sent}")
        return tally

    def may_repeat(self, sent, place):
        """Whether a fault may have put it in that place twice."""
        if sent.route:
            return not self._plan.orderly
        if sent.request:
            return self._plan.faults == RESTARTS or self.reshaped or self._absences.any_lapsed()
        if place.startswith(DEAD) and place != place_of(sent.origin, DEAD):  # a reject that a borrower kept
            return self._plan.faults != SHORT_CUTS and (sent.key == JOBS or self.may_repeat(sent, TWIN))
        twice_a_twins = sent.exchange and place.startswith((TWIN, DEAD))
        return bool(twice_a_twins) and (bool(self.abandoned) or self.reshaped or self._absences.any_lapsed())

    def counts(self, sent, place):
        """Whether a delivery counts as a duplicate."""
        return self.exact and not self.may_repeat(sent, place)

    def requeued(self, delivery):
        delivery.tally.requeues += 1
        delivery.tally.outstanding -= delivery.counted

    def finished(self, delivery, region, rejected):
        """A reject is no end where it must make a dead letter."""
        delivery.tally.rejects += rejected
        if not (rejected and self.limits.keeps_rejects(delivery.sent, delivery.place, region)):
            delivery.tally.finished = True

    def destroyed(self, region):
        """Its store is gone, with all in its queues, and the rejects that it kept."""
        self.purged(region)
        for sent in self.sent:
            sent.excused |= sent.places[0].endswith(f" at {region}") or (sent.origin, sent.key) == (
                region,
                OUTBOX,
            )
            sent.excused |= sent.key == JOBS and sent.tallies[JOBS].rejects > 0

    def purged(self, region):
        for sent in self.sent:
            sent.excused |= (sent.origin, sent.key) == (region, JOBS)

    def missing(self):
        for sent in self.sent:
            if (
                not sent.excused
                and sent.answer == CONFIRMED
                and (sent.persistent or self._plan.faults != RESTARTS)
            ):
                for place in sent.places:
                    if not sent.tallies[place].finished and not self._may_be_gone(sent, place):
                        yield sent, place

    def _may_be_gone(self, sent, place):
        if place in (JOBS, TWIN) and is_buried(sent):
            return True
        if place == JOBS:
            return self.limits.may_drop(sent, self.sees_every_delivery)
        if (event := _as_event(sent)) and self.reshaped:
            return place != place_of(event[0], AUDIT)
        if event and self.abandoned:
            return place not in [*self._places(sent, self.abandoned), place_of(event[0], AUDIT)]
        return place in self.vanished

    def check_counts(self):
        for sent in self.sent:
            if sent.key == JOBS and sent.answer == NACKED and sent.tallies[JOBS].deliveries:
                raise Violation(f"delivered though refused: {sent}")
            for place, tally in sent.tallies.items():
                if tally.outstanding > 1:
                    raise Violation(f"duplicated in {place}: {sent}, {tally}")
                # A node cannot always tell why a message is flagged, and then flags its dead letter too.
                has_cause = place.startswith(DEAD) and any(each.requeues for each in sent.tallies.values())
                has_cause |= self.may_repeat(sent, place)
                has_cause |= self.reshaped  # a link that is removed during a cut cannot say what it received
                if (
                    self.sees_every_delivery
                    and tally.deliveries
                    and not (tally.unflagged or tally.late or has_cause)
                ):
                    raise Violation(f"flagged without cause in {place}: {sent}, {tally}")
            if self._plan.faults == SHORT_CUTS and not self.may_repeat(sent, TWIN):
                self.limits.check_counts(sent, self.releases[JOBS, sent.mark], self.sees_every_delivery)


def _as_event(sent):
    """Where it enters the exchange and with which key, if it does."""
    if sent.route:
        return (sent.route.target, sent.route.key) if sent.route.key else None
    return (sent.origin, sent.key) if sent.exchange else None
