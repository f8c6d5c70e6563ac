"""A link on which the client takes from a topic. Each subscription is a queue that is bound to it."""

import hashlib
from functools import partial
from typing import TYPE_CHECKING, Final

from meshbroker.amqp10.addresses import TEMPORARY_TOPIC, TEMPORARY_TOPIC_PREFIX, TOPIC, Address, parse_address
from meshbroker.amqp10.server.consuming import Consuming, LinkConsumer
from meshbroker.amqp10.server.nodes import dynamic_node, temporary_queue
from meshbroker.amqp10.server.sources import COPY, Filters, default_outcome_of, filters_of
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.queues.subscription import SUBSCRIPTION, Terms
from meshbroker.operations import topology
from meshbroker.operations.consuming import readable_queue, require_readable
from meshbroker.operations.topology import BindingSpec
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.values.descriptors import SOURCE
from meshbroker.wire.values.errors import AmqpError, Code, Refusal
from meshbroker.wire.values.scalars import to_bytes, to_text

if TYPE_CHECKING:
    from meshbroker.amqp10.server.session import Session

_SHARED: Final = "shared"
_GLOBAL: Final = "global"
_NEVER: Final = "never"
_UNSETTLED_STATE: Final = 2  # a terminus's durability
_DIGEST_BYTES: Final = 32


def is_for_topic(source: p.Terminus) -> bool:
    if source.dynamic:
        return TEMPORARY_TOPIC in source.capabilities
    try:
        return parse_address(source.address or "", source.capabilities).exchange != ""
    except AmqpError:
        return False


def subscription_name(durable: bool, container: str, name: str) -> str:
    """A global one has no container."""
    owner = container.replace("%", "%25").replace(".", "%2E")
    whole = to_bytes(f"subscription{'' if durable else '-volatile'}.{owner}.{name}")
    if len(whole) > 255:
        start = whole[: 255 - _DIGEST_BYTES].decode(errors="ignore")
        return start + hashlib.sha256(whole).hexdigest()[:_DIGEST_BYTES]
    return to_text(whole)


class Subscribing(Consuming):
    def __init__(self, session: "Session", request: p.Attach) -> None:
        super().__init__(session, request)
        self._queue: Queue | None = None
        self._durable = False

    def open(self) -> None:
        source = self.request.source or self._stored_source()
        filters, session = Filters(source), self.session
        if source.dynamic and self._queue is None:
            source.address = dynamic_node(self, source)
        address = parse_address(source.address or "", source.capabilities)
        shared = _SHARED in source.capabilities
        self._durable = source.durable > 0 and source.expiry == _NEVER
        selector = "" if filters.selector is None else filters.selector.text
        terms = Terms(source.address or "", selector, filters.no_local, shared)
        self._require_topic(address)
        if self._queue is None:  # or it is here again, after a plug-in has vetted its binding
            self._queue = readable_queue(session.actor, self._queue_for(source, terms, address).name)
            self.start(LinkConsumer(self, self._queue, default_outcome_of(source)))
        queue = self._queue
        if queue.subscription is not None:
            queue.subscription.subscriber = session.connection.id
        session.bind(self, _binding(address, queue.name), partial(self._bound, source, queue))

    def _bound(self, source: p.Terminus, queue: Queue, ticket: int) -> None:
        self.accept(source, max(ticket, self.session.vhost.ticket_for("queue", queue.name)))

    def on_detach(self, closed: bool) -> None:
        """To close a durable one is to unsubscribe."""
        queue, session = self._queue, self.session
        if not (closed and self._durable and self.attached and queue is not None):
            super().on_detach(closed)
        elif len(queue.consumers.all) == 1:
            session.attempt(self, partial(self._unsubscribe, queue))
        elif self.request.source is None:
            self.fail(self._in_use())
        else:
            super().on_detach(closed)

    def _unsubscribe(self, queue: Queue) -> None:
        session = self.session
        topology.require_deletable(session.actor, queue.name)
        self.release()
        done = topology.delete_queue(session.actor, queue.name, False, False)
        session.send_after_commit(done.ticket, p.detach(self.handle, True, None))

    def _stored_source(self) -> p.Terminus:
        name, _, rest = self.request.name.partition("|")
        anyones = _GLOBAL in self.request.desired or rest.startswith(_GLOBAL)
        actor, container = self.session.actor, "" if anyones else self.session.connection.container
        for each in (self.request.name, name):
            queue = actor.vhost.queues.get(subscription_name(True, container, each))
            if queue is not None and queue.subscription is not None:
                terms = queue.subscription.terms
                source = p.Terminus(SOURCE, terms.topic)
                source.durable, source.expiry, source.distribution = _UNSETTLED_STATE, _NEVER, COPY
                source.filters = filters_of(terms.selector, terms.no_local)
                source.capabilities = [
                    TOPIC,
                    *[_SHARED] * terms.shared,
                    *[_GLOBAL] * (terms.shared and anyones),
                ]
                return source
        raise AmqpError(Code.NOT_FOUND, f"there is no durable subscription {name!r}")

    def _require_topic(self, address: Address) -> None:
        vhost = self.session.vhost
        vhost.exchange(address.exchange)
        known = (vhost.name, address.key) in self.session.connection.registry.temporary_topics
        if address.key.startswith(TEMPORARY_TOPIC_PREFIX) and not known:
            raise AmqpError(Code.NOT_FOUND, f"there is no temporary topic {address.key!r}")

    def _queue_for(self, source: p.Terminus, terms: Terms, address: Address) -> Queue:
        arguments: dict[str, object] = {SUBSCRIPTION: terms.as_table(), "x-queue-type": "classic"}
        if not self._durable and not terms.shared:
            return temporary_queue(self, arguments)
        actor, own_name = self.session.actor, self.request.name
        anyones = terms.shared and _GLOBAL in source.capabilities
        container = "" if anyones else self.session.connection.container
        name = subscription_name(
            self._durable, container, own_name.partition("|")[0] if terms.shared else own_name
        )
        require_readable(actor, name)  # before anything is made or replaced
        topology.require_binding(actor, _binding(address, name), "bind")
        queue = actor.vhost.queues.get(name)
        if queue is not None:
            if queue.subscription is None:
                raise Refusal(f"{actor.vhost.describe('queue', name)} exists, and is no subscription")
            same = queue.subscription.terms.as_table() == terms.as_table()
            if queue.consumers.all and not (same and terms.shared):
                raise self._in_use()
            if same:
                return queue
            topology.delete_queue(actor, name, False, False)
        topology.declare_queue(actor, QueueSpec(name, self._durable, not self._durable, 0, arguments))
        return actor.vhost.queue(name)

    def _in_use(self) -> AmqpError:
        return AmqpError(
            Code.RESOURCE_LOCKED, f"the subscription {self.request.name.partition('|')[0]!r} is in use"
        )


def _binding(address: Address, queue_name: str) -> BindingSpec:
    return BindingSpec(address.exchange, "queue", queue_name, address.key, {})
