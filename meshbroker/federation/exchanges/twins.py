"""The twins that a virtual host knows of: which of them live, and the way to each.

An *heir* is a living twin that can take the shares of one that is away.
"""

from collections import OrderedDict
from collections.abc import Callable

from meshbroker.broker.base.clock import Chore
from meshbroker.broker.base.message import Message
from meshbroker.broker.base.restriction import combine
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange, Unavailable
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.consent import Consent
from meshbroker.federation.exchanges.tap import Kin, Tap
from meshbroker.federation.protocol import methods as protocol
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.trail import Trail
from meshbroker.wire.values.errors import AmqpError


class Twins:
    def __init__(self, vhost: VirtualHost, consent: Consent) -> None:
        # By the queue's name. One tap stands for all its kin, as a twin may have thousands of routing keys.
        self.taps: dict[str, dict[Tap, None]] = {}
        self.on_movable: Callable[[set[str]], None] = lambda names: None  # their shares may have a way now
        self._by_kin: dict[Kin, OrderedDict[Tap, None]] = {}  # all that are in force
        self._kin_of: dict[Tap, Kin] = {}
        self._heirs_upstream: set[str] = set()
        self._vhost = vhost
        self._consent = consent
        self._changed: dict[str, None] = {}
        self._at_end_of_turn = Chore(vhost.clock.last, self._review)

    def counts(self, queue: Queue) -> bool:
        """Whether a queue here is one with those of its name elsewhere. A private one is not."""
        return self._consent.for_queue(queue, None, []) == Status.SERVING

    def lends(self, exchange: Exchange) -> bool:
        return self._consent.for_exchange(exchange, None, []) == Status.SERVING

    def here(self, name: str, message: Message, trail: Trail) -> tuple[Queue, Message] | None:
        """The twin, if one of the trail's exchanges is bound to it, and the share as it would take it."""
        queue = self._vhost.queues.get(name)
        if queue is not None:
            for binding in queue.incoming:
                if binding.source.name in trail.exchanges:
                    return queue, message.restricted_to(combine(message.lend_to, binding.source.lend_to))
        return None

    def passed_over(self, names: list[str], copy: Message, trail: Trail) -> set[str]:
        """Those of the shares that are tentative, and whose queue the exchanges here do not pick.

        May raise Pending or Unavailable.
        """
        if not trail.tentative:
            return set()
        left = {name for name in trail.tentative if name in names and name in self._vhost.queues}
        known = self._vhost.exchanges
        try:
            for exchange in [known[name] for name in trail.exchanges if left and name in known]:
                for key in [copy.routing_key, *trail.extra_keys]:
                    for binding in exchange.router.route(key, copy):
                        if isinstance(binding.destination, Queue):
                            left.discard(binding.destination.name)
        except Unavailable:
            raise
        except AmqpError:
            return set()  # too many is better than none
        return left

    def ways(self, name: str, message: Message, trail: Trail) -> list[Tap]:
        """The best first. A share has been routed already, so a twin's own routing keys do not matter."""
        taps = [tap for tap in self.taps.get(name, ()) if tap.interest.exchange in trail.exchanges]
        taps = [tap for tap in taps if tap.takes(trail, combine(message.lend_to, tap.lend_to))]
        return sorted(taps, key=Tap.rank)

    def tapped(self, tap: Tap) -> None:
        name = tap.interest.twin
        taps = self.taps.setdefault(name, {})
        before = self._kin_of.pop(tap, None)
        if before is not None:
            others = self._by_kin[before]
            del others[tap]
            taps.pop(tap, None)
            if others:
                taps[next(iter(others))] = None
            else:
                del self._by_kin[before]
        if tap.binding is not None:
            kin = self._kin_of[tap] = tap.kin
            if kin not in self._by_kin:
                self._by_kin[kin] = OrderedDict()
                taps[tap] = None
            self._by_kin[kin][tap] = None
        if not taps:
            del self.taps[name]
        self.changed(name)

    def wanted_upstream(self, name: str) -> bool:
        """Whether a share that has no heir on this side should go back."""
        return name in self._heirs_upstream or name not in self.taps

    def hear_of_heir(self, name: str) -> None:
        if name in self.taps:
            self._heirs_upstream.add(name)
            self.changed(name)

    def changed(self, name: str) -> None:
        self._changed[name] = None
        self._at_end_of_turn.schedule()

    def _review(self) -> None:
        changed, self._changed = self._changed, {}
        movable: set[str] = set()
        for name in changed:
            taps = list(self.taps.get(name, ()))
            if not any(tap.away for tap in taps):
                self._heirs_upstream.discard(name)
            queue = self._vhost.queues.get(name)
            beyond_taps = name in self._heirs_upstream or (
                queue is not None and len(queue.incoming) > 0 and self.counts(queue)
            )
            living = {tap.buffer for tap in taps if tap.lives}
            if beyond_taps or living or not taps:
                movable.add(name)
            for tap in taps:
                session = tap.buffer.session
                untold = tap.interest.away and not tap.told_of_heir
                if untold and session is not None and (beyond_taps or living - {tap.buffer}):
                    tap.told_of_heir = True
                    session.send(protocol.Heir(twin=name))
        self.on_movable(movable)


def is_twin(queue: Queue) -> bool:
    return queue.supply is not None or queue.federated is True
