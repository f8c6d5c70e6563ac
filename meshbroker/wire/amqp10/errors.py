"""Errors as AMQP 1.0 names them."""

from typing import Final

from meshbroker.wire.values import descriptors, typed
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code, shortened

INVALID_FIELD: Final = "amqp:invalid-field"
ILLEGAL_STATE: Final = "amqp:illegal-state"
RESOURCE_DELETED: Final = "amqp:resource-deleted"
FRAME_SIZE_TOO_SMALL: Final = "amqp:frame-size-too-small"
HANDLE_IN_USE: Final = "amqp:session:handle-in-use"
UNATTACHED_HANDLE: Final = "amqp:session:unattached-handle"
TRANSFER_LIMIT_EXCEEDED: Final = "amqp:link:transfer-limit-exceeded"
MESSAGE_SIZE_EXCEEDED: Final = "amqp:link:message-size-exceeded"
UNKNOWN_TRANSACTION: Final = "amqp:transaction:unknown-id"
ROLLED_BACK: Final = "amqp:transaction:rollback"

_CONDITIONS: Final = {
    Code.NOT_FOUND: "amqp:not-found",
    Code.ACCESS_REFUSED: "amqp:unauthorized-access",
    Code.RESOURCE_LOCKED: "amqp:resource-locked",
    Code.PRECONDITION_FAILED: "amqp:precondition-failed",
    Code.SYNTAX_ERROR: "amqp:decode-error",
    Code.RESOURCE_ERROR: "amqp:resource-limit-exceeded",
    Code.NOT_ALLOWED: "amqp:not-allowed",
    Code.NOT_IMPLEMENTED: "amqp:not-implemented",
    Code.INTERNAL_ERROR: "amqp:internal-error",
    Code.FRAME_ERROR: "amqp:connection:framing-error",
    Code.CONNECTION_FORCED: "amqp:connection:forced",
}


class Fault(AmqpError):
    """One with a condition that no reply code stands for."""

    def __init__(self, condition: str, reason: str, info: bytes = typed.NULL) -> None:
        super().__init__(Code.PRECONDITION_FAILED, reason)
        self.condition = condition
        self.info = info


def condition_of(error: AmqpError) -> str:
    return error.condition if isinstance(error, Fault) else _CONDITIONS.get(error.code, "amqp:not-allowed")


def write_error(error: AmqpError | None) -> bytes:
    """It fits the smallest frame."""
    if error is None:
        return typed.NULL
    fields = [typed.symbol(condition_of(error)), typed.string(shortened(error.reason))]
    return typed.composite(
        descriptors.ERROR, [*fields, error.info if isinstance(error, Fault) else typed.NULL]
    )


def read_error(fields: Composite | None) -> Fault | None:
    return None if fields is None else Fault(fields.text(0), fields.text(1))
