"""Where messages wait before an exchange routes them: by x-delay if that is its type, or as scheduled."""

from typing import Final

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.names import DELAY_PREFIX
from meshbroker.broker.delays.header import as_delayed, delay_ms, scheduled_ms
from meshbroker.broker.delays.schedule import Schedule
from meshbroker.broker.queues.cycles import deaths_of, keep, must_be_kept
from meshbroker.broker.routing.exchange import NEEDS_COMMIT, REFUSED, Delay, Destination, Exchange
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.broker.routing.route import route
from meshbroker.broker.storage.definitions import key_of
from meshbroker.config.topology import DELAYED_TYPE
from meshbroker.log import log
from meshbroker.wire.values.tables import encode_table

DELAY_KIND: Final = "delay"  # the definition that gives an exchange's schedule its number
_QUIET_S: Final = 60.0


class ExchangeDelay(Delay):
    def __init__(self, vhost: Namespace, exchange: Exchange) -> None:
        super().__init__(DELAY_PREFIX + exchange.name, exchange)
        self.unroutable = 0  # of those that fell due in this boot
        self._vhost = vhost
        self._by_header = exchange.spec.kind == DELAYED_TYPE
        self._what = vhost.describe("exchange", exchange.name)
        self._key = key_of(DELAY_KIND, vhost.name, exchange.name)
        self._publisher = Publisher(vhost, whole=True, attended=False, moves=True)
        self._quiet_until = 0.0
        number = vhost.context.stored_delays.pop((vhost.name, exchange.name), 0)
        if not number:
            number = vhost.journal.next_page_id()  # as none of those is used twice
            if self.stored:
                vhost.journal.define(self._key, encode_table({"id": number}))
        self.schedule = Schedule(vhost, number, self.stored, self._what, self._route, self._place)

    def holds(self, message: Message) -> bool:
        return self._by_header and delay_ms(message.properties) > 0

    def insist(self, message: Message) -> None:
        keep(message)

    def would_lose(self, message: Message) -> bool:
        return False

    def publish(self, message: Message) -> int:
        """Even a transient message is stored: the queue that it will reach may keep all that it takes."""
        wait_ms = delay_ms(message.properties) if self._by_header else 0
        delayed = message.with_body(message.body)
        if wait_ms:
            delayed.properties = as_delayed(message.properties, wait_ms)
        self.schedule.add(delayed, max(wait_ms, scheduled_ms(message, self._vhost.clock)))
        return NEEDS_COMMIT if self.stored else 0

    def destroy(self) -> None:
        self.deleted = True
        if count := self.schedule.count:
            log.warning("%r is deleted with its delayed messages: %d", self._what, count)
        self.schedule.destroy()
        if self.stored:
            self._vhost.journal.define(self._key, None)

    def _route(self, message: Message) -> list[Destination]:
        keys = [message.routing_key, *message.extra_keys()]
        return route(self._vhost, [self.exchange], keys, message, alternates=True, attended=False)

    def _place(self, message: Message, destinations: list[Destination]) -> str:
        if destinations:
            return self._publisher.obstacle if self._publisher.place(message, destinations) & REFUSED else ""
        if must_be_kept(deaths_of(message)):
            return f"no binding matches {message.routing_key!r}, the key of a message that must be kept"
        self.unroutable += 1
        now = self._vhost.clock.now
        if now >= self._quiet_until:
            self._quiet_until = now + _QUIET_S
            log.warning(
                "%r drops messages that are due: no binding matches %r", self._what, message.routing_key
            )
        return ""
