"""A channel's declares, binds, purges and deletes."""

from typing import TYPE_CHECKING

from meshbroker.broker.arguments import not_built
from meshbroker.broker.definitions import binding_key
from meshbroker.broker.exchange import Binding, ExchangeSpec
from meshbroker.broker.queue import Queue, QueueSpec
from meshbroker.broker.vhost import refuse_reserved
from meshbroker.wire import methods as m
from meshbroker.wire.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.session.channel import Channel


class Topology:
    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self._vhost = channel.vhost
        self._last_queue = ""  # what an empty queue name stands for

    def serve(self, method: m.Method) -> bool:
        if isinstance(method, m.QueueDeclare):
            self._declare_queue(method)
        elif isinstance(method, m.QueueBind | m.QueueUnbind):
            self._bind_queue(method)
        elif isinstance(method, m.QueuePurge):
            queue = self.queue(method.queue)
            count = queue.purge()
            ticket = self._vhost.journal.ticket if queue.stored and count else 0
            self._channel.reply(m.QueuePurgeOk(messages=count), method.no_wait, ticket)
        elif isinstance(method, m.QueueDelete):
            self._delete_queue(method)
        elif isinstance(method, m.ExchangeDeclare):
            self._declare_exchange(method)
        elif isinstance(method, m.ExchangeDelete):
            self._delete_exchange(method)
        else:
            return False
        return True

    def queue(self, name: str) -> Queue:
        """A queue that exists and that this connection may use."""
        queue = self._vhost.queue(self._queue_name(name))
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
        if method.passive:
            queue = self.queue(method.queue)
        else:
            name = method.queue
            refuse_reserved("queue", name)
            owner = connection.id if method.exclusive else 0
            existing = vhost.queues.get(name)
            if existing is not None and existing.spec.owner != owner:
                raise self._locked(existing)
            name = name or f"amq.gen-{vhost.broker.token()}"
            durable = method.durable and not owner
            queue = vhost.declare_queue(QueueSpec(name, durable, method.auto_delete, owner, method.arguments))
            ticket = vhost.ticket_for("queue", name)
        self._last_queue = queue.name
        reply = m.QueueDeclareOk(
            queue=queue.name, messages=queue.backlog.count, consumers=len(queue.consumers.all)
        )
        self._channel.reply(reply, method.no_wait, ticket)

    def _delete_queue(self, method: m.QueueDelete) -> None:
        name = self._queue_name(method.queue)
        count = 0
        if name in self._vhost.queues:
            queue = self.queue(name)
            count = queue.backlog.count
            what = self._vhost.describe("queue", name)
            if method.if_unused and queue.consumers.all:
                raise AmqpError(Code.PRECONDITION_FAILED, f"{what} in use")
            if method.if_empty and count:
                raise AmqpError(Code.PRECONDITION_FAILED, f"{what} not empty")
            self._vhost.delete_queue(queue)
        ticket = self._vhost.ticket_for("queue", name)
        self._channel.reply(m.QueueDeleteOk(messages=count), method.no_wait, ticket)

    def _bind_queue(self, method: m.QueueBind | m.QueueUnbind) -> None:
        vhost = self._vhost
        name = self._queue_name(method.queue)
        source = method.exchange
        _refuse_default(source)
        unbind = isinstance(method, m.QueueUnbind)
        ticket = 0
        if not unbind or (source in vhost.exchanges and name in vhost.queues):
            key = method.routing_key if method.queue else method.routing_key or name
            binding = Binding(vhost.exchange(source), self.queue(name), key, method.arguments)
            if unbind:
                vhost.unbind(binding)
            else:
                vhost.bind(binding)
            ticket = vhost.journal.ticket_for(binding_key(vhost.name, binding))
        if isinstance(method, m.QueueBind):
            self._channel.reply(m.QueueBindOk(), method.no_wait, ticket)
        else:
            self._channel.reply(m.QueueUnbindOk(), False, ticket)

    def _declare_exchange(self, method: m.ExchangeDeclare) -> None:
        name = method.exchange
        _refuse_default(name)
        ticket = 0
        if method.passive:
            self._vhost.exchange(name)
        else:
            if method.auto_delete:
                raise not_built("an auto-delete exchange")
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
        _refuse_default(name)
        if name.startswith("amq."):
            raise AmqpError(Code.ACCESS_REFUSED, f"deletion of system {what} not allowed")
        exchange = self._vhost.exchanges.get(name)
        if exchange is not None:
            if method.if_unused and exchange.outgoing:
                raise AmqpError(Code.PRECONDITION_FAILED, f"{what} in use")
            self._vhost.delete_exchange(exchange)
        self._channel.reply(m.ExchangeDeleteOk(), method.no_wait, self._vhost.ticket_for("exchange", name))


def _refuse_default(exchange: str) -> None:
    if not exchange:
        raise AmqpError(Code.ACCESS_REFUSED, "operation not permitted on the default exchange")
