"""A channel's consumers, gets and unacknowledged deliveries."""

from functools import partial
from typing import TYPE_CHECKING

from meshbroker.amqp091.server.consumer import PLUGIN_TAG, BasicConsumer, Getter, PluginConsumer
from meshbroker.broker.base.arguments import Arguments
from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import ACK, INTERRUPT, REQUEUE, Entry
from meshbroker.broker.base.names import DIRECT_REPLY_TO
from meshbroker.broker.base.selector.parsing import selector_of
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.queues.options import MAX_INTEGER, QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.queues.turns import Turns
from meshbroker.operations.consuming import UNACKED_BYTES, Get, UnackedBound, readable_queue, start_consumer
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import AmqpError, Code, Refusal

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel


class Consuming:
    def __init__(self, channel: "Channel") -> None:
        self.channel = channel
        self.last_tag = 0
        self.unacked: dict[int, Entry] = {}
        self.prefetch = 0  # for each consumer that starts from now on
        self.prefetch_bytes = 0
        self.shared_prefetch = 0
        self.shared_prefetch_bytes = 0
        self.prefetched = 0  # unacked deliveries to consumers, which gets are not
        self.prefetched_bytes = 0
        self.reply_queue: Queue | None = None  # behind direct reply-to
        self._memory = channel.vhost.context.memory
        self._bound = UnackedBound(channel.vhost.context, self.offer_all)
        self.consumers: dict[str, BasicConsumer] = {}
        self._turns = Turns(channel.clock, self._has_room, for_bytes=False)  # at the prefetch that they share
        self._identity = channel.vhost.new_identity()
        self._lowest_tag = 1  # none below it is unacked
        self._flowing = True
        self._borrowing: Get | None = None
        self._getters: dict[Queue, Getter] = {}  # that of the last get, and those that hold groups
        self.held_notices: list[m.Method] | None = None  # while this channel deletes a queue

    def can_send(self, consumer: Consumer, no_ack: bool) -> bool:
        """If not, the consumer is offered its turn later."""
        connection = self.channel.connection
        if not self._flowing or not (no_ack or self._turns.admits(consumer, self._has_room())):
            return False
        return connection.turns.admits(consumer, not connection.outbox.full)

    def has_room_for(self, consumer: Consumer, no_ack: bool) -> bool:
        """As `can_send`, whoever's turn it is."""
        roomy = not self.channel.connection.outbox.full and (no_ack or self._has_room())
        return (roomy and self._flowing) or self.can_send(consumer, no_ack)

    def _has_room(self) -> bool:
        if self.shared_prefetch and self.prefetched >= self.shared_prefetch:
            return False
        return self._bound.has_room(self.prefetched, self.prefetch > 0 or self.shared_prefetch > 0)

    def _detach(self, consumer: BasicConsumer) -> None:
        if consumer.in_queue.attached:
            consumer.queue.detach(consumer.in_queue)
        self._turns.leave(consumer.in_queue)
        self.channel.connection.turns.leave(consumer.in_queue)

    def offer_all(self) -> None:
        self._turns.review()
        for consumer in self.consumers.values():
            consumer.queue.credit(consumer.in_queue)

    def serve(self, method: m.Method) -> bool:
        if isinstance(method, m.BasicGet):
            self._get(method)
        elif isinstance(method, m.BasicConsume):
            self._consume(method)
        elif isinstance(method, m.BasicCancel):
            consumer = self.consumers.pop(method.consumer_tag, None)
            ticket = 0
            if consumer is not None:
                self._detach(consumer)
                if consumer.queue.deleted:  # otherwise the acks behind this need not wait for the disk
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
            self._return_all(REQUEUE)
            self.channel.reply(m.BasicRecoverOk(), isinstance(method, m.BasicRecoverAsync), 0)
        else:
            return isinstance(method, m.BasicCancelOk)  # some clients answer a cancel notice
        return True

    def await_ack(self, entry: Entry, holder: Consumer) -> None:
        """For the delivery with the last tag."""
        self.unacked[self.last_tag] = entry
        self._memory.held_bytes += UNACKED_BYTES
        entry.holder = holder
        self.channel.ack_timeout.watch(entry, holder)

    def settle(self, tag: int, multiple: bool, outcome: int) -> None:
        if not multiple or tag:
            entry = self.unacked.pop(tag, None)
            if entry is None:
                raise Refusal(f"unknown delivery tag {tag}")
            if multiple:
                self._settle_below(tag, outcome)
            self._settle(tag, entry, outcome)
        else:
            self._settle_below(self.last_tag + 1, outcome)

    def apply(self, entry: Entry, outcome: int) -> None:
        holder = entry.holder
        entry.holder = None
        self._memory.held_bytes -= UNACKED_BYTES
        entry.settle(outcome)
        if isinstance(holder, BasicConsumer):
            holder.unsettled_bytes -= entry.body_bytes
            if self.shared_prefetch_bytes and self.consumers and self.channel.open:
                first = next(iter(self.consumers))  # who fits depends on the message, so all are asked
                self.consumers[first] = self.consumers.pop(first)
                self.offer_all()
            holder.settled(outcome)
            self._turns.review()
            self.prefetched -= 1
            self.prefetched_bytes -= entry.body_bytes

    def reopen(self, deliveries: dict[int, Entry]) -> None:
        """Their acks were rolled back."""
        if deliveries:
            merged = self.unacked | deliveries
            self.unacked = {tag: merged[tag] for tag in sorted(merged)}
            self._lowest_tag = min(self._lowest_tag, min(deliveries))

    def cancelled(self, consumer: BasicConsumer) -> None:
        self._detach(self.consumers.pop(consumer.tag))
        if self.channel.connection.handshake.client_can("consumer_cancel_notify"):
            notice = m.BasicCancel(consumer_tag=consumer.tag, no_wait=True)
            if self.held_notices is None:
                self.channel.send(notice)
            else:
                self.held_notices.append(notice)

    def review_access(self) -> None:
        """The channel is closed, as a client may not listen for a cancel and would wait for ever."""
        try:
            for consumer in self.consumers.values():
                if consumer.queue is not self.reply_queue:
                    readable_queue(self.channel.actor, consumer.queue.name)
                self._require_consent(consumer)
        except AmqpError as error:
            self.channel.fail(error, m.BasicConsume.ID)

    def release(self) -> None:
        self._bound.timer.cancel()
        if self._borrowing is not None:
            self._borrowing.abandon()
        self._return_all(INTERRUPT if self.channel.vhost.stopping else REQUEUE)
        while self.consumers:
            self._detach(self.consumers.popitem()[1])

    def _settle_below(self, stop: int, outcome: int) -> None:
        unacked = self.unacked
        if stop - self._lowest_tag > len(unacked):
            for tag in [tag for tag in unacked if tag < stop]:
                self._settle(tag, unacked.pop(tag), outcome)
        else:
            for tag in range(self._lowest_tag, stop):
                entry = unacked.pop(tag, None)
                if entry is not None:
                    self._settle(tag, entry, outcome)
        self._lowest_tag = stop

    def _settle(self, tag: int, entry: Entry, outcome: int) -> None:
        transaction = self.channel.transaction
        if transaction is None:
            self.apply(entry, outcome)
        else:
            transaction.settle(tag, entry, outcome)

    def _return_all(self, outcome: int) -> None:
        unacked, self.unacked = self.unacked, {}
        for entry in unacked.values():
            self.apply(entry, outcome)

    def _qos(self, method: m.BasicQos) -> None:
        if method.shared:
            self.shared_prefetch = method.prefetch
            self.shared_prefetch_bytes = method.prefetch_bytes
        else:
            self.prefetch = method.prefetch
            self.prefetch_bytes = method.prefetch_bytes
            self.shared_prefetch = self.shared_prefetch_bytes = 0
        # Celery raises its limit for each task that it holds, and asks in this way of all but RabbitMQ.
        reaches_running = self.channel.connection.properties.get("product") == "py-amqp"
        for consumer in self.consumers.values():
            if reaches_running and not method.shared and not consumer.no_ack:
                consumer.prefetch = self.prefetch
                consumer.prefetch_bytes = self.prefetch_bytes
            consumer.review_limits()
        self.channel.send(m.BasicQosOk())
        self.offer_all()

    def _consume(self, method: m.BasicConsume) -> None:
        channel = self.channel
        tag = method.consumer_tag or f"amq.ctag-{channel.vhost.context.token()}"
        if tag in self.consumers:
            raise AmqpError(Code.NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        if method.queue == DIRECT_REPLY_TO:
            queue = self._open_reply_queue(method.no_ack)
        else:
            queue = readable_queue(channel.actor, channel.topology.queue_name(method.queue))
        arguments = Arguments(method.arguments, channel.vhost.describe("queue", queue.name))
        priority = arguments.integer("x-priority", -MAX_INTEGER - 1, MAX_INTEGER)
        timeout_ms = arguments.integer("x-consumer-timeout", 1, MAX_INTEGER)
        consumer = BasicConsumer(self, queue, tag, priority or 0, method.no_ack)
        consumer.selector = selector_of(arguments.text("x-selector") or "")
        consumer.sole = method.exclusive
        consumer.identity = self._identity  # it must not wait for what its own channel holds
        consumer.ack_timeout_s = NEVER if timeout_ms is None else timeout_ms / 1000
        consumer.no_local_for = channel.connection.id if method.no_local else 0
        consumer.review_limits()
        if tag.startswith(PLUGIN_TAG):
            consumer.plugin = PluginConsumer(consumer)
        self._require_consent(consumer)
        start_consumer(consumer.in_queue, channel.connection.id)
        self.consumers[tag] = consumer
        channel.reply(m.BasicConsumeOk(consumer_tag=tag), method.no_wait, 0)

    def _require_consent(self, consumer: BasicConsumer) -> None:
        queue = consumer.queue
        if consumer.plugin is not None and (cause := self.channel.connection.peers.keeps_from_plugin(queue)):
            raise AmqpError(
                Code.ACCESS_REFUSED, f"{queue.vhost.describe('queue', queue.name)} is not lent: {cause}"
            )

    def _open_reply_queue(self, no_ack: bool) -> Queue:
        if not no_ack:
            raise Refusal("reply consumer cannot acknowledge")
        if self.reply_queue is not None and not self.reply_queue.deleted:
            raise Refusal("reply consumer already set")
        vhost = self.channel.vhost
        name = f"{DIRECT_REPLY_TO}.{vhost.context.token()}"
        self.reply_queue = vhost.declare_queue(QueueSpec(name, False, True, self.channel.connection.id, {}))
        return self.reply_queue

    def _get(self, method: m.BasicGet) -> None:
        channel = self.channel
        queue = readable_queue(channel.actor, channel.topology.queue_name(method.queue))
        if channel.writer.outbox.full:
            channel.connection.stalled = True
            channel.postpone(method)
            return
        if queue not in self._getters:
            self._getters = {key: getter for key, getter in self._getters.items() if getter.groups}
            self._getters[queue] = Getter(queue, f"{self._identity} get", channel.evict)
        get = Get(self._getters[queue], channel.retry, partial(self._borrowed, method.no_ack))
        if get.reading:
            channel.postpone(method)
        elif get.borrowing:
            self._borrowing = get
            channel.pause()
        else:
            self._answer_get(queue, get.entry, method.no_ack)

    def _borrowed(self, no_ack: bool, get: Get) -> None:
        self._borrowing = None
        self._answer_get(get.queue, get.entry, no_ack)
        self.channel.resume()

    def _answer_get(self, queue: Queue, entry: Entry | None, no_ack: bool) -> None:
        channel = self.channel
        if entry is None:
            channel.send(m.BasicGetEmpty())
            return
        message = queue.as_delivered(entry)
        self.last_tag += 1
        reply = m.BasicGetOk(
            tag=self.last_tag,
            redelivered=entry.redelivered,
            exchange=message.exchange,
            routing_key=message.routing_key,
            messages=queue.ready,
        )
        channel.writer.content(channel.number, reply, message.properties, message.body)
        entry.handed_out()
        if not no_ack:
            self.await_ack(entry, self._getters[queue])
        elif entry.borrowed or channel.writer.outbox.streaming:
            channel.writer.outbox.when_written(lambda written: entry.settle(ACK if written else INTERRUPT))
        else:
            entry.settle(ACK)
