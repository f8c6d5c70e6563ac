"""What a client might send, made up from a seed. Each is a list of frames."""

from pika import spec
from pika.spec import Basic, BasicProperties, Channel, Confirm, Connection, Exchange, Queue, Tx

from tests.support.raw import frame
from tests.support.rig import OPENING, encode

QUEUES = ["q", "r"]
EXCHANGES = ["x", "y"]
ODD_NAMES = ["", "amq.direct", "amq.rabbitmq.reply-to", "amq.rabbitmq.reply-to.x", "é\n", "n" * 255, b"\xff"]
ODD_VALUES = [None, True, -1, 0, 2**62, "", "q", b"\xff", [], ["q", 1], [{}], [{"count": "1"}], {"a": {}}]
QUEUE_ARGUMENTS = {
    "x-message-ttl": [0, 1000],
    "x-expires": [1000],
    "x-max-length": [0, 1, 3],
    "x-max-length-bytes": [5, 10_000],
    "x-overflow": ["drop-head", "reject-publish", "reject-publish-dlx"],
    "x-dead-letter-exchange": ["", *EXCHANGES],
    "x-max-priority": [3],
    "x-delivery-limit": [0, 1],
    "x-single-active-consumer": [True],
    "x-federated": [True],
    "x-queue-type": ["classic"],
}
HEADERS = {"CC": [["r"]], "BCC": [["q"]], "x-death": ODD_VALUES, "x-delivery-count": ODD_VALUES, "h": [1]}


def noise(random):
    """Arbitrary bytes, bare or in frames, from any point of the handshake on."""
    frames = OPENING[: random.choice([*range(len(OPENING)), *[len(OPENING)] * 6])]
    for _ in range(random.randint(1, 6)):
        data = bytes(random.choice([0, 0, 1, random.randrange(256)]) for _ in range(random.randrange(40)))
        channel = random.choice([0, 1, 1, 2, 9])
        method_id = random.choice(list(spec.methods)).to_bytes(4)
        framed = frame(random.choice([1, 2, 3, 8]), data, channel)
        frames.append(random.choice([data, framed, *[frame(1, method_id + data, channel)] * 4]))
    return frames


def damaged(random):
    """A sensible conversation with a few bytes or frames changed."""
    frames = _Client(random, oddness=0).conversation()
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(frames))
        whole = frames[at]
        reframed = frame(whole[0], mutate(random, whole[7:-1]), int.from_bytes(whole[1:3]))
        moved = whole[:2] + bytes([random.randrange(4)]) + whole[3:]
        options = [[], [whole, whole], [random.choice(frames)], [moved], [mutate(random, whole)]]
        frames[at : at + 1] = random.choice(options + [[reframed]] * 5)
    return frames


def well_formed(random):
    """Methods that all decode, whether or not they make sense."""
    return _Client(random, oddness=random.choice([0, 0.03, 0.15])).conversation()


def split(random, data):
    pieces, at = [], 0
    longest = random.choice([3, 20, 200, 2000])
    while at < len(data):
        size = random.randint(1, max(longest, len(data) // 200))
        pieces.append(data[at : at + size])
        at += size
    return pieces


def mutate(random, data):
    at = random.randrange(len(data) + 1)
    new = random.choice([b"", b"\x00", b"\xff", b"\xff" * 4, random.randbytes(1), random.randbytes(1)])
    return data[:at] + new + data[at + random.choice([0, len(new), len(new), len(new), 1, len(data)]) :]


class _Client:
    def __init__(self, random, oddness):
        self._random = random
        self._oddness = oddness

    def conversation(self):
        frames = list(OPENING)
        for queue, exchange in zip(QUEUES, EXCHANGES, strict=True):
            frames += encode(1, self._declare_queue(queue))
            frames += encode(1, self._declare_exchange(exchange))
            frames += encode(1, Queue.Bind(0, queue, exchange, queue))
        for _ in range(self._random.randint(5, 50)):
            channel = self._pick(1, 1, 2)
            if self._flag(0.08):
                # A channel error leaves the rest unheard unless the client starts afresh.
                frames += encode(channel, Channel.Close(200, "", 0, 0)) + encode(channel, Channel.Open())
            elif self._flag(0.4):
                frames += self._publish(channel)
            else:
                method = self._method()
                if isinstance(method, Basic.Ack):
                    # A run of acks frees its credit all at once, so the split would decide who gets it.
                    frames += encode(channel, Exchange.Declare(exchange="amq.direct", passive=True))
                frames += encode(channel, method)
        if self._flag():
            frames += encode(0, Connection.Close(200, "", 0, 0))
        return frames

    def _method(self):
        queue, exchange, flag = self._name(QUEUES), self._name(EXCHANGES), self._flag
        key, tag, consumer = self._name([*QUEUES, "#"]), self._pick(0, 1, 1, 2, 3), self._name(["", "", "c"])
        binding = self._table({"x-match": ["all", "any"], "h": [1]})
        consume = Basic.Consume(
            0, queue, consumer, flag(), flag(), flag(0.1), flag(), self._table({"x-priority": [-1, 1]})
        )
        usual = [
            *[consume] * 4,
            *[Basic.Get(0, queue, flag())] * 3,
            *[Basic.Nack(0, True, flag(0.5))] * 3,
            Basic.Ack(0, True),
            Basic.Cancel(consumer, flag()),
            Basic.Qos(self._pick(0, 0, 5), self._pick(0, 1, 2), flag()),
            Basic.Recover(True),
            Channel.Flow(flag(0.5)),
            Queue.Bind(0, queue, exchange, key, flag(), binding),
            Queue.Unbind(0, queue, exchange, key, binding),
            Queue.Purge(0, queue, flag()),
            Exchange.Bind(0, self._name(EXCHANGES), exchange, key, flag(), binding),
            Exchange.Unbind(0, self._name(EXCHANGES), exchange, key, flag(), binding),
        ]
        risky = [
            self._declare_queue(queue),
            self._declare_exchange(exchange),
            Queue.Delete(0, queue, flag(), flag(), flag()),
            Exchange.Delete(0, exchange, flag(), flag()),
            Basic.Ack(tag, flag()),
            Basic.Nack(tag, flag(), flag()),
            Basic.Reject(tag, flag()),
            *[Confirm.Select(flag()), Tx.Select(), Tx.Commit()] * 2,
            Tx.Rollback(),
        ]
        out_of_place = [
            Basic.Recover(False),
            Basic.RecoverAsync(flag()),
            Basic.CancelOk("c"),
            Basic.Publish(),
            Basic.QosOk(),
            Channel.Open(),
            Channel.CloseOk(),
            Channel.FlowOk(True),
            Connection.Open(),
            spec.Access.Request(),
        ]
        if self._odd() and flag():
            return self._pick(*out_of_place)
        return self._pick(*(risky if flag() else usual))

    def _declare_queue(self, queue):
        flag = self._flag
        return Queue.Declare(
            0, queue, self._odd(), flag(), flag(), flag(), flag(), self._table(QUEUE_ARGUMENTS)
        )

    def _declare_exchange(self, exchange):
        kind, flag = self._name(["direct", "fanout", "topic", "headers"]), self._flag
        arguments = self._table({"alternate-exchange": EXCHANGES})
        return Exchange.Declare(
            0, exchange, kind, self._odd(), flag(), flag(), self._odd(), flag(), arguments
        )

    def _publish(self, channel):
        method = Basic.Publish(
            0, self._name(["", *EXCHANGES]), self._name(QUEUES), self._flag(), self._flag(0.1)
        )
        properties = BasicProperties(
            headers=self._table(HEADERS),
            delivery_mode=self._pick(None, 1, 2),
            priority=self._pick(None, 1, 255),
            expiration=self._name([None, None, None, "0", "1000"]),
            reply_to=self._name([None]),
            user_id=self._name([None, "guest"]),
        )
        return encode(channel, method, properties, b"b" * self._pick(0, 1, 1, 7, 7, 7, 4100))

    def _table(self, options):
        chosen = [key for key in options if self._flag()]
        return {key: self._pick(*(ODD_VALUES if self._odd() else options[key])) for key in chosen}

    def _name(self, usual):
        return self._pick(*(ODD_NAMES if self._odd() else usual))

    def _odd(self):
        return self._flag(self._oddness)

    def _flag(self, odds=0.25):
        return self._random.random() < odds

    def _pick(self, *options):
        return self._random.choice(options)
