"""A virtual host: one namespace of exchanges and queues, and the bindings between them."""

from collections.abc import Callable, Iterator
from typing import Any

from meshbroker.broker import definitions
from meshbroker.broker.base.arguments import Arguments, require_same
from meshbroker.broker.base.message import Message
from meshbroker.broker.base.names import BUFFER_PREFIX, refuse_reserved
from meshbroker.broker.base.policies import Policies
from meshbroker.broker.context import Context
from meshbroker.broker.delays.exchange import ExchangeDelay
from meshbroker.broker.queues import options
from meshbroker.broker.queues.dead_letters import Cascade
from meshbroker.broker.queues.options import TYPE, QueueSpec, options_for
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import (
    Binding,
    Destination,
    Exchange,
    ExchangeSpec,
    Router,
    Unavailable,
)
from meshbroker.broker.routing.guard import Finder, GuardedRouter
from meshbroker.broker.routing.namespace import Namespace
from meshbroker.broker.routing.routers import RABBIT_FEDERATION_TYPE, ROUTERS, is_rabbit_federation
from meshbroker.broker.storage.definitions import key_of
from meshbroker.config.topology import DELAYED_TYPE, STANDARD_EXCHANGES
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Code, Refusal
from meshbroker.wire.values.tables import Table


class QueueMesh:
    """What queues and replies need of federation. This base class is a node with no neighbours."""

    def queue_declared(self, queue: Queue) -> None:
        """It is new, or its declaration has changed."""

    def sees_to_deletion(self, queue: Queue) -> bool:
        """A buffer cannot simply go, as it may hold the only share of a federated queue."""
        return False

    def queue_deleted(self, queue: Queue) -> None:
        pass

    def has_reply_route(self, name: str) -> bool:
        return False

    def send_reply(self, message: Message, done: Callable[[int], None]) -> None:
        """Carry it to the queue that its routing key names. `done` gets 0, REFUSED or UNROUTABLE."""
        raise NotImplementedError


class VirtualHost(Namespace):
    def __init__(self, context: Context, name: str, queue_ids: Iterator[int], find_type: Finder) -> None:
        super().__init__(context, name)
        self.queues: dict[str, Queue] = {}
        self.delays: dict[str, ExchangeDelay] = {}  # by exchange
        self._amended: set[bytes] = set()  # definitions that are stored, but perhaps for an amendment
        self.queue_mesh = QueueMesh()
        self._queue_ids = queue_ids
        self._find_type = find_type
        self._cascade = Cascade()
        self._owned: dict[int, dict[Queue, None]] = {}  # exclusive queues, by connection
        for exchange, kind in ({"": "direct"} | STANDARD_EXCHANGES).items():
            self.restore_exchange(ExchangeSpec(exchange, kind, True, False, False, {}))

    def ticket_for(self, kind: str, name: str) -> int:
        key = key_of(kind, self.name, name)
        return 0 if key in self._amended else self.journal.ticket_for(key)

    def restored(self, kind: str) -> list[dict[str, Any]]:
        return [each for each in self.context.restored.get(kind, []) if each["vhost"] == self.name]

    def follow_policies(self, policies: Policies) -> None:
        """A queue whose policy is the same is left alone, as configuring it restarts its x-expires."""
        before, self.policies = self.policies, policies
        new_limit = before.default_delivery_limit != policies.default_delivery_limit
        if before.all == policies.all and not new_limit:
            return
        for queue in self.queues.values():
            queue.follow_link_policies()
            policy = policies.find("queue", queue.name, queue.spec.queue_type)
            if policy != queue.options.policy or (new_limit and queue.options.quorum):
                queue.configure(options_for(self, queue.spec))

    # Exchanges

    def declare_exchange(self, spec: ExchangeSpec) -> None:
        existing = self.exchanges.get(spec.name)
        if existing is not None and existing.spec.kind == spec.kind and existing.router.problem():
            raise Unavailable(existing.router.problem())
        what = self.describe("exchange", spec.name)
        federated = Arguments(spec.arguments, what).flag("x-federated")
        router = self._new_router(spec)
        if existing is None:
            refuse_reserved("exchange", spec.name)
            self.save_exchange(self.add_exchange(spec, router))
            return
        require_same(what, "type", spec.kind, existing.spec.kind)
        require_same(what, "x-delayed-type", spec.router_kind, existing.spec.router_kind)
        require_same(what, "durable", spec.durable, existing.spec.durable)
        require_same(what, "auto_delete", spec.auto_delete, existing.spec.auto_delete)
        require_same(what, "internal", spec.internal, existing.spec.internal)
        name = "alternate-exchange"
        require_same(what, name, spec.arguments.get(name), existing.spec.arguments.get(name))
        if federated is not None:
            self._federate(existing, federated)

    def _federate(self, exchange: Exchange, federated: bool) -> None:
        """As for a queue: if nobody has said yet, the first client to do so decides."""
        spec = exchange.spec
        said = self.policies.declared("exchange", spec.name, spec.arguments)
        if said is not None:
            require_same(self.describe("exchange", spec.name), "x-federated", federated, said)
            return
        refuse_reserved("exchange", spec.name)
        spec.arguments = spec.arguments | {"x-federated": federated}
        self.configure_exchange(exchange)
        self.save_exchange(exchange)
        self.exchange_mesh.exchange_changed(exchange)

    def restore_exchange(self, spec: ExchangeSpec) -> None:
        """One whose plug-in has gone, or fails, is kept and says so."""
        self.policies.admit_stored("exchange", spec.name)
        if spec.router_kind in ROUTERS:
            self.add_exchange(spec, self._new_router(spec))
        else:
            router = self._guarded(spec)
            router.restore(spec.arguments)
            self.add_exchange(spec, router)

    def _new_router(self, spec: ExchangeSpec) -> Router:
        kind, delayed = spec.router_kind, spec.kind == DELAYED_TYPE
        if not (delayed and kind in ("", DELAYED_TYPE, RABBIT_FEDERATION_TYPE)):
            if kind in ROUTERS:
                return ROUTERS[kind](spec.arguments)
            router = self._guarded(spec)
            if router.start(spec.arguments):
                return router
        if delayed:
            given = spec.arguments.get("x-delayed-type")
            raise Arguments(spec.arguments, self.describe("exchange", spec.name)).invalid(
                "x-delayed-type",
                "expected the exchange type that routes its messages, such as 'direct', "
                f"got {'none' if given is None else repr(given)}",
            )
        raise Refusal(f"unknown exchange type '{kind}'")

    def _guarded(self, spec: ExchangeSpec) -> GuardedRouter:
        return GuardedRouter(
            self._find_type, spec.router_kind, self.describe("exchange", spec.name), self.context.bodies
        )

    def add_exchange(self, spec: ExchangeSpec, router: Router) -> Exchange:
        exchange = Exchange(spec, router)
        self.policies.admit("exchange", spec.name)
        try:
            self.configure_exchange(exchange)
        except AmqpError:
            self.policies.release("exchange", spec.name)
            raise
        self.exchanges[spec.name] = exchange
        if spec.kind == DELAYED_TYPE or (self.name, spec.name) in self.context.stored_delays:
            self.delay_of(exchange)
        self.exchange_mesh.exchange_changed(exchange)
        return exchange

    def delay_of(self, exchange: Exchange) -> ExchangeDelay:
        """Any exchange gets one with its first scheduled message."""
        if exchange.delay is None:
            exchange.delay = self.delays[exchange.name] = ExchangeDelay(self, exchange)
        return self.delays[exchange.name]

    def configure_exchange(self, exchange: Exchange) -> None:
        name, arguments, policies = exchange.name, exchange.spec.arguments, self.policies
        exchange.alternate = Arguments(arguments, self.describe("exchange", name)).name("alternate-exchange")
        policy = policies.find("exchange", name)
        if exchange.alternate is None and policy is not None:
            exchange.alternate = policy.alternate_exchange
        exchange.lend_to = policies.restriction("exchange", name)
        by_policy = policies.federated_by_policy("exchange", name)
        exchange.federated = policies.federated("exchange", name, arguments, by_policy)

    def save_exchange(self, exchange: Exchange) -> None:
        if exchange.stored:
            self._define("exchange", exchange.name, definitions.exchange_value(exchange.spec))

    def delete_exchange(self, exchange: Exchange) -> None:
        self._forget_exchange(exchange)
        self._remove_bindings([*exchange.outgoing.values(), *exchange.incoming])

    # Queues

    def queue(self, name: str) -> Queue:
        queue = self.queues.get(name)
        if queue is None:
            raise AmqpError(Code.NOT_FOUND, f"no {self.describe('queue', name)}")
        return queue

    def addressed(self, key: str) -> Queue | None:
        """Only copies enter a link's buffer."""
        return None if key.startswith(BUFFER_PREFIX) else self.queues.get(key)

    def declare_queue(self, spec: QueueSpec) -> Queue:
        queue = self._prepare(spec)
        if queue is None:
            queue = self.add_queue(spec, 0)
        elif not self._redeclare(queue, spec):
            return queue
        self.save_queue(queue)
        return queue

    def enforce_queue(self, spec: QueueSpec) -> Queue:
        """Declare a queue for the node itself, whose arguments win over any from before."""
        queue = self._prepare(spec)
        if queue is None:
            return self.declare_queue(spec)
        if queue.spec.arguments != spec.arguments or queue.spec.type_implied != spec.type_implied:
            self._change_queue(queue, spec)
            self.save_queue(queue)
        return queue

    def _prepare(self, spec: QueueSpec) -> Queue | None:
        """Check a declare and give it its type. Returns the queue that has its name."""
        options.check_safeguards(spec.arguments, self.describe("queue", spec.name))
        queue = self.queues.get(spec.name)
        spec.imply_type(self.policies.default_queue_type, None if queue is None else queue.spec)
        return queue

    def _change_queue(self, queue: Queue, spec: QueueSpec) -> None:
        changed = options_for(self, spec)
        queue.spec.arguments, queue.spec.type_implied = spec.arguments, spec.type_implied
        queue.configure(changed)
        queue.follow_link_policies()

    def stand_in_for(self, name: str) -> Queue:
        """An unlisted queue in the place of one that is gone."""
        self.policies.admit_deleted("queue", name)
        queue = self._new_queue(QueueSpec(name, False, False, 0, {}), 0)
        queue.lend_to = self.policies.restriction("queue", name)  # it may have been of either type
        if name not in self.queues:
            self.policies.release("queue", name)
        return queue

    def _new_queue(self, spec: QueueSpec, stored_id: int) -> Queue:
        return Queue(self, stored_id or next(self._queue_ids), spec, self._cascade, self.delete_queue)

    def add_queue(self, spec: QueueSpec, stored_id: int) -> Queue:
        if stored_id:
            self.policies.admit_stored("queue", spec.name)
        else:
            self.policies.admit("queue", spec.name)
        try:
            queue = self.queues[spec.name] = self._new_queue(spec, stored_id)
        except AmqpError:
            self.policies.release("queue", spec.name)
            raise
        what = self.describe("queue", spec.name)
        if not stored_id and options.asks_for_replicas(spec.arguments):
            log.warning("%s asks for replicas, but its only copy is in this node's store", what)
        for name in options.unmet_safeguards(spec.arguments):
            log.warning("%s was declared with a value of %s that has no effect", what, name)
        if spec.owner:
            self._owned.setdefault(spec.owner, {})[queue] = None
        return queue

    def save_queue(self, queue: Queue) -> None:
        if queue.stored:
            self._define("queue", queue.name, definitions.queue_value(queue.id, queue.spec))
        self.queue_mesh.queue_declared(queue)

    def amend_queue(self, queue: Destination) -> None:
        """Nobody waits for this to be stored. On a full disk that would keep out those who make room."""
        if isinstance(queue, Queue) and queue.stored and not queue.deleted:
            key = key_of("queue", self.name, queue.name)
            if not self.journal.ticket_for(key):
                self._amended.add(key)
            self.journal.define(key, definitions.queue_value(queue.id, queue.spec))

    def delete_queues_of(self, owner: int) -> None:
        for queue in list(self._owned.get(owner, ())):
            self.delete_queue(queue)
        self._owned.pop(owner, None)

    def delete_queue(self, queue: Queue) -> None:
        if queue.deleted or self.queue_mesh.sees_to_deletion(queue):
            return
        del self.queues[queue.name]
        if queue.spec.owner:
            del self._owned[queue.spec.owner][queue]
        queue.destroy()
        self._remove_bindings(list(queue.incoming))
        if queue.stored:
            self._define("queue", queue.name, None)
        self.queue_mesh.queue_deleted(queue)
        self.policies.release("queue", queue.name)

    def rename_queue(self, queue: Queue, name: str) -> None:
        """To those who know it by its old name, it is as if deleted."""
        del self.queues[queue.name]
        self._define("queue", queue.name, None)
        self._remove_bindings(list(queue.incoming))
        queue.name = queue.spec.name = name
        self.queues[name] = queue
        if queue.lending is not None:
            queue.lending.recall()
        queue.cancel_consumers()
        queue.configure(options_for(self, queue.spec))
        self.save_queue(queue)

    def _redeclare(self, queue: Queue, spec: QueueSpec) -> bool:
        """Returns whether the queue changed: what nobody has decided yet, the first client to say does."""
        options_for(self, spec)  # a bad argument is named before any that differs
        what = self.describe("queue", spec.name)
        require_same(what, "durable", spec.durable, queue.spec.durable)
        require_same(what, "auto_delete", spec.auto_delete, queue.spec.auto_delete)
        received = options.compared(spec.arguments)
        current = options.compared(queue.spec.arguments)
        decided = [name for name in current if name != TYPE or not queue.spec.type_implied]
        amended = QueueSpec(spec.name, spec.durable, spec.auto_delete, spec.owner, queue.spec.arguments)
        amended.type_implied = queue.spec.type_implied
        if decided or queue.name not in self.policies.open_to_arguments:
            for name in received | current:
                require_same(what, name, received.get(name), current.get(name))
        elif received != current:
            others: Table = {name: value for name, value in queue.spec.arguments.items() if name != TYPE}
            amended.arguments = others | received
            amended.type_implied = spec.type_implied or TYPE not in received
        federated = spec.arguments.get("x-federated")
        if federated is not None and not spec.owner:
            said = self.policies.declared("queue", spec.name, queue.spec.arguments)
            if said is None:
                amended.arguments = amended.arguments | {"x-federated": federated}
            else:
                require_same(what, "x-federated", federated, said)
        if amended.arguments is queue.spec.arguments:
            return False
        self._change_queue(queue, amended)
        return True

    # Bindings

    def bind(self, binding: Binding) -> None:
        """May raise Pending."""
        if is_rabbit_federation(binding.destination) and binding.source.kept_from_plugin:
            what = self.describe("exchange", binding.source.name)
            raise AmqpError(Code.ACCESS_REFUSED, f"{what} {binding.source.kept_from_plugin}")
        binding.source.router.vet(binding)
        self.bind_vetted(binding)

    def bind_vetted(self, binding: Binding) -> None:
        binding = self.add_binding(binding)
        if binding.durable and not binding.saved:
            binding.saved = True
            self.journal.define(definitions.binding_key(self.name, binding), b"")

    def restore_binding(self, binding: Binding) -> None:
        try:
            self.add_binding(binding).saved = True
        except AmqpError as error:
            router = binding.source.router
            if not isinstance(router, GuardedRouter):
                raise
            router.disable(error.reason)  # routing without this binding would lose messages silently
            self.add_binding(binding).saved = True

    def add_binding(self, binding: Binding) -> Binding:
        """Returns the binding that is in force, which may be an equal one from before."""
        source = binding.source
        if binding.identity not in source.outgoing:
            source.router.add(binding)
            source.outgoing[binding.identity] = binding
            binding.destination.incoming[binding] = None
            self.exchange_mesh.bound(binding)
        return source.outgoing[binding.identity]

    def unbind(self, like: Binding) -> None:
        binding = like.source.outgoing.get(like.identity)
        if binding is not None:
            self._remove_bindings([binding])

    def _remove_bindings(self, bindings: list[Binding]) -> None:
        """An auto-delete exchange goes with its last binding, and takes the bindings to it along."""
        while bindings:
            binding = bindings.pop()
            source = binding.source
            if source.outgoing.pop(binding.identity, None) is None:
                continue
            source.router.remove(binding)
            del binding.destination.incoming[binding]
            self.exchange_mesh.unbound(binding)
            if binding.saved:
                self.journal.define(definitions.binding_key(self.name, binding), None)
            if source.spec.auto_delete and not source.outgoing and self.exchanges.get(source.name) is source:
                # Those that lead to it go in this loop, as a long chain would overflow the stack.
                bindings.extend(source.incoming)
                self._forget_exchange(source)

    def _forget_exchange(self, exchange: Exchange) -> None:
        del self.exchanges[exchange.name]
        if exchange.delay is not None:
            exchange.delay = None
            self.delays.pop(exchange.name).destroy()
        if exchange.stored:
            self._define("exchange", exchange.name, None)
        self.exchange_mesh.exchange_changed(exchange)
        self.policies.release("exchange", exchange.name)

    def _define(self, kind: str, name: str, value: bytes | None) -> None:
        key = key_of(kind, self.name, name)
        self._amended.discard(key)
        self.journal.define(key, value)
