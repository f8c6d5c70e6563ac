"""A virtual host: one namespace of exchanges and queues, and the bindings between them."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker import definitions
from meshbroker.broker.arguments import check_arguments, require_same
from meshbroker.broker.exchange import Binding, Exchange, ExchangeSpec
from meshbroker.broker.message import Message
from meshbroker.broker.queue import Queue, QueueSpec
from meshbroker.broker.routers import ROUTERS
from meshbroker.wire.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.broker.broker import Broker

_STANDARD_EXCHANGES: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}


class Observer:
    """Follows a virtual host's queues."""

    def queue_declared(self, queue: Queue) -> None:
        """It is new, or has just been told whether it is federated."""

    def queue_deleted(self, queue: Queue) -> None:
        pass


class VirtualHost:
    def __init__(self, broker: "Broker", name: str) -> None:
        self.broker = broker
        self.name = name
        self.clock = broker.clock
        self.journal = broker.journal
        self.stopping = False
        self.queues: dict[str, Queue] = {}
        self.exchanges: dict[str, Exchange] = {}
        self.observers: list[Observer] = []
        self.federated_by_config: dict[str, bool] = {}
        self._owned: dict[int, dict[Queue, None]] = {}  # exclusive queues, by connection
        for exchange, kind in _STANDARD_EXCHANGES.items():
            self.add_exchange(ExchangeSpec(exchange, kind, True, False, False, {}))

    def describe(self, kind: str, name: str) -> str:
        return f"{kind} '{name}' in vhost '{self.name}'"

    def ticket_for(self, kind: str, name: str) -> int:
        return self.journal.ticket_for(definitions.key_of(kind, self.name, name))

    # Routing

    def route(self, exchange: Exchange, key: str, message: Message) -> list[Queue]:
        if not exchange.name:
            queue = self.queues.get(key)
            return [] if queue is None else [queue]
        queues = [binding.destination for binding in exchange.router.route(key, message)]
        return list(dict.fromkeys(queues)) if len(queues) > 1 else queues

    # Exchanges

    def exchange(self, name: str) -> Exchange:
        exchange = self.exchanges.get(name)
        if exchange is None:
            raise AmqpError(Code.NOT_FOUND, f"no {self.describe('exchange', name)}")
        return exchange

    def declare_exchange(self, spec: ExchangeSpec) -> None:
        if spec.kind not in ROUTERS:
            raise AmqpError(Code.COMMAND_INVALID, f"unknown exchange type '{spec.kind}'")
        check_arguments(spec.arguments)
        existing = self.exchanges.get(spec.name)
        if existing is not None:
            what = self.describe("exchange", spec.name)
            require_same(what, "type", spec.kind, existing.spec.kind)
            require_same(what, "durable", spec.durable, existing.spec.durable)
            require_same(what, "auto_delete", spec.auto_delete, existing.spec.auto_delete)
            require_same(what, "internal", spec.internal, existing.spec.internal)
            return
        refuse_reserved("exchange", spec.name)
        if self.add_exchange(spec).stored:
            self._define("exchange", spec.name, definitions.exchange_value(spec))

    def add_exchange(self, spec: ExchangeSpec) -> Exchange:
        exchange = self.exchanges[spec.name] = Exchange(spec, ROUTERS[spec.kind]())
        return exchange

    def delete_exchange(self, exchange: Exchange) -> None:
        del self.exchanges[exchange.name]
        for binding in list(exchange.outgoing.values()):
            self._remove_binding(binding)
        if exchange.stored:
            self._define("exchange", exchange.name, None)

    # Queues

    def queue(self, name: str) -> Queue:
        queue = self.queues.get(name)
        if queue is None:
            raise AmqpError(Code.NOT_FOUND, f"no {self.describe('queue', name)}")
        return queue

    def declare_queue(self, spec: QueueSpec) -> Queue:
        check_arguments(spec.arguments)
        queue = self.queues.get(spec.name)
        if queue is None:
            queue = self.add_queue(self.broker.next_queue_id(), spec)
        elif not self._redeclare(queue, spec):
            return queue
        if queue.stored:
            self._define("queue", queue.name, definitions.queue_value(queue.id, queue.spec))
        for observer in self.observers:
            observer.queue_declared(queue)
        return queue

    def add_queue(self, queue_id: int, spec: QueueSpec) -> Queue:
        queue = self.queues[spec.name] = Queue(self, queue_id, spec)
        if spec.owner:
            self._owned.setdefault(spec.owner, {})[queue] = None
        return queue

    def delete_queues_of(self, owner: int) -> None:
        for queue in list(self._owned.get(owner, ())):
            self.delete_queue(queue)
        self._owned.pop(owner, None)

    def delete_queue(self, queue: Queue) -> None:
        if queue.deleted:
            return
        del self.queues[queue.name]
        if queue.spec.owner:
            del self._owned[queue.spec.owner][queue]
        queue.destroy()
        for binding in list(queue.bindings):
            self._remove_binding(binding)
        if queue.stored:
            self._define("queue", queue.name, None)
        for observer in self.observers:
            observer.queue_deleted(queue)

    def _redeclare(self, queue: Queue, spec: QueueSpec) -> bool:
        """Returns whether the queue changed: the first client to say `x-federated` decides it."""
        what = self.describe("queue", spec.name)
        require_same(what, "durable", spec.durable, queue.spec.durable)
        require_same(what, "auto_delete", spec.auto_delete, queue.spec.auto_delete)
        federated = spec.arguments.get("x-federated")
        if federated is None or spec.owner:
            return False
        if queue.federated is not None:
            require_same(what, "x-federated", federated, queue.federated)
            return False
        queue.spec.arguments["x-federated"] = federated
        return True

    # Bindings

    def bind(self, binding: Binding) -> None:
        if binding.identity not in binding.source.outgoing:
            self.add_binding(binding)
            if binding.stored:
                self.journal.define(definitions.binding_key(self.name, binding), b"")

    def add_binding(self, binding: Binding) -> None:
        binding.source.router.add(binding)
        binding.source.outgoing[binding.identity] = binding
        binding.destination.bindings[binding] = None

    def unbind(self, like: Binding) -> None:
        binding = like.source.outgoing.get(like.identity)
        if binding is not None:
            self._remove_binding(binding)

    def _remove_binding(self, binding: Binding) -> None:
        binding.source.router.remove(binding)
        del binding.source.outgoing[binding.identity]
        del binding.destination.bindings[binding]
        if binding.stored:
            self.journal.define(definitions.binding_key(self.name, binding), None)

    def _define(self, kind: str, name: str, value: bytes | None) -> None:
        self.journal.define(definitions.key_of(kind, self.name, name), value)


def refuse_reserved(kind: str, name: str) -> None:
    if name.startswith("amq."):
        raise AmqpError(Code.ACCESS_REFUSED, f"{kind} name '{name}' contains reserved prefix 'amq.*'")
