"""A server's errors, as the reply codes that a route acts on."""

from typing import Final

from meshbroker.wire.amqp10.errors import (
    INVALID_FIELD,
    MESSAGE_SIZE_EXCEEDED,
    RESOURCE_DELETED,
    condition_of,
    read_error,
)
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code, shortened

_AS_THEY_ARE: Final = (Code.NOT_FOUND, Code.ACCESS_REFUSED, Code.NOT_ALLOWED, Code.PRECONDITION_FAILED)
_CODES: Final = {
    **{condition_of(AmqpError(code, "")): code for code in _AS_THEY_ARE},
    RESOURCE_DELETED: Code.NOT_FOUND,
    # In answer to a message, each of these blames that message.
    INVALID_FIELD: Code.PRECONDITION_FAILED,
    MESSAGE_SIZE_EXCEEDED: Code.PRECONDITION_FAILED,
    condition_of(AmqpError(Code.SYNTAX_ERROR, "")): Code.PRECONDITION_FAILED,
}


def refusal_in(fields: Composite, index: int) -> AmqpError:
    """From a field that may hold an error."""
    error = read_error(fields.inner(index))
    if error is None:
        return AmqpError(Code.INTERNAL_ERROR, "no reason is given")
    text = f"{error.condition}: {error.reason}" if error.reason else error.condition
    return AmqpError(_CODES.get(error.condition, Code.INTERNAL_ERROR), " ".join(shortened(text).split()))
