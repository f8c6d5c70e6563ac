"""A user's publish: its rights, and the properties that ask something of the broker."""

from collections.abc import Callable
from typing import Final

from meshbroker.auth.access import WRITE, Access
from meshbroker.broker.base.message import MAX_TTL_MS, Message, expiration_ms, oversize, strings_in
from meshbroker.broker.base.names import DIRECT_REPLY_TO
from meshbroker.broker.delays.header import scheduled_ms
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import FOR_UPSTREAM, Destination
from meshbroker.broker.routing.publisher import Publisher
from meshbroker.operations.actor import Actor
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.scalars import short_string

_ACTIVE_PROPERTIES: Final = props.EXPIRATION | props.USER_ID | props.REPLY_TO


class TooLarge(Refusal):
    """HTTP has a status of its own for this."""


class ClientPublisher(Publisher):
    """A user, over any protocol. It is for the front end to wait, or to say so, while `blocked`."""

    def __init__(self, actor: Actor) -> None:
        super().__init__(actor.vhost, False, True)
        self._access = actor.access
        self._host = actor.vhost
        self._mesh = actor.vhost.queue_mesh
        self._most_bytes = actor.vhost.context.limits.max_message_bytes

    def require_size(self, body_bytes: int) -> None:
        if flaw := oversize(body_bytes, self._most_bytes):
            raise TooLarge(f"message size {body_bytes} is {flaw}")

    def require_right(self, name: str) -> None:
        self._access.require(WRITE, "exchange", name)

    def admit(self, name: str, message: Message, reply_queue: Queue | None) -> None:
        """Comes first, and once: the rules for what a user may send to the exchange `name`."""
        self.require_right(name)
        raw = message.properties
        copy_keys = props.has(raw, props.HEADERS) and b"CC" in raw and not message.envelope
        if copy_keys or props.has(raw, _ACTIVE_PROPERTIES):
            self.entrance(name)  # its errors come first
            _apply_properties(message, self._access, reply_queue)
        if copy_keys:
            _check_copy_keys(message)
        if self._access.limits_topics:
            exchange = self.entrance(name)
            for key in [message.routing_key, *message.extra_keys()]:
                self._access.require_topic(WRITE, exchange, key)

    def schedule(self, name: str, message: Message, destinations: list[Destination]) -> list[Destination]:
        """Where one that has been routed goes, given that it may ask to be delivered later."""
        if not scheduled_ms(message, self.vhost.clock) or (not destinations and self.is_reply(message)):
            return destinations
        if message.persistent and not self.entrance(name).stored:
            what = self.vhost.describe("exchange", name)
            raise Refusal(f"a durable message cannot be scheduled at {what}, which a restart would drop")
        message.lend_to_by_way = None
        return [self._host.delay_of(self.entrance(name))]

    def is_reply(self, message: Message) -> bool:
        """Whether one that no queue here takes would go to another node."""
        return not message.exchange and self._mesh.has_reply_route(message.routing_key)

    def send_reply(self, message: Message, done: Callable[[int], None]) -> None:
        self._mesh.send_reply(message, done)

    def place(self, message: Message, destinations: list[Destination]) -> int:
        if not destinations and self.is_reply(message):
            return FOR_UPSTREAM
        return super().place(message, destinations)


def _apply_properties(message: Message, access: Access, reply_queue: Queue | None) -> None:
    raw = message.properties
    expiration = props.text(raw, props.EXPIRATION)
    if expiration is not None:
        ttl_ms = expiration_ms(expiration)
        if ttl_ms is None or ttl_ms > MAX_TTL_MS:
            raise Refusal(f"invalid expiration '{expiration}': expected milliseconds, up to {MAX_TTL_MS}")
        message.ttl_s = ttl_ms / 1000
    claimed = props.text(raw, props.USER_ID)
    if not access.may_claim(claimed):
        raise Refusal(f"user_id property set to '{claimed}' but authenticated user was '{access.user}'")
    if props.text(raw, props.REPLY_TO) == DIRECT_REPLY_TO:
        if reply_queue is None or reply_queue.deleted:
            raise Refusal("fast reply consumer does not exist")
        message.properties = props.replace(raw, props.REPLY_TO, short_string(reply_queue.name))
        if len(message.properties) > props.MOST_BYTES:
            raise Refusal("the properties would not fit in a frame with the name of the reply queue")


def _check_copy_keys(message: Message) -> None:
    """The CC and BCC headers hold more routing keys. BCC is moved out of sight."""
    headers = message.headers()
    for name in ("CC", "BCC"):
        if not isinstance(headers.get(name, []), list):
            raise Refusal(f"invalid message: the {name} header must be an array of routing keys")
    if "BCC" in headers:
        kept = props.split_headers(message.properties)
        del kept["BCC"]
        message.set_blind_keys(strings_in(headers["BCC"]))
        message.properties = props.with_headers(message.properties, kept)
