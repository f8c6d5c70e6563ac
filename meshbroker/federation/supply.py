"""What a federated queue borrows for: its consumers, its gets, and the nodes that it relays to."""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Chore, Timer
from meshbroker.broker.base.message import Entry
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.consumers import Consumer, LocalConsumer, RemoteConsumer
from meshbroker.broker.queues.kinds import Kind
from meshbroker.broker.queues.loan_book import PASSED_ON
from meshbroker.broker.queues.queue import Queue, Supply
from meshbroker.federation.borrow.audience import Audience
from meshbroker.federation.borrow.drain import Ask, Drain
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.borrow.source import Loan
from meshbroker.federation.borrow.want import GET_WAIT_S, UNKNOWN_BACKLOG, OutgoingWant
from meshbroker.federation.lend.want import WantConsumer
from meshbroker.federation.replies.routes import ReplyRoute

_LONGEST_GET_S: Final = 600.0
_REASSURE_EVERY_S: Final = 0.4
_MOST_LANES: Final = 65_536


class OvertakeCheck:
    """Keeps a lone consumer's order honest where the way from a home changes.

    On one way, what goes back is in its place before more is lent. But while one way is cut another may
    serve, and what the first was carrying then comes late. Waiting would stall the queue, so it is flagged.
    """

    def __init__(self) -> None:
        self._latest: dict[int, int] = {}  # identities, by lane

    def check(self, loan: Loan, alone: bool) -> None:
        terms = loan.terms
        if not alone:
            if self._latest:
                self._latest = {}
        elif loan.identity >= self._latest.get(terms.lane_id, 0):
            if len(self._latest) >= _MOST_LANES:
                self._latest = {}
            self._latest[terms.lane_id] = loan.identity
        elif terms.ordered:
            loan.flag()


class QueueAudience(Audience):
    def __init__(self, queue: Queue, origin: str, links: list[Link]) -> None:
        super().__init__(queue.vhost.clock, queue.name, origin, links)
        self.queue = queue

    def wake(self) -> None:
        self.queue.wake()

    def take(self, want: OutgoingWant) -> Loan:
        loan = super().take(want)
        adopts = not loan.terms.dead_letters and self.queue.options.dead_letter_exchange is not None
        loan.handed_by(self.queue, adopts)
        return loan

    def hand(self, want: OutgoingWant, consumer: Consumer) -> None:
        loan = self.take(want)
        self.queue.hand(loan, consumer)
        loan.handed_out()


class LocalAudience(QueueAudience):
    """The sole consumer, or else all who have no audience of their own."""

    def __init__(self, queue: Queue, links: list[Link], overtakes: OvertakeCheck) -> None:
        super().__init__(queue, queue.vhost.origin, links)
        self.pooled = True
        self.grouped = False  # a home has said so since the queue last had no consumer
        self._overtakes = overtakes
        self._sole_consumer: Consumer | None = None

    def wanted(self) -> bool:
        consumers = self.queue.consumers
        if consumers.drained or (consumers.sole is None and (self.grouped or consumers.leave_some)):
            return False
        return consumers.clients > 0 or (len(consumers.all) > 0 and not self.queue.lend_to)

    def consumer_count(self) -> int:
        return len(self.queue.consumers.all) - (0 if self.sole else self.queue.consumers.selective)

    def consumed(self) -> int:
        return self.queue.consumed

    def appetite(self, margin: int) -> int:
        return 0 if self.queue.clogged else self.queue.consumers.appetite(margin) - self.queue.backlog.count

    def sharing_changed(self) -> None:
        self.grouped = self.grouped or any(each.grouped for each in self.wants)
        self.queue.follow_upstream(any(each.single_active for each in self.wants))
        self.queue.wake()

    def balance(self) -> None:
        sole = self.queue.consumers.sole
        stays = self.queue.consumers.clients > 0
        if sole is not self._sole_consumer or stays != self.stays:
            # A new sole consumer sends new wants, so that the homes wait for what another channel holds.
            self.unwant()
            self._sole_consumer = sole
            self.sole = sole is not None
            self.pooled = sole is None
            self.holder = "" if sole is None else sole.identity
            self.selector = "" if sole is None else sole.selector_text
            self.stays = stays
        super().balance()

    def serve(self) -> None:
        queue = self.queue
        if queue.consumers.sole is not self._sole_consumer:
            return
        if queue.lending is not None and queue.lending.excludes_locals():
            return
        while (want := self.best()) is not None:
            consumer = queue.consumers.next()
            message = want.held[0].message
            choosy = consumer is not None and (consumer.picky or len(consumer.reaches) > 0)
            if message is not None and (choosy or queue.consumers.selective):
                kind = Kind(combine(message.lend_to, queue.lend_to), 0, None if self.sole else ())
                consumer = queue.consumers.next_for(kind, message)
            if consumer is None:
                return
            self._overtakes.check(want.held[0], self.sole or len(queue.consumers.all) == 1)
            self.hand(want, consumer)


class OwnAudience(QueueAudience):
    """One consumer that the homes must tell apart, for its selector or groups. They decide what it gets."""

    def __init__(self, supply: "QueueSupply", consumer: LocalConsumer) -> None:
        super().__init__(supply.queue, supply.queue.vhost.new_identity(), supply.links)
        self.selector = consumer.selector_text
        self.stays = not consumer.reaches
        self._supply = supply
        self._consumer = consumer
        consumer.watcher = self._stir
        self._stir()

    @property
    def restless(self) -> bool:
        """Whether its appetite may change with nothing happening to its consumer."""
        return self.queue.clogged or self._waiting_here() > 0 or any(each.held for each in self.wants)

    def wanted(self) -> bool:
        return not (self.ended or self.queue.consumers.drained) and (self.stays or not self.queue.lend_to)

    def consumer_count(self) -> int:
        return 1

    def consumed(self) -> int:
        return self._consumer.consumed

    def appetite(self, margin: int) -> int:
        return 0 if self.queue.clogged else max(self._consumer.appetite() + margin, 0) - self._waiting_here()

    def wake(self) -> None:
        self._stir()
        super().wake()

    def sharing_changed(self) -> None:
        local = self._supply.local
        for own, pooled in zip(self.wants, local.wants, strict=False):
            pooled.single_active, pooled.grouped = own.single_active, own.grouped
        local.sharing_changed()

    def end(self) -> None:
        self._consumer.watcher = None
        super().end()

    def serve(self) -> None:
        consumer, queue = self._consumer, self.queue
        if queue.consumers.drained:
            return
        while consumer.attached and (want := self.best()) is not None and consumer.has_credit():
            message = want.held[0].message
            if message is not None:
                allowed = consumer.may_have(0, combine(message.lend_to, queue.lend_to))
                if not allowed or not consumer.accepts(message):
                    return
            self._supply.overtakes.check(want.held[0], len(queue.consumers.all) == 1)
            self.hand(want, consumer)

    def _stir(self) -> None:
        if not self.ended:
            self._supply.stirred[self] = None

    def _waiting_here(self) -> int:
        sorter = self.queue.dispatcher.sorter
        aside = (
            sorter.waiting_for(self._consumer) if sorter is not None and self.queue.backlog.withheld else 0
        )
        return self.queue.backlog.count + aside


class GetAudience(QueueAudience):
    """Asks for one message, until it has it, every home has said that it has none, or time is up."""

    def __init__(
        self, supply: "QueueSupply", getter: Consumer, callback: Callable[[Entry | None], None]
    ) -> None:
        super().__init__(supply.queue, supply.queue.vhost.new_identity(), supply.links)
        self.brief = True
        self.holder = getter.identity
        self._supply = supply
        self.callback = callback
        self._deadline = Timer(self.clock, self._wait_on)
        self._give_up_at = self.clock.now + _LONGEST_GET_S
        self._deadline.after(GET_WAIT_S)
        self.review()

    def appetite(self, margin: int) -> int:
        return 1

    def wake(self) -> None:
        self.review()

    def balance(self) -> None:
        want = self.best()
        if want is not None and not self.queue.backlog.count:
            alone = len(self._supply.gets) == 1 and not self.queue.consumers.all
            self._supply.overtakes.check(want.held[0], alone)
            self._finish(self.take(want))
            return
        super().balance()
        if self.queue.backlog.count or not any(each.backlog or each.held for each in self.wants):
            self.give_up()

    def _wait_on(self) -> None:
        """A large message may take long to cross, and would only begin again for the next get."""
        until = min(self.worth_waiting_until(), self._give_up_at)
        if until > self.clock.now:
            self._deadline.by(until)
        else:
            self.give_up()

    def give_up(self) -> None:
        self._finish(None)

    def _finish(self, loan: Loan | None) -> None:
        if self in self._supply.gets:
            self._deadline.cancel()
            self.end()
            del self._supply.gets[self]
            self.callback(loan)


class RelayAudience(QueueAudience):
    """Passes one origin's want on, to the upstreams that it has not been through."""

    def __init__(
        self, queue: Queue, remote: WantConsumer, upstreams: list[Link], said: dict[Link, bool]
    ) -> None:
        super().__init__(queue, remote.origin, upstreams)
        # A borrower that hears of a single active consumer wants anew, and must not then hear otherwise.
        self._said = said
        for each in self.wants:
            each.single_active = said.get(each.link, False)
        remote.relays_single_active = any(each.single_active for each in self.wants)
        self.remote = remote
        self.path = remote.want.path
        self.priority = remote.priority
        self.sole = remote.sole or queue.options.single_active
        self.holder = remote.identity
        self.pooled = remote.pooled
        self.selector = remote.selector_text
        if upstreams:
            remote.ticket = queue.lends().book.sign(remote.want.session.signer, PASSED_ON)
        self.brief = remote.want.brief
        self._reassured_at = self.clock.now

    def consumer_count(self) -> int:
        return self.remote.want.consumers

    def consumed(self) -> int:
        return self.remote.consumed

    def appetite(self, margin: int) -> int:
        return 0 if self.queue.clogged else self.remote.appetite() + margin - self.queue.backlog.count

    def expects_reply(self, route: ReplyRoute) -> None:
        """The borrower's right to reply goes into the same commit."""
        right = self.remote.want.session.allow_reply(route.name)
        right.close()
        route.ticket = max(route.ticket, right.ticket)

    def recalled(self) -> None:
        if self.remote.attached and self.remote.loans:
            self.remote.recall()

    def sharing_changed(self) -> None:
        self._said.update({each.link: each.single_active for each in self.wants})
        self.remote.relays_single_active = any(each.single_active for each in self.wants)
        self.remote.relays_groups = any(each.grouped for each in self.wants)
        self.remote.advertise(0)

    def balance(self) -> None:
        if not self.ended:
            super().balance()
            backlog = sum([len(each.held) + each.believed_backlog() for each in self.wants])
            self.remote.relay_backlog(
                min(backlog, UNKNOWN_BACKLOG), backlog > 0 and self._is_time_to_reassure()
            )

    def _is_time_to_reassure(self) -> bool:
        """The borrower hears nothing while a large message crosses the link before this one."""
        if not self.remote.has_credit():
            return False
        since, now = self._reassured_at, self.clock.now
        due = now >= since + _REASSURE_EVERY_S
        if due:
            self._reassured_at = now
        self.review_by(self._reassured_at + _REASSURE_EVERY_S)
        return due and any(each.backlog and each.heard_at > since for each in self.wants)

    def end(self) -> None:
        super().end()
        self.remote.relay_backlog(0, False)

    def serve(self) -> None:
        remote = self.remote
        if not self.queue.vhost.journal.has_tried(remote.ticket):
            return
        while remote.attached and remote.has_credit() and (want := self.best()) is not None:
            message = want.held[0].message
            if message is not None and not remote.may_have(0, message.lend_to):
                return
            self.hand(want, remote)


class QueueSupply(Supply):
    def __init__(self, queue: Queue, links: list[Link], overtakes: OvertakeCheck, ask: Ask) -> None:
        self.queue = queue
        self._ask = ask
        self._drains: list[Drain] = []
        self.links = links  # by priority
        self.overtakes = overtakes
        self._single_active: dict[Link, bool] = {}  # as each last said to a relay
        self.local: LocalAudience = LocalAudience(queue, links, self.overtakes)
        self._ranks = [link.rank for link in links]
        self.relays: dict[str, RelayAudience] = {}  # by origin
        self.own: dict[LocalConsumer, OwnAudience] = {}
        self.stirred: dict[OwnAudience, None] = {}  # of those, the ones to look at
        self._chosen_for = (-1, False, False, "")
        self.gets: dict[GetAudience, None] = {}
        self._max_hops = max([link.settings.max_hops for link in links])
        self._review = Chore(queue.vhost.clock.last, self._balance)

    def serve(self) -> None:
        self.local.serve()
        lending = self.queue.lending
        if (
            self.stirred
            and self.queue.consumers.sole is None
            and (lending is None or not lending.excludes_locals())
        ):
            for own in list(self.stirred):
                own.serve()
        if self.relays and self.queue.consumers.leave_some:
            for relay in self.relays.values():
                relay.serve()

    def review(self) -> None:
        self._review.schedule()

    def held_bytes(self) -> int:
        audiences: list[Audience] = [self.local, *self.stirred, *self.relays.values()]
        return sum([want.held_bytes for audience in audiences for want in audience.wants])

    def borrow_one(self, getter: Consumer, callback: Callable[[Entry | None], None]) -> bool:
        if (
            self.queue.consumers.drained
            or self.queue.clogged
            or all(link.source is None for link in self.links)
        ):
            return False
        self.gets[GetAudience(self, getter, callback)] = None
        return True

    def when_drained(
        self, consumer: LocalConsumer, wanted: Callable[[], bool], callback: Callable[[], None]
    ) -> None:
        self._drains.append(Drain(consumer, self._ask, self.review, wanted, callback))
        self.review()

    def forget_get(self, callback: Callable[[Entry | None], None]) -> None:
        for get in [get for get in self.gets if get.callback is callback]:
            get.give_up()

    def end_gets(self) -> None:
        for get in list(self.gets):
            get.give_up()

    def is_for(self, links: list[Link]) -> bool:
        return self.links == links and self._ranks == [link.rank for link in links]

    def rewind(self, remote: RemoteConsumer) -> None:
        relay = self.relays.get(remote.origin)
        if relay is not None and relay.remote is remote:
            for want in relay.wants:
                want.rewind()

    def give_back(self) -> None:
        self.local.give_back()
        for own in self.own.values():
            own.give_back()
        for relay in self.relays.values():
            relay.give_back()

    def end(self) -> None:
        for own in self.own.values():
            own.end()
        self.own, self.stirred = {}, {}
        self.local.end()
        self.local.sharing_changed()
        for relay in self.relays.values():
            relay.end()
        self.relays = {}
        for get in self.gets:
            get.end()
            get.review()
        for drain in self._drains:
            drain.finish()

    def _balance(self) -> None:
        if self.local.ended:
            return
        self._choose_own()
        self.local.balance()
        if self.stirred:
            for own in list(self.stirred):
                own.balance()
                if not own.restless:
                    del self.stirred[own]
        if self.queue.backlog.count:
            for get in self.gets:
                get.review()
        if self._max_hops > 1:
            self._choose_relays()
            for relay in self.relays.values():
                relay.balance()
        if self._drains:
            drains, self._drains = self._drains, []
            for drain in drains:
                if drain.goes_on(self.own.get(drain.consumer, self.local)):
                    self._drains.append(drain)

    def _choose_own(self) -> None:
        consumers, local = self.queue.consumers, self.local
        local.grouped = local.grouped and len(consumers.all) > 0
        state = (consumers.changes, local.grouped, consumers.sole is None, self.queue.lend_to)
        if state == self._chosen_for:
            return
        if state[3] != self._chosen_for[3]:
            self.stirred = dict.fromkeys(self.own.values())
        self._chosen_for = state
        apart: list[LocalConsumer] = []
        if consumers.sole is None:
            selective = [each for same in consumers.by_selector.values() for each in same]
            apart = list(consumers.all) if local.grouped else selective
        if not consumers.all:
            for want in local.wants:
                want.grouped = False  # so that it is news next time
        kept = {each: self.own.pop(each) for each in apart if each in self.own}
        for own in self.own.values():
            self.stirred.pop(own, None)
            own.end()
        self.own = {each: kept.get(each) or OwnAudience(self, each) for each in apart}

    def _choose_relays(self) -> None:
        """One want for each origin, the one with the most hops left, or a mesh would carry every path."""
        chosen: dict[str, WantConsumer] = {}
        if self.queue.consumers.leave_some and not self.queue.bequeathed:
            for remote in self.queue.remote_consumers:
                if isinstance(remote, WantConsumer) and remote.hops < self._max_hops:
                    rival = chosen.get(remote.origin)
                    if rival is None or remote.way < rival.way:
                        chosen[remote.origin] = remote
        for origin, relay in list(self.relays.items()):
            if chosen.get(origin) is not relay.remote:
                self.relays.pop(origin).end()
        for origin, way in chosen.items():
            if origin not in self.relays:
                visited = way.want.path
                upstreams = [each for each in self.links if way.hops < each.settings.max_hops]
                self.relays[origin] = RelayAudience(
                    self.queue, way, [u for u in upstreams if u.place not in visited], self._single_active
                )
