"""Keeps a node from using up the delivery limit of messages that it cannot use.

A quorum queue counts each time that it takes a message back, at its consumer timeout or with a lost
connection, and drops the message at its limit. So what could not be used is not fetched again until
something has changed, which a restart is not.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Message
from meshbroker.broker.context import Context
from meshbroker.broker.routing.exchange import Pending
from meshbroker.broker.storage.definitions import key_of
from meshbroker.config.remotes import RouteSettings, UpstreamSettings
from meshbroker.wire.endpoint import HEARTBEAT_S
from meshbroker.wire.values.tables import encode_table

# By then the server has noticed that an earlier connection is dead, and taken back what that held.
LINGER_S: Final = 4.0 * HEARTBEAT_S
NONE_CAN_PASS: Final = 1 << 62
UNCOUNTED: Final = -1  # the length of a queue whose broker does not tell it
STANDOFF_KIND: Final = "standoff"
SAMPLE_KIND: Final = "standoff sample"  # apart, as it is large and changes less often

StandoffKey = tuple[str, str, str]  # the vhost here, the link or route, and the queue there


class Sample:
    """A message that could not be placed, kept to tell when it could be."""

    def __init__(self, message: Message, routing_key: str, returns: int) -> None:
        self.message = message
        self.routing_key = routing_key  # as it came
        self.returns = returns

    def encode(self, body: bytes) -> bytes:
        message = self.message
        parts = [message.address, message.properties, body, message.trail]
        return encode_table({"message": parts, "routing_key": self.routing_key, "returns": self.returns})


def _decode_sample(fields: dict[str, Any]) -> Sample:
    address, properties, body, trail = fields["message"]
    message = Message(address, properties, body, False)
    message.trail = trail
    return Sample(message, fields["routing_key"], fields["returns"])


class Standoff:
    """With one queue. It outlives connections and reloads, and is stored with its first sample."""

    def __init__(self, context: Context, key: StandoffKey) -> None:
        self.reason = ""  # why nothing is taken, while that is so
        self.samples: list[Sample] = []  # of what waits there; it ends once one would fit
        self.passable = NONE_CAN_PASS  # so many may be fetched again, for the sake of any behind them
        self.wary = False  # then credit starts at 1 on each channel, and grows with what is used
        self.wary_after_restart = False  # until the messages that have lost deliveries are past
        self.length = 0  # of the queue, with what this node holds; stored, to tell if it has become shorter
        self._context = context
        self._key = key
        self._until: Callable[[], bool] | None = None
        self._since = -NEVER
        self._asking = False
        self._most_ready = 0
        self._foreseen: tuple[str, Sample | None] = ("", None)
        self._stored: tuple[str, int, bool] | None = None
        self._stored_message: Message | None = None

    @property
    def watchful(self) -> bool:
        """Whether the queue is to be counted each second."""
        return bool(self.reason or self._foreseen[0])

    def restore(self, fields: dict[str, Any], sample: Sample | None) -> None:
        self._stored = (fields["reason"], fields["length"], fields["wary"])
        self.reason, self._most_ready, self.wary = self._stored
        self.length = self._most_ready
        self.wary_after_restart = self.wary
        if sample is not None:
            self.samples = [sample]
            self._stored_message = sample.message
        elif fields["max_message_bytes"] != self._context.limits.max_message_bytes:
            self.end()

    def begin(self, reason: str, samples: list[Sample], until: Callable[[], bool] | None = None) -> None:
        """`until` is another way for it to end. Such a one lasts no longer than the process."""
        self.reason = reason
        self.samples = samples
        self.passable = NONE_CAN_PASS
        self.wary = self.wary or len(samples) > 0
        self._until = until
        self._since = self._context.clock.now
        self._most_ready = 0
        self._store()

    def foresee(self, reason: str, sample: Sample | None) -> None:
        """What would begin if the channel closed now. A crash would leave no time to store it."""
        if reason or self._foreseen[0]:
            self._foreseen = (reason, sample)
            self._store()

    def ask(self, pending: Pending) -> None:
        """Have an exchange work out its answer for a sample, one at a time."""
        if not self._asking:
            self._asking = True
            pending.then(self._answered)

    def _answered(self) -> None:
        self._asking = False

    def end(self) -> None:
        self.reason = ""
        self._store()

    def forget(self) -> None:
        self.wary_after_restart = False
        self.end()

    def delivered(self, redelivered: bool, returns: int) -> None:
        if redelivered and not returns:
            self.wary = False
        if self.wary_after_restart and not returns and self._stored_message is None:
            self.wary_after_restart = False
            self._store()

    def counted(self, ready: int, held: int, now: float) -> None:
        """A queue that has become shorter has lost its head, to a purge or another consumer."""
        self.length = ready + held
        if not self.watchful:
            return
        emptied = not ready and now > self._since + LINGER_S
        relieved = self._until is not None and self._until()
        if emptied or relieved or not self._most_ready <= ready <= self.passable:
            self.reason = ""
        self._most_ready = ready
        self._store()

    def uncounted(self) -> None:
        """Nothing tells whether others wait behind the samples, or whether a flawed message has gone."""
        unknowable = self.passable != NONE_CAN_PASS or not self.samples
        if self.reason and (unknowable if self._until is None else self._until()):
            self.end()

    def _store(self) -> None:
        reason, sample = self._foreseen
        if self.reason and self._until is None:
            reason, sample = self.reason, self.samples[0] if self.samples else None
        message = None if sample is None else sample.message
        if message is not self._stored_message:
            self._stored_message = message
            if sample is None:
                self._define(SAMPLE_KIND, None)
            else:
                self._context.bodies.gather(sample.message.body, partial(self._store_sample, sample))
        wary = self.wary_after_restart = self.wary_after_restart or sample is not None
        length = max(self.length, 0) if reason else 0
        state = (reason, length, wary) if reason or wary else None
        if state != self._stored:
            self._stored = state
            most_bytes: int = self._context.limits.max_message_bytes
            value = encode_table(
                {"reason": reason, "length": length, "wary": wary, "max_message_bytes": most_bytes}
            )
            self._define(STANDOFF_KIND, None if state is None else value)

    def _store_sample(self, sample: Sample, body: bytes | None) -> None:
        if sample.message is self._stored_message:
            self._define(SAMPLE_KIND, sample.encode(body or b""))

    def _define(self, kind: str, value: bytes | None) -> None:
        vhost, taker, queue = self._key
        self._context.journal.define(key_of(kind, vhost, taker, queue=queue), value)


def restore_standoffs(context: Context) -> dict[StandoffKey, Standoff]:
    standoffs: dict[StandoffKey, Standoff] = {}
    settings = context.settings
    takers = {(each.vhost, taker_of(each)) for each in settings.upstreams}
    takers |= {(each.vhost, taker_of(each)) for each in settings.routes if each.url}
    samples = {_standoff_key(each): _decode_sample(each) for each in context.restored.pop(SAMPLE_KIND, [])}
    for fields in context.restored.get(STANDOFF_KIND, []):
        key = _standoff_key(fields)
        standoff = Standoff(context, key)
        standoff.restore(fields, samples.get(key))
        if (key[0], key[1]) in takers:
            standoffs[key] = standoff
        else:
            standoff.forget()
    return standoffs


def taker_of(settings: UpstreamSettings | RouteSettings) -> str:
    """In a standoff's key. Another host may be the same broker, but another vhost has other queues."""
    kind = "route" if isinstance(settings, RouteSettings) else "link"
    return f"{kind} {settings.name} from {settings.url[0].vhost}"


def _standoff_key(fields: dict[str, Any]) -> StandoffKey:
    return (fields["vhost"], fields["name"], fields["queue"])
