"""The properties of a publish that ask something of the broker."""

from typing import TYPE_CHECKING, Final

from meshbroker.auth.access import Access
from meshbroker.broker.base.message import Message, strings_in
from meshbroker.broker.queues.options import MAX_TTL_MS
from meshbroker.wire.values import properties as props
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import short_string

if TYPE_CHECKING:
    from meshbroker.broker.queues.queue import Queue

DIRECT_REPLY_TO: Final = "amq.rabbitmq.reply-to"
ACTIVE_PROPERTIES: Final = props.EXPIRATION | props.USER_ID | props.REPLY_TO


def apply_properties(message: Message, access: Access, reply_queue: "Queue | None") -> None:
    raw = message.properties
    expiration = props.text(raw, props.EXPIRATION)
    if expiration is not None:
        digits = expiration.removeprefix("+")
        if not (digits.isascii() and digits.isdigit() and int(digits) <= MAX_TTL_MS):
            raise _refusal(f"invalid expiration '{expiration}': expected milliseconds, up to {MAX_TTL_MS}")
        message.ttl_s = int(digits) / 1000
    claimed = props.text(raw, props.USER_ID)
    if claimed is not None and claimed != access.user and not access.may_impersonate:
        raise _refusal(f"user_id property set to '{claimed}' but authenticated user was '{access.user}'")
    if props.text(raw, props.REPLY_TO) == DIRECT_REPLY_TO:
        if reply_queue is None or reply_queue.deleted:
            raise _refusal("fast reply consumer does not exist")
        message.properties = props.replace(raw, props.REPLY_TO, short_string(reply_queue.name))


def check_copy_keys(message: Message) -> None:
    """The CC and BCC headers hold more routing keys. BCC is moved out of sight."""
    headers = message.headers()
    for name in ("CC", "BCC"):
        if not isinstance(headers.get(name, []), list):
            raise _refusal(f"invalid message: the {name} header must be an array of routing keys")
    if "BCC" in headers:
        kept = props.split_headers(message.properties)
        del kept["BCC"]
        message.set_blind_keys(strings_in(headers["BCC"]))
        message.properties = props.with_headers(message.properties, kept)


def _refusal(reason: str) -> AmqpError:
    return AmqpError(Code.PRECONDITION_FAILED, reason)
