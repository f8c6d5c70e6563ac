"""A channel's declares, binds, purges and deletes."""

from functools import partial
from typing import TYPE_CHECKING

from meshbroker.auth.access import CONFIGURE, READ, WRITE
from meshbroker.broker.definitions import binding_key
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding, ExchangeSpec, Pending
from meshbroker.broker.vhost import refuse_reserved
from meshbroker.operations.publishing import DIRECT_REPLY_TO
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel


class Topology:
    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self._vhost = channel.vhost
        self._access = channel.access
        self._last_queue = ""  # what an empty queue name stands for

    def serve(self, method: m.Method) -> bool:
        try:
            return self._serve(method)
        except Pending as pending:
            self._channel.wait_for(pending, partial(self._serve_again, method), 0)
            return True

    def _serve_again(self, method: m.Method) -> None:
        self.serve(method)

    def _serve(self, method: m.Method) -> bool:
        if isinstance(method, m.QueueDeclare):
            self._declare_queue(method)
        elif isinstance(method, m.QueueBind | m.QueueUnbind):
            self._bind_queue(method)
        elif isinstance(method, m.QueuePurge):
            queue = self.queue(method.queue, READ, "purge")
            count = queue.purge()
            ticket = self._vhost.journal.ticket if queue.stored and count else 0
            self._channel.reply(m.QueuePurgeOk(messages=count), method.no_wait, ticket)
        elif isinstance(method, m.QueueDelete):
            self._delete_queue(method)
        elif isinstance(method, m.ExchangeDeclare):
            self._declare_exchange(method)
        elif isinstance(method, m.ExchangeBind | m.ExchangeUnbind):
            self._bind_exchange(method)
        elif isinstance(method, m.ExchangeDelete):
            self._delete_exchange(method)
        else:
            return False
        return True

    def queue(self, name: str, right: int | None, act: str = "") -> Queue:
        """A queue that exists and that this connection may use."""
        name = self._queue_name(name)
        if right is not None:
            self._access.require(right, "queue", name, act)
        queue = self._vhost.queue(name)
        if queue.spec.owner not in (0, self._channel.connection.id):
            raise self._locked(queue)
        return queue

    def _queue_name(self, name: str) -> str:
        if not name and not self._last_queue:
            raise AmqpError(Code.NOT_FOUND, "no previously declared queue")
        return name or self._last_queue

    def _locked(self, queue: Queue) -> AmqpError:
        return AmqpError(
            Code.RESOURCE_LOCKED,
            f"cannot obtain exclusive access to locked {self._vhost.describe('queue', queue.name)}: "
            "another connection declared it, or it was declared with another exclusive flag",
        )

    def _declare_queue(self, method: m.QueueDeclare) -> None:
        vhost = self._vhost
        connection = self._channel.connection
        ticket = 0
        if method.queue == DIRECT_REPLY_TO or method.queue.startswith(DIRECT_REPLY_TO + "."):
            # Servers ask this way whether a caller still waits.
            if method.queue != DIRECT_REPLY_TO and not vhost.mesh.has_reply_route(method.queue):
                vhost.queue(method.queue)
            self._channel.reply(
                m.QueueDeclareOk(queue=method.queue, messages=0, consumers=1), method.no_wait, 0
            )
            return
        if method.passive:
            queue = self.queue(method.queue, None)
        else:
            name = method.queue or f"amq.gen-{vhost.broker.token()}"
            self._access.require(CONFIGURE, "queue", name)
            refuse_reserved("queue", method.queue)
            owner = connection.id if method.exclusive else 0
            existing = vhost.queues.get(name)
            if existing is not None and existing.spec.owner != owner:
                raise self._locked(existing)
            vhost.require_forwarding(self._access, "queue", name, method.arguments)
            durable = method.durable and not owner
            queue = vhost.declare_queue(QueueSpec(name, durable, method.auto_delete, owner, method.arguments))
            ticket = vhost.ticket_for("queue", name)
        self._last_queue = queue.name
        queue.used()
        reply = m.QueueDeclareOk(queue=queue.name, messages=queue.ready, consumers=len(queue.consumers.all))
        self._channel.reply(reply, method.no_wait, ticket)

    def _delete_queue(self, method: m.QueueDelete) -> None:
        name = self._queue_name(method.queue)
        self._access.require(CONFIGURE, "queue", name, "delete")
        count = 0
        notices: list[m.Method] = []
        if name in self._vhost.queues:
            queue = self.queue(name, None)
            count = queue.contents
            what = self._vhost.describe("queue", name)
            if method.if_unused and queue.consumers.all:
                raise AmqpError(Code.PRECONDITION_FAILED, f"{what} in use")
            if method.if_empty and count:
                raise AmqpError(Code.PRECONDITION_FAILED, f"{what} not empty")
            notices = self._channel.consuming.delete_queue(queue)
        ticket = self._vhost.ticket_for("queue", name)
        if method.no_wait:
            self._channel.reply_with(notices, 0)
        else:
            # The answer goes first, as in RabbitMQ: py-amqp raises a notice out of the call that is waiting.
            self._channel.reply_with([m.QueueDeleteOk(messages=count), *notices], ticket)

    def _bind_queue(self, method: m.QueueBind | m.QueueUnbind) -> None:
        vhost = self._vhost
        name = self._queue_name(method.queue)
        source = method.exchange
        self._access.require(WRITE, "queue", name, "bind" if isinstance(method, m.QueueBind) else "unbind")
        refuse_default(source)
        self._access.require(READ, "exchange", source)
        key = method.routing_key if method.queue else method.routing_key or name
        if isinstance(method, m.QueueBind):
            binding = Binding(vhost.exchange(source), self.queue(name, None), key, method.arguments)
            self._bind(binding, m.QueueBindOk(), method.no_wait)
            return
        ticket = 0
        if source in vhost.exchanges and name in vhost.queues:
            binding = Binding(vhost.exchange(source), vhost.queues[name], key, method.arguments)
            if binding.identity in binding.source.outgoing:
                self.queue(name, None)  # only its owner may unbind an exclusive queue
            ticket = self._unbind(binding)
        self._channel.reply(m.QueueUnbindOk(), False, ticket)

    def _bind_exchange(self, method: m.ExchangeBind | m.ExchangeUnbind) -> None:
        vhost = self._vhost
        self._access.require(WRITE, "exchange", method.destination)
        refuse_default(method.destination)
        refuse_default(method.source)
        self._access.require(READ, "exchange", method.source)
        binds = isinstance(method, m.ExchangeBind)
        ticket = 0
        if binds or (method.source in vhost.exchanges and method.destination in vhost.exchanges):
            source, destination = vhost.exchange(method.source), vhost.exchange(method.destination)
            binding = Binding(source, destination, method.routing_key, method.arguments)
            if binds:
                self._bind(binding, m.ExchangeBindOk(), method.no_wait)
                return
            ticket = self._unbind(binding)
        self._channel.reply(m.ExchangeUnbindOk(), method.no_wait, ticket)

    def _bind(self, binding: Binding, reply: m.Method, no_wait: bool) -> None:
        channel = self._channel
        vhost = self._vhost
        vhost.bind(binding)
        ticket = vhost.journal.ticket_for(binding_key(vhost.name, binding))
        # So that what is published in another region after bind-ok arrives, as it would from here.
        if not no_wait and vhost.mesh.when_bound_upstream(
            binding, lambda: channel.reply_after_pause(reply, ticket)
        ):
            channel.pause()
        else:
            channel.reply(reply, no_wait, ticket)

    def _unbind(self, binding: Binding) -> int:
        self._vhost.unbind(binding)
        return self._vhost.journal.ticket_for(binding_key(self._vhost.name, binding))

    def _declare_exchange(self, method: m.ExchangeDeclare) -> None:
        name = method.exchange
        refuse_default(name)
        ticket = 0
        if method.passive:
            self._vhost.exchange(name)
        else:
            self._access.require(CONFIGURE, "exchange", name)
            self._vhost.require_forwarding(self._access, "exchange", name, method.arguments)
            self._vhost.declare_exchange(
                ExchangeSpec(
                    name, method.type, method.durable, method.auto_delete, method.internal, method.arguments
                )
            )
            ticket = self._vhost.ticket_for("exchange", name)
        self._channel.reply(m.ExchangeDeclareOk(), method.no_wait, ticket)

    def _delete_exchange(self, method: m.ExchangeDelete) -> None:
        name = method.exchange
        what = self._vhost.describe("exchange", name)
        refuse_default(name)
        if name.startswith("amq."):
            raise AmqpError(Code.ACCESS_REFUSED, f"deletion of system {what} not allowed")
        self._access.require(CONFIGURE, "exchange", name)
        exchange = self._vhost.exchanges.get(name)
        if exchange is not None:
            if method.if_unused and exchange.outgoing:
                raise AmqpError(Code.PRECONDITION_FAILED, f"{what} in use")
            self._vhost.delete_exchange(exchange)
        self._channel.reply(m.ExchangeDeleteOk(), method.no_wait, self._vhost.ticket_for("exchange", name))


def refuse_default(exchange: str) -> None:
    if not exchange:
        raise AmqpError(Code.ACCESS_REFUSED, "operation not permitted on the default exchange")
