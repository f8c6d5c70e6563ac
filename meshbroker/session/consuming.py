"""A channel's consumers, gets and unacknowledged deliveries."""

from typing import TYPE_CHECKING

from meshbroker.broker.arguments import not_built
from meshbroker.broker.message import ACK, REQUEUE, Entry
from meshbroker.session.consumer import ClientConsumer
from meshbroker.wire import methods as m
from meshbroker.wire.errors import AmqpError, Code

if TYPE_CHECKING:
    from meshbroker.session.channel import Channel


class Consuming:
    def __init__(self, channel: "Channel") -> None:
        self.channel = channel
        self.last_tag = 0
        self.unacked: dict[int, Entry] = {}
        self.prefetch = 0  # for each consumer that starts from now on
        self.shared_prefetch = 0
        self.prefetched = 0  # unacked deliveries to consumers, which gets are not
        self._consumers: dict[str, ClientConsumer] = {}
        self._lowest_tag = 1  # none below it is unacked
        self._flowing = True

    def can_send(self, no_ack: bool) -> bool:
        if self.channel.outbox.full:
            self.channel.connection.stalled = True
            return False
        if self.shared_prefetch and self.prefetched >= self.shared_prefetch and not no_ack:
            return False
        return self._flowing

    def offer_all(self) -> None:
        for consumer in self._consumers.values():
            consumer.queue.credit(consumer)

    def serve(self, method: m.Method) -> bool:
        if isinstance(method, m.BasicGet):
            self._get(method)
        elif isinstance(method, m.BasicConsume):
            self._consume(method)
        elif isinstance(method, m.BasicCancel):
            consumer = self._consumers.pop(method.consumer_tag, None)
            ticket = 0
            if consumer is not None:
                consumer.queue.detach(consumer)
                ticket = self.channel.vhost.ticket_for("queue", consumer.queue.name)
            self.channel.reply(m.BasicCancelOk(consumer_tag=method.consumer_tag), method.no_wait, ticket)
        elif isinstance(method, m.BasicQos):
            self._qos(method)
        elif isinstance(method, m.ChannelFlow):
            self._flowing = method.active
            self.channel.send(m.ChannelFlowOk(active=method.active))
            self.offer_all()
        elif isinstance(method, m.BasicRecover | m.BasicRecoverAsync):
            if not method.requeue:
                raise AmqpError(Code.NOT_IMPLEMENTED, "requeue=false")
            self.settle(0, True, REQUEUE)
            self.channel.reply(m.BasicRecoverOk(), isinstance(method, m.BasicRecoverAsync), 0)
        else:
            return isinstance(method, m.BasicCancelOk)  # some clients answer a cancel notice
        return True

    def settle(self, tag: int, multiple: bool, outcome: int) -> None:
        if not multiple or tag:
            entry = self.unacked.pop(tag, None)
            if entry is None:
                raise AmqpError(Code.PRECONDITION_FAILED, f"unknown delivery tag {tag}")
            if multiple:
                self._settle_below(tag, outcome)
            self._settle(entry, outcome)
        else:
            self._settle_below(self.last_tag + 1, outcome)

    def cancelled(self, consumer: ClientConsumer) -> None:
        del self._consumers[consumer.tag]
        if self.channel.connection.handshake.client_can("consumer_cancel_notify"):
            self.channel.send(m.BasicCancel(consumer_tag=consumer.tag, no_wait=True))

    def release(self) -> None:
        self.settle(0, True, REQUEUE)
        while self._consumers:
            _, consumer = self._consumers.popitem()
            consumer.queue.detach(consumer)

    def _settle_below(self, stop: int, outcome: int) -> None:
        unacked = self.unacked
        if stop - self._lowest_tag > len(unacked):
            for tag in [tag for tag in unacked if tag < stop]:
                self._settle(unacked.pop(tag), outcome)
        else:
            for tag in range(self._lowest_tag, stop):
                entry = unacked.pop(tag, None)
                if entry is not None:
                    self._settle(entry, outcome)
        self._lowest_tag = stop

    def _settle(self, entry: Entry, outcome: int) -> None:
        holder = entry.holder
        entry.holder = None
        entry.settle(outcome)
        if isinstance(holder, ClientConsumer):
            holder.settled(outcome)
            if self.prefetched == self.shared_prefetch:
                self.offer_all()
            self.prefetched -= 1

    def _qos(self, method: m.BasicQos) -> None:
        if method.prefetch_bytes:
            raise not_built("prefetch by size")
        if method.shared:
            self.shared_prefetch = method.prefetch
        else:
            self.prefetch = method.prefetch
            self.shared_prefetch = 0
        self.channel.send(m.BasicQosOk())
        self.offer_all()

    def _consume(self, method: m.BasicConsume) -> None:
        channel = self.channel
        queue = channel.topology.queue(method.queue)
        tag = method.consumer_tag or f"amq.ctag-{channel.vhost.broker.token()}"
        if tag in self._consumers:
            raise AmqpError(Code.NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        if method.exclusive or method.no_local:
            raise not_built("an exclusive consumer" if method.exclusive else "no-local")
        priority = method.arguments.get("x-priority", 0)
        if not isinstance(priority, int) or isinstance(priority, bool):
            raise AmqpError(Code.PRECONDITION_FAILED, "invalid arg 'x-priority': expected an integer")
        consumer = ClientConsumer(self, queue, tag, priority, method.no_ack)
        if consumer.is_link and queue.federated is False:
            what = channel.vhost.describe("queue", queue.name)
            raise AmqpError(Code.ACCESS_REFUSED, f"{what} is never federated")
        self._consumers[tag] = consumer
        queue.attach(consumer)
        channel.reply(m.BasicConsumeOk(consumer_tag=tag), method.no_wait, 0)

    def _get(self, method: m.BasicGet) -> None:
        channel = self.channel
        queue = channel.topology.queue(method.queue)
        if channel.outbox.full:
            channel.connection.stalled = True
            channel.postpone(method)
            return
        entry = queue.get()
        if entry is None:
            if queue.backlog.count:
                channel.postpone(method)
                queue.when_readable(channel.retry)
            else:
                channel.send(m.BasicGetEmpty())
            return
        message = entry.message
        assert message is not None
        self.last_tag += 1
        reply = m.BasicGetOk(
            tag=self.last_tag,
            redelivered=entry.redelivered,
            exchange=message.exchange,
            routing_key=message.routing_key,
            messages=queue.backlog.count,
        )
        channel.outbox.content(channel.number, reply, message.properties, message.body)
        if method.no_ack:
            entry.settle(ACK)
        else:
            self.unacked[self.last_tag] = entry
