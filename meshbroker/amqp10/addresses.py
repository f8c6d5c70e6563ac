"""What an address names."""

from typing import Final
from urllib.parse import unquote

from meshbroker.broker.base.message import address_of
from meshbroker.wire.amqp10.errors import INVALID_FIELD, Fault
from meshbroker.wire.values.scalars import to_bytes

MANAGEMENT: Final = "/management"
TOPIC_EXCHANGE: Final = "amq.topic"
TEMPORARY_TOPIC_PREFIX: Final = "amq.temporary-topic."

# Capabilities of a source or a target.
QUEUE: Final = "queue"
TOPIC: Final = "topic"
TEMPORARY_QUEUE: Final = "temporary-queue"
TEMPORARY_TOPIC: Final = "temporary-topic"

_FORMS: Final = "a name, /queues/QUEUE, /exchanges/EXCHANGE or /exchanges/EXCHANGE/KEY"


class Address:
    """A queue's has the default exchange."""

    def __init__(self, exchange: str, key: str) -> None:
        if max(len(to_bytes(exchange)), len(to_bytes(key))) > 255:
            raise Fault(INVALID_FIELD, "a name or a key in an address has more than 255 bytes")
        self.exchange = exchange
        self.key = key
        self.encoded = address_of(exchange, key)
        self.creates = False  # a queue that is missing
        self.topic = False  # a send that nobody hears is accepted
        self.by_subject = False  # which is each message's key


def parse_address(text: str, capabilities: list[str]) -> Address:
    parts = text.split("/")
    form = parts[1] if len(parts) > 2 and not parts[0] else ""
    if form == "queues" and len(parts) == 3 and parts[2]:
        return Address("", decoded(parts[2]))
    if form in ("exchanges", "exchange") and len(parts) <= 4 and parts[2]:
        address = Address(decoded(parts[2]), decoded(parts[3]) if len(parts) == 4 else "")
        address.by_subject = form == "exchange" and len(parts) == 3
        return address
    if not text or form in ("queues", "exchanges", "exchange"):
        raise Fault(INVALID_FIELD, f"the address {text!r} is not {_FORMS}")
    if text.startswith("/amq/queue/"):
        return Address("", decoded(text.removeprefix("/amq/queue/")))
    if form == "topic":
        return _topic(decoded(text.removeprefix("/topic/")))
    if form == "queue":
        return _queue(decoded(text.removeprefix("/queue/")), True)
    if TOPIC in capabilities or TEMPORARY_TOPIC in capabilities or text.startswith(TEMPORARY_TOPIC_PREFIX):
        return _topic(text)
    return _queue(text.partition("::")[2] or text, TEMPORARY_QUEUE not in capabilities)


def queue_named(address: str) -> str:
    """As the default exchange knows it, if it is a queue's in any form. Otherwise as it is."""
    if not address.startswith("/") and "::" not in address:
        return address
    try:
        parsed = parse_address(address, [])
    except Fault:
        return address
    return address if parsed.exchange else parsed.key


def decoded(segment: str) -> str:
    return unquote(segment, errors="surrogateescape")


def _topic(name: str) -> Address:
    address = Address(TOPIC_EXCHANGE, name)
    address.topic = True
    return address


def _queue(name: str, creates: bool) -> Address:
    address = Address("", name)
    address.creates = creates and name != "" and not name.startswith("amq.")
    return address
