"""A channel's declares, binds, purges and deletes."""

from functools import partial
from typing import TYPE_CHECKING

from meshbroker.broker.base.names import DIRECT_REPLY_TO
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.routing.exchange import ExchangeSpec, Pending
from meshbroker.operations import topology
from meshbroker.operations.actor import Actor
from meshbroker.operations.topology import BindingSpec
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel


class Topology:
    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self._actor: Actor = channel.actor
        self._last_queue = ""  # what an empty queue name stands for

    def serve(self, method: m.Method) -> bool:
        try:
            return self._serve(method)
        except Pending as pending:
            self._channel.wait_for(pending, partial(self.serve, method), 0)
            return True

    def _serve(self, method: m.Method) -> bool:
        channel, actor = self._channel, self._actor
        if isinstance(method, m.QueueDeclare):
            self._declare_queue(method)
        elif isinstance(method, m.QueueBind):
            self._bind(self._queue_binding(method), m.QueueBindOk(), method.no_wait)
        elif isinstance(method, m.QueueUnbind):
            channel.reply(
                m.QueueUnbindOk(), False, topology.unbind(actor, self._queue_binding(method)).ticket
            )
        elif isinstance(method, m.QueuePurge):
            done = topology.purge_queue(actor, self.queue_name(method.queue))
            channel.reply(m.QueuePurgeOk(messages=done.messages), method.no_wait, done.ticket)
        elif isinstance(method, m.QueueDelete):
            self._delete_queue(method)
        elif isinstance(method, m.ExchangeDeclare):
            channel.reply(m.ExchangeDeclareOk(), method.no_wait, self._declare_exchange(method))
        elif isinstance(method, m.ExchangeBind | m.ExchangeUnbind):
            spec = BindingSpec(
                method.source, "exchange", method.destination, method.routing_key, method.arguments
            )
            if isinstance(method, m.ExchangeBind):
                self._bind(spec, m.ExchangeBindOk(), method.no_wait)
            else:
                channel.reply(m.ExchangeUnbindOk(), method.no_wait, topology.unbind(actor, spec).ticket)
        elif isinstance(method, m.ExchangeDelete):
            done = topology.delete_exchange(actor, method.exchange, method.if_unused)
            channel.reply(m.ExchangeDeleteOk(), method.no_wait, done.ticket)
        else:
            return False
        return True

    def queue_name(self, name: str) -> str:
        if not name and not self._last_queue:
            raise AmqpError(Code.NOT_FOUND, "no previously declared queue")
        return name or self._last_queue

    def _declare_queue(self, method: m.QueueDeclare) -> None:
        actor, name, ticket = self._actor, method.queue, 0
        if name == DIRECT_REPLY_TO or name.startswith(DIRECT_REPLY_TO + "."):
            # Servers ask this way whether a caller still waits.
            if name != DIRECT_REPLY_TO and not actor.vhost.queue_mesh.has_reply_route(name):
                actor.vhost.queue(name)
            self._channel.reply(m.QueueDeclareOk(queue=name, messages=0, consumers=1), method.no_wait, 0)
            return
        if not method.passive:
            owner = actor.connection if method.exclusive else 0
            spec = QueueSpec(name, method.durable and not owner, method.auto_delete, owner, method.arguments)
            ticket = topology.declare_queue(actor, spec).ticket
            name = spec.name
        queue = actor.queue(self.queue_name(name))
        self._last_queue = queue.name
        queue.used()
        reply = m.QueueDeclareOk(queue=queue.name, messages=queue.ready, consumers=len(queue.consumers.all))
        self._channel.reply(reply, method.no_wait, ticket)

    def _delete_queue(self, method: m.QueueDelete) -> None:
        channel, name = self._channel, self.queue_name(method.queue)
        notices: list[m.Method] = []
        channel.consuming.held_notices = notices
        try:
            done = topology.delete_queue(self._actor, name, method.if_unused, method.if_empty)
        finally:
            channel.consuming.held_notices = None
        if method.no_wait:
            channel.reply_with(notices, 0)
        else:
            # The answer goes first, as in RabbitMQ: py-amqp raises a notice out of the call that is waiting.
            channel.reply_with([m.QueueDeleteOk(messages=done.messages), *notices], done.ticket)

    def _queue_binding(self, method: m.QueueBind | m.QueueUnbind) -> BindingSpec:
        name = self.queue_name(method.queue)
        key = method.routing_key if method.queue else method.routing_key or name
        return BindingSpec(method.exchange, "queue", name, key, method.arguments)

    def _bind(self, spec: BindingSpec, reply: m.Method, no_wait: bool) -> None:
        def in_force() -> None:
            self._channel.reply_after_pause(reply, done.ticket)

        done = topology.bind(self._actor, spec, None if no_wait else in_force)
        if done.awaits_upstream:
            self._channel.pause()
        else:
            self._channel.reply(reply, no_wait, done.ticket)

    def _declare_exchange(self, method: m.ExchangeDeclare) -> int:
        """Returns the commit to wait for."""
        name = method.exchange
        if method.passive:
            topology.refuse_default(name)
            self._actor.vhost.exchange(name)
            return 0
        spec = ExchangeSpec(
            name, method.type, method.durable, method.auto_delete, method.internal, method.arguments
        )
        return topology.declare_exchange(self._actor, spec).ticket
