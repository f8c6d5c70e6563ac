"""Makes up steps from a seed, each in the light of what the brokers answered so far.

It never asks a question that has two right answers:
- A channel consumes from one queue at a time, as queues race for its delivery tags and its prefetch.
- A queue's consumers all differ in priority, as the order of turns among equals is not promised.
- A queue dead-letters only to a twin that has no other source, and the twin only back to it.
- A channel takes from a queue or from its twin, not both, as their requeues race with dead letters.
- One step settles no more than one consumer's share of a queue, as RabbitMQ goes consumer by consumer.
- A channel with a global prefetch does not requeue, as RabbitMQ's message races with the freed credit.
- A deleted queue is not declared again while its deliveries are unacked, which can crash RabbitMQ's queue.
- Only connection b, which has one channel, is ever closed, as channels race to requeue.
- A transaction holds publishes or one settlement, as RabbitMQ's queues may take acks out of turn.
- Every time to live is 0 or an hour.

It also keeps clear of the differences in docs/reference/compatibility.md. That is why a seed has priority
queues or messages that expire at once but not both, and why a global prefetch meets no earlier get and no
auto-ack.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from random import Random

from pika.spec import Basic, BasicProperties, Channel, Confirm, Connection, Exchange, Queue, Tx

from tests.e2e.compatibility.comparison import Place, Step

PLACES = A1, A2, B1 = Place("a", 1), Place("a", 2), Place("b", 1)
HOUR_MS = 3_600_000
TYPES = ["direct", "fanout", "topic", "headers"]
KEYS = ["a", "b", "a.b", "a.b.c", "a..b", ""]
PATTERNS = [*KEYS, "#", "*", "a.*", "a.#", "#.b", "*.*.c", "#.#", "a.#.b"]
BAD_QUEUE_ARGUMENTS = [
    {"x-message-ttl": -1},
    {"x-message-ttl": "1"},
    {"x-expires": 0},
    {"x-max-length": -1},
    {"x-max-length": "1"},
    {"x-max-length-bytes": -1},
    {"x-max-priority": 256},
    {"x-max-priority": "1"},
    {"x-overflow": "sideways"},
    {"x-overflow": 1},
    {"x-dead-letter-exchange": 1},
    {"x-dead-letter-routing-key": "without an exchange"},
    {"x-single-active-consumer": "yes"},
    {"x-queue-mode": "idle"},
    {"x-queue-type": "heap"},
]


@dataclass
class ChannelState:
    consumers: dict = field(default_factory=dict)  # tag to (queue, no_ack)
    unacked: list = field(default_factory=list)
    sources: set = field(default_factory=set)  # every queue that it has taken from
    prefetch: int = 0
    shares_prefetch: bool = False
    transactional: bool = False
    uncommitted: str = ""  # "publishes" or "settlement"
    settling: list = field(default_factory=list)
    takers: dict = field(default_factory=dict)  # delivery tag to (queue, consumer tag or None)

    @property
    def is_mixed(self):
        """Whether some queue's unacked deliveries went to more than one taker."""
        takers = {self.takers[tag] for tag in self.unacked}
        return len(takers) > len({queue for queue, _ in takers})

    def took(self, tag, queue, consumer):
        self.unacked.append(tag)
        self.takers[tag] = (queue, consumer)
        self.sources.add(queue)


class Script:
    def __init__(self, seed, prefix, version):
        self._is_modern = version >= (4,)  # RabbitMQ
        self.random = Random(seed)
        self.prefix = prefix
        self.queues = [f"{prefix}q{number}" for number in range(3)]
        self.twins = [f"{queue}.dead" for queue in self.queues]
        self.exchanges = [f"{prefix}x{number}" for number in range(4)]
        self.twin_exchanges = [f"{queue}.dlx" for queue in self.queues]
        self._channels = defaultdict(ChannelState)
        self._serial = count(1)
        self._priorities = self.random.sample(range(-5000, 5000), 10_000)
        self._has_priorities = self._chance(0.5)
        # RabbitMQ's lazy queues leave out `original-expiration`, so a seed has those or expirations.
        self._has_lazy = self._chance(0.15)
        self._declares = {}  # the latest that succeeded, by name
        self._bindings = []
        self._present = {}
        self._weights = {
            self._publish: 30,
            self._get: 10,
            self._settle: 16,
            self._consume: 6,
            self._cancel: 3,
            self._qos: 3,
            self._recover: 1,
            self._confirm: 1.5,
            self._transact: 2,
            self._declare_queue: 5,
            self._declare_exchange: 4,
            self._bind: 7,
            self._unbind: 2,
            self._purge: 1,
            self._delete: 2,
            self._close: 1.5,
        }
        # Each seed leans its own way, which reaches states that an even mix would not.
        for move in self._weights:
            self._weights[move] *= self._pick(0.2, 1, 1, 2)

    def steps(self, length):
        for queue, twin, exchange in zip(self.queues, self.twins, self.twin_exchanges, strict=True):
            yield Step(A1, Queue.Declare(queue=twin, arguments=self._twin_arguments(queue)))
            yield Step(A1, Exchange.Declare(exchange=exchange, type="fanout"))
            yield Step(A1, Queue.Bind(queue=twin, exchange=exchange))
            yield Step(A1, self._new_queue(queue))
        for exchange in self.exchanges:
            yield Step(A1, self._new_exchange(exchange))
        for _ in range(6):
            yield self._bind(A1)
        while length:
            (move,) = self.random.choices(list(self._weights), list(self._weights.values()))
            if step := move(self._pick(*PLACES)):
                length -= 1
                yield step
        yield from self._audit()

    def learn(self, step, answers, queues):
        """Take in a step's answers, and the passive declare's reply for each queue that now exists."""
        self._present = queues
        if any(isinstance(method, Connection.Close | Connection.CloseOk) for _, method in answers):
            self._channels.pop(B1, None)
        elif any(isinstance(method, Channel.Close | Channel.CloseOk) for _, method in answers):
            self._channels.pop(step.place, None)
        else:
            self._succeeded(self._channels[step.place], step.method)
        for place, method in answers:
            if (channel := self._channels.get(place)) is None:
                continue
            match method:
                case Basic.Deliver():
                    queue, no_ack = channel.consumers[method.consumer_tag]
                    if not no_ack:
                        channel.took(method.delivery_tag, queue, method.consumer_tag)
                case Basic.GetOk() if not step.method.no_ack:
                    channel.took(method.delivery_tag, step.method.queue, None)
                case Basic.Cancel():
                    channel.consumers.pop(method.consumer_tag, None)

    def _succeeded(self, channel, method):
        match method:
            case Queue.Declare(passive=False):
                self._declares[method.queue] = method
            case Exchange.Declare(passive=False):
                self._declares[method.exchange] = method
            case Queue.Bind() | Exchange.Bind() if getattr(method, "queue", "") not in self.twins:
                self._bindings.append(method)
            case Basic.Qos():
                channel.prefetch, channel.shares_prefetch = method.prefetch_count, method.global_qos
            case Basic.Consume():
                channel.sources.add(method.queue)
                channel.consumers[method.consumer_tag] = (method.queue, method.no_ack)
            case Basic.Cancel():
                channel.consumers.pop(method.consumer_tag, None)
            case Basic.Recover():
                channel.unacked = []
            case Basic.Publish() if channel.transactional:
                channel.uncommitted = "publishes"
            case Basic.Ack() | Basic.Nack() | Basic.Reject():
                last, multiple = method.delivery_tag, getattr(method, "multiple", False)
                settled = [tag for tag in channel.unacked if tag == last or (multiple and not 0 < last < tag)]
                channel.unacked = [tag for tag in channel.unacked if tag not in settled]
                if channel.transactional:
                    channel.uncommitted, channel.settling = "settlement", settled
            case Tx.Select():
                channel.transactional = True
            case Tx.Commit() | Tx.Rollback():
                if isinstance(method, Tx.Rollback):
                    channel.unacked = sorted(channel.unacked + channel.settling)
                channel.uncommitted, channel.settling = "", []

    def _audit(self):
        """Bring into the open whatever the brokers still hold."""
        for place in PLACES:
            yield Step(place, Channel.Close(200, "", 0, 0))
        for exchange in self.exchanges:
            yield Step(A1, Exchange.Declare(exchange=exchange, passive=True))
        for number, queue in enumerate(sorted(self._present), 10):
            for place in (Place("a", number), Place("b", number)):
                yield Step(place, Basic.Consume(queue=queue, consumer_tag=f"last-{queue}", no_ack=True))

    # Topology

    def _declare_queue(self, place):
        missing = [queue for queue in self.queues if queue not in self._present]
        for holder, channel in self._channels.items():
            if (channel.unacked or channel.settling) and channel.sources.intersection(missing):
                return self._settle(holder)
        if missing and self._chance(0.8):
            return Step(place, self._new_queue(self._pick(*missing)))
        queue = self._pick(*self.queues)
        method = self._pick(
            self._new_queue(queue),
            self._variant(self._declares.get(queue), self._new_queue(queue)),
            self._declares.get(queue) or self._new_queue(queue),
            Queue.Declare(queue=queue, passive=True, durable=self._chance(0.5)),
            Queue.Declare(queue=queue, arguments=self._pick(*BAD_QUEUE_ARGUMENTS)),
            self._pick(
                Queue.Declare(queue=f"amq.{queue}"),
                Queue.Declare(queue=queue, arguments={"x-queue-type": "quorum"}),
                Queue.Declare(0, queue, durable=True, exclusive=True, arguments={"x-queue-type": "quorum"}),
                Queue.Declare(0, queue, durable=True, auto_delete=True, arguments={"x-queue-type": "quorum"}),
            ),
        )
        return Step(place, method)

    def _twin_arguments(self, queue):
        return self._pick({}, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})

    def _new_queue(self, queue):
        exclusive = self._chance(0.12)
        arguments = self._some(
            {
                "x-max-length": (0.3, 0, 1, 2, 3, 5),
                "x-max-length-bytes": (0.15, 0, 10, 30),
                "x-overflow": (0.3, "drop-head", "reject-publish", "reject-publish-dlx"),
                "x-max-priority": (0.5 if self._has_priorities else 0, 1, 3, 10),
                "x-message-ttl": (0.15, 0, HOUR_MS),
                "x-expires": (0.05, HOUR_MS),
                "x-single-active-consumer": (0.12, True, True, False),
                "x-queue-mode": (0.4 if self._has_lazy else 0, "default", "lazy"),
                "x-queue-type": (0.1, "classic"),
                "x-unknown": (0.1, 1, "one"),
            }
        )
        if not exclusive and self._chance(0.6):
            arguments |= self._pick(
                {"x-dead-letter-exchange": f"{queue}.dlx"},
                {"x-dead-letter-exchange": f"{queue}.dlx", "x-dead-letter-routing-key": "dead"},
                {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"{queue}.dead"},
                {"x-dead-letter-exchange": self._pick(f"{queue}.dlx", f"{self.prefix}missing")},
            )
        return Queue.Declare(
            queue=queue,
            durable=self._chance(0.3),
            exclusive=exclusive,
            auto_delete=self._chance(0.12),
            nowait=self._chance(0.1),
            arguments=arguments,
        )

    def _declare_exchange(self, place):
        exchange = self._pick(*self.exchanges)
        methods = [
            self._new_exchange(exchange),
            self._new_exchange(exchange),
            self._variant(self._declares.get(exchange), self._new_exchange(exchange)),
            self._declares.get(exchange) or self._new_exchange(exchange),
            Exchange.Declare(exchange=self._exchange(), type="anything", passive=True),
            self._pick(
                Exchange.Declare(exchange=self._pick("", f"amq.{exchange}")),
                Exchange.Declare(exchange="amq.topic", type=self._pick(*TYPES), durable=True),
                Exchange.Declare(exchange=exchange, arguments={"alternate-exchange": 1}),
                # For that, RabbitMQ 3.10 closes the connection.
                Exchange.Declare(exchange=exchange, type="unknown" if self._is_modern else "direct"),
            ),
        ]
        return Step(place, self._pick(*methods))

    def _new_exchange(self, exchange):
        return Exchange.Declare(
            exchange=exchange,
            type=self._pick(*TYPES),
            durable=self._chance(0.2),
            auto_delete=self._chance(0.15),
            internal=self._chance(0.1),
            nowait=self._chance(0.1),
            arguments=self._some({"alternate-exchange": (0.35, *self.exchanges), "x-unknown": (0.1, 1, 2)}),
        )

    def _variant(self, declare, other):
        """A declare that takes one field or one argument from another."""
        if declare is None:
            return other
        fields = dict(vars(declare))
        key = self._pick(*fields, *other.arguments)
        if key in fields:
            fields[key] = getattr(other, key)
        elif "dead-letter" not in key:
            fields["arguments"] = (declare.arguments or {}) | {key: other.arguments[key]}
        if fields.get("exclusive") and "x-dead-letter-exchange" in (fields["arguments"] or {}):
            return other
        return type(declare)(**fields)

    def _bind(self, place):
        queue = self._pick(*self.queues)
        # Of a bad mode and another connection's queue, either may be reported.
        bad = [] if queue in self._declares and self._declares[queue].exclusive else ["most", 1]
        arguments = self._headers() | self._some({"x-match": (0.5, *["all", "any"] * 5, *bad)})
        fields = {"routing_key": self._pick(*PATTERNS), "arguments": arguments, "nowait": self._chance(0.1)}
        if self._chance(0.3):
            return Step(place, Exchange.Bind(0, self._exchange(), self._exchange(), **fields))
        return Step(place, Queue.Bind(0, queue, self._exchange(), **fields))

    def _unbind(self, place):
        bind = (
            self._pick(*self._bindings) if self._bindings and self._chance(0.8) else self._bind(place).method
        )
        if isinstance(bind, Queue.Bind):
            return Step(place, Queue.Unbind(0, bind.queue, bind.exchange, bind.routing_key, bind.arguments))
        return Step(place, Exchange.Unbind(**vars(bind)))

    def _purge(self, place):
        return Step(place, Queue.Purge(queue=self._queue(), nowait=self._chance(0.1)))

    def _delete(self, place):
        flags = {"if_unused": self._chance(0.4), "nowait": self._chance(0.1)}
        if self._chance(0.4):
            exchange = self._pick(self._exchange(), self._exchange(), self._exchange(), f"amq.{self.prefix}")
            return Step(place, Exchange.Delete(exchange=exchange, **flags))
        return Step(place, Queue.Delete(queue=self._pick(*self.queues), if_empty=self._chance(0.4), **flags))

    # Messages

    def _publish(self, place):
        if self._channels[place].uncommitted == "settlement":
            return self._transact(place)
        direct = self._chance(0.5)
        keys = [*self.queues, "nowhere"] if direct else KEYS
        headers = self._headers()
        for header in ("CC", "BCC"):
            if self._chance(0.12):
                headers[header] = "no list" if self._chance(0.05) else self.random.sample(keys, 2)
        expirations = [str(HOUR_MS if self._has_priorities else 0), str(HOUR_MS)] * 8 + ["-1", "soon", ""]
        properties = self._some(
            {
                "delivery_mode": (0.3, 1, 2),
                "priority": (0.5, 0, 1, 2, 5, 255),
                "expiration": (0 if self._has_lazy else 0.15, *expirations),
                "user_id": (0.08, *["guest"] * 5, "another"),
                "correlation_id": (0.1, "c"),
                "timestamp": (0.1, 1_700_000_000),
            }
        )
        method = Basic.Publish(0, "" if direct else self._exchange(), self._pick(*keys), self._chance(0.4))
        body = f"m{next(self._serial)}".encode().ljust(self._pick(0, 0, 8, 12), b".")
        return Step(place, method, BasicProperties(headers=headers or None, **properties), body)

    def _get(self, place):
        return Step(place, Basic.Get(queue=self._source(place), no_ack=self._chance(0.2)))

    def _settle(self, place):
        channel = self._channels[place]
        if channel.uncommitted:
            return self._transact(place)
        if self._chance(0.04):
            tag = self._pick(0, 1, 999)
        elif channel.unacked:
            tag = self._pick(*channel.unacked)
        else:
            return None
        multiple = self._chance(0.4) and not channel.is_mixed
        requeue = self._chance(0.4) and not channel.shares_prefetch
        # RabbitMQ dead-letters a batch by priority, and a node in the order of delivery.
        nack = Basic.Nack(tag, multiple and (requeue or not self._has_priorities), requeue)
        methods = Basic.Ack(tag, multiple), nack, Basic.Reject(tag, requeue)
        return Step(place, self._pick(*methods))

    def _consume(self, place):
        consumers = self._channels[place].consumers
        queue = next(iter(consumers.values()))[0] if consumers else self._source(place)
        reuse = place == B1 and consumers and self._chance(0.1)
        method = Basic.Consume(
            queue=queue,
            consumer_tag=self._pick(*consumers) if reuse else f"c{next(self._serial)}",
            no_ack=self._chance(0.15) and not self._channels[place].shares_prefetch,
            exclusive=self._chance(0.1),
            nowait=self._chance(0.1),
            arguments={"x-priority": "high" if self._chance(0.03) else self._priorities.pop()},
        )
        return Step(place, method)

    def _cancel(self, place):
        tag = self._pick(*list(self._channels[place].consumers) * 5, "unknown")
        return Step(place, Basic.Cancel(tag, nowait=self._chance(0.1)))

    def _qos(self, place):
        channel = self._channels[place]
        auto_acks = any(no_ack for _, no_ack in channel.consumers.values())
        shared = not (channel.unacked or channel.settling or auto_acks) and self._chance(0.4)
        return Step(place, Basic.Qos(0, self._pick(0, 1, 1, 2, 3), shared))

    def _recover(self, place):
        if self._channels[place].is_mixed or self._channels[place].shares_prefetch:
            return None
        requeue = place != B1 or self._chance(0.9)
        return Step(place, Basic.Recover(requeue))

    # Channels

    def _confirm(self, place):
        return Step(place, Confirm.Select(nowait=self._chance(0.1)))

    def _transact(self, place):
        if self._channels[place].transactional or self._chance(0.15):
            return Step(place, self._pick(Tx.Commit(), Tx.Commit(), Tx.Rollback()))
        return Step(place, Tx.Select())

    def _close(self, place):
        if place == B1 and self._chance(0.5):
            return Step(Place("b", 0), Connection.Close(200, "", 0, 0))
        return Step(place, Channel.Close(200, "", 0, 0))

    # Choices

    def _queue(self):
        """Mostly one that has messages."""
        filled = [queue for queue, reply in sorted(self._present.items()) if reply.message_count]
        return self._pick(*filled * 4, *self.queues, self._pick(*self.twins))

    def _source(self, place):
        queue = self._queue()
        other = queue.removesuffix(".dead") if queue in self.twins else f"{queue}.dead"
        return other if other in self._channels[place].sources else queue

    def _exchange(self):
        return self._pick("", f"{self.prefix}missing") if self._chance(0.04) else self._pick(*self.exchanges)

    def _headers(self):
        return self._some({"h": (0.4, 1, 2, "1", None), "g": (0.3, "x", True), "x-h": (0.1, 1, 2)})

    def _some(self, options):
        """Each key has its chance, followed by its values."""
        return {key: self._pick(*values) for key, (odds, *values) in options.items() if self._chance(odds)}

    def _pick(self, *options):
        return self.random.choice(options)

    def _chance(self, odds):
        return self.random.random() < odds
