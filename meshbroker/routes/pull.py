"""A route that takes from a queue of the other broker, and acks there once the commit here is done."""

from collections import deque
from typing import Final

from meshbroker.broker.base.clock import NEVER, Chore, Timer
from meshbroker.broker.base.message import ACK, GIVE_BACK, Message, without_copy_keys
from meshbroker.broker.routing.exchange import REFUSED, UNROUTABLE, Destination, Pending
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.storage.stored import ENTRY_BYTES
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.remotes import RouteSettings
from meshbroker.dialing.dials import RETRY_S, Dials, Ending
from meshbroker.dialing.reader import NO_PROPERTIES, Receipt, Recipient
from meshbroker.dialing.remote import Remote
from meshbroker.dialing.standoff import NONE_CAN_PASS, Sample, Standoff, taker_of
from meshbroker.routes.route import Route
from meshbroker.wire.values.errors import AmqpError

_CREDIT: Final = 2000
_MOST_UNSETTLED: Final = 20_000
_ROOM_BYTES: Final = 16 << 20  # for the messages that wait here
_OVERRUN_BYTES: Final = 4 * _ROOM_BYTES  # a prefetch counts messages, which may turn out large
_ALARM_CHECK_S: Final = 0.1
_LAST_ARRIVALS_S: Final = 2.0  # after a cancel; on a narrow link the rest would take too long
_LINGER_S: Final = 0.5  # a quorum queue drops acks that a close follows at once


class Pull(Route):
    def __init__(self, dials: Dials, vhost: VirtualHost, settings: RouteSettings) -> None:
        super().__init__(dials, vhost, settings)
        key = (settings.vhost, taker_of(settings), self.queue_name)
        self.standoff = dials.standoffs.setdefault(key, Standoff(self.context, key))
        for sample in self.standoff.samples:  # they may have waited for another destination
            sample.message = sample.message.copy()
            sample.message.address = self.address_for(sample.routing_key)
        self.let_others_pass()
        self._mover: Mover | None = None

    @property
    def in_doubt(self) -> int:
        return 0 if self._mover is None else self._mover.uncommitted

    @property
    def busy(self) -> bool:
        return self._mover is not None and self._mover.busy

    def wind_down(self) -> None:
        assert self._mover is not None
        self._mover.wind_down()

    def let_others_pass(self) -> None:
        """They may pass what waits for an exchange, unless fetching that again is known to be counted."""
        samples = self.standoff.samples
        free = self.exchange_name and samples and not any(each.returns for each in samples)
        self.standoff.passable = len(samples) if free else NONE_CAN_PASS

    def opened(self, remote: Remote) -> None:
        self.mark_up()
        self._mover = Mover(self, remote)
        self._mover.reader.look()

    def disconnected(self, ending: Ending) -> None:
        if self._mover is not None:
            self._mover.close()
            self._mover = None


class Mover(Recipient):
    """A message that cannot be placed waits here, unacked: requeueing it would use up a delivery limit.

    If the other broker takes it back all the same, it waits there, until it would fit.
    """

    def __init__(self, route: Pull, remote: Remote) -> None:
        tag = f"route-{route.name}-{route.context.name}"
        self.clock = route.clock
        self.standoff = route.standoff
        self.reader = remote.reader(route.queue_name, tag, route.standoff, self)
        self.uncommitted = 0
        self._route = route
        self._vhost = route.vhost
        self._publisher = Publisher(route.vhost, whole=True, attended=True)
        self._waiting: list[tuple[Message, Receipt]] = []
        self._waiting_bytes = 0
        self._unrouted: deque[tuple[Message, Receipt]] = deque()  # the first waits for an exchange, or a turn
        self._unrouted_bytes = 0
        self._placed: list[Receipt] = []  # in this turn
        self._serving = False
        self._halt = ""  # why no message can be placed
        self._hitch = ""  # why the first that waits could not
        self._flaw = ""
        self._review = Chore(self.clock.last, self._end_turn)
        self._retry_timer = Timer(self.clock, self._retry)
        self._go_on = Timer(self.clock, self._routed)
        self._take_until = NEVER
        self._quiet_at = 0.0  # when the other broker has surely dealt with the last acks, or the cancel
        self._quiet_timer = Timer(self.clock, self._review.schedule)

    @property
    def busy(self) -> bool:
        under_way = self.uncommitted > 0 or self._go_on.at != NEVER or self.reader.draining
        return under_way or self.clock.now < self._quiet_at

    def wind_down(self) -> None:
        """What is already on its way is still taken, as it would otherwise cost a delivery."""
        self.reader.drain()
        self._take_until = self.clock.now + self.reader.round_trip_s + _LAST_ARRIVALS_S
        self._linger()

    def _linger(self) -> None:
        self._quiet_at = self.clock.now + self.reader.round_trip_s + _LINGER_S
        self._review.schedule()

    def counted(self, ready: int) -> None:
        self._serving = True
        if self._waiting:
            return  # they have their own timer
        self._retry()
        route = self._route
        if ready and not self._halt and not route.exchange_name:
            # A queue with no room for an empty message has none for any.
            self._look_ahead(Sample(Message(route.address_for(""), NO_PROPERTIES, b"", False), "", 0))

    def arrived(self, message: Message, delivery: Receipt) -> None:
        if self.clock.now > self._take_until:
            return  # it goes back when the reader closes
        message.address = self._route.address_for(delivery.routing_key)
        message.properties = without_copy_keys(message.properties)
        message.redelivered = delivery.redelivered
        if self._waiting_bytes + self._unrouted_bytes > _OVERRUN_BYTES:
            delivery.settle(GIVE_BACK)
        else:
            self._try(message, delivery)
        self._review.schedule()

    def passed_over(self, flaw: str) -> None:
        self._flaw = f"a message stays at the other broker, as {flaw}"
        self._review.schedule()

    def interrupted(self, code: int, text: str) -> None:
        self._route.report(self._route.refusal_there(f"queue {self._route.queue_name!r}", code, text))

    def drained(self) -> None:
        self._review.schedule()

    def close(self) -> None:
        if not self.uncommitted:
            self.reader.release()
        self.reader.close()

    def voided(self) -> None:
        self._stand_off()
        self._serving = False
        self._waiting = []
        self._waiting_bytes = 0
        self._unrouted.clear()
        self._unrouted_bytes = 0
        self._flaw = ""
        self._retry_timer.cancel()

    def _stand_off(self) -> None:
        if self._waiting:
            samples = [_sample_of(message, delivery) for message, delivery in self._waiting]
            self.standoff.begin(self._halt or self._hitch, samples)
            self._route.let_others_pass()

    def _review_standoff(self) -> None:
        standoff = self.standoff
        if standoff.reason and standoff.samples and not self._halt:
            obstacles = [self._obstacle_for(each.message) for each in standoff.samples]
            if all(obstacles):
                standoff.reason = obstacles[0]
            else:
                standoff.end()
        if standoff.samples and not standoff.reason:
            standoff.samples = []
            self.reader.tally.used = 0

    def _look_ahead(self, sample: Sample) -> None:
        """The next ones are fetched only if another like this would fit."""
        if self._waiting or self.standoff.reason:
            return
        obstacle = self._publisher.obstacle_for(sample.message, self._destinations(sample.message) or [])
        if obstacle:
            self.standoff.begin(obstacle, [sample])
            self.reader.withdraw()
            self.reader.look_soon()

    def _obstacle_for(self, message: Message) -> str:
        destinations = self._destinations(message)
        if destinations is None:
            return self.standoff.reason
        return (
            self._publisher.obstacle_for(message, destinations) if destinations else self._unroutable(message)
        )

    def _unroutable(self, message: Message) -> str:
        return f"{self._route.destination} routes the key {message.routing_key!r} to no queue"

    def _destinations(self, message: Message) -> list[Destination] | None:
        """None, if that is not known yet."""
        try:
            return self._publisher.route(message.exchange, message.routing_key, message)
        except Pending as pending:
            self.standoff.ask(pending)
        except AmqpError:
            pass
        return None

    def _retry(self) -> None:
        if self._route.finishing:
            return
        waiting, self._waiting = self._waiting, []
        self._waiting_bytes = 0
        self._hitch = ""
        self._halt = self._general_obstacle()
        self._review_standoff()
        for message, delivery in waiting:
            self._try(message, delivery)
        self._review.schedule()

    def _try(self, message: Message, delivery: Receipt) -> None:
        if self._unrouted or not self._decide(message, delivery):
            self._unrouted.append((message, delivery))
            self._unrouted_bytes += message.size_bytes + ENTRY_BYTES

    def _routed(self) -> None:
        while self._unrouted and self._decide(*self._unrouted[0]):
            self._unrouted_bytes -= self._unrouted.popleft()[0].size_bytes + ENTRY_BYTES
        self._review.schedule()

    def _decide(self, message: Message, delivery: Receipt) -> bool:
        """Returns False if that has to wait for `_routed`."""
        if self._placed and self.clock.spent:
            self._go_on.after(0)
            return False
        self._halt = self._halt or self._general_obstacle()
        try:
            obstacle = self._halt or self._place(message)
        except Pending as pending:
            pending.then(self._routed)
            return False
        except AmqpError as error:
            obstacle = error.reason
        if not obstacle:
            self._placed.append(delivery)
            self.uncommitted += 1
            if delivery.returns and self.standoff.wary:  # those behind it have lost deliveries too
                self._look_ahead(_sample_of(message, delivery))
            return True
        self._waiting.append((message, delivery))
        self._waiting_bytes += message.size_bytes + ENTRY_BYTES
        self._hitch = self._hitch or obstacle
        if not self._route.exchange_name:
            self._halt = obstacle  # the rest are for the same queue, and must not overtake
        elif delivery.returns and self.standoff.wary:
            self._halt = obstacle  # each one that came to wait with it would lose a delivery too
        return True

    def _general_obstacle(self) -> str:
        route = self._route
        vhost = self._vhost
        exists = route.exchange_name in vhost.exchanges if route.exchange_name else route.key in vhost.queues
        return self._publisher.blocked() or ("" if exists else f"this node has no {route.destination}")

    def _place(self, message: Message) -> str:
        """In every destination or in none, so that trying again makes no second copy."""
        destinations = self._publisher.route(message.exchange, message.routing_key, message)
        self._publisher.insist(message, destinations)
        result = self._publisher.place(message, destinations)
        if result & REFUSED:
            return self._publisher.obstacle
        if result & UNROUTABLE:
            return self._unroutable(message)
        self.clock.run_soon()
        return ""

    def _end_turn(self) -> None:
        if self._placed:
            placed, self._placed = self._placed, []
            self._vhost.journal.when_committed(self._publisher.ticket, lambda: self._committed(placed))
        if self._route.finishing:
            if self.clock.now < self._quiet_at:
                self._quiet_timer.by(self._quiet_at)
            self._route.review_finishing()
            return
        if not self._serving:
            return
        if self._waiting:
            self.reader.foresee(self._halt or self._hitch, _sample_of(*self._waiting[0]))
        else:
            self.reader.foresee("", None)
        if self._halt or self._waiting:
            alarmed = self._vhost.context.alarms.raised
            self._retry_timer.by(self.clock.now + (_ALARM_CHECK_S if alarmed else RETRY_S))
        self._route.report(self._halt or self.standoff.reason or self._hitch or self._flaw)
        room_bytes = 0 if self._halt else max(_ROOM_BYTES - self._waiting_bytes - self._unrouted_bytes, 0)
        self.reader.offer(max(0, min(_CREDIT, _MOST_UNSETTLED - self.reader.tally.unsettled)), room_bytes)

    def _committed(self, deliveries: list[Receipt]) -> None:
        self._route.moved += len(deliveries)
        self.uncommitted -= len(deliveries)
        for delivery in deliveries:
            delivery.settle(ACK)
        self._linger()


def _sample_of(message: Message, delivery: Receipt) -> Sample:
    return Sample(message, delivery.routing_key, delivery.returns)
