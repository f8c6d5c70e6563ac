"""The arguments that the broker knows. It accepts any other, and neither uses nor compares it."""

from typing import Final

from meshbroker.wire.errors import AmqpError, Code
from meshbroker.wire.tables import Table

_NOT_BUILT: Final = (
    "alternate-exchange",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-delivery-limit",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-single-active-consumer",
)


def not_built(what: str) -> AmqpError:
    return AmqpError(Code.NOT_IMPLEMENTED, f"{what} is not supported yet")


def check_arguments(arguments: Table) -> None:
    for name in _NOT_BUILT:
        if name in arguments:
            raise not_built(f"the argument {name}")
    if arguments.get("x-queue-type", "classic") != "classic":
        raise not_built(f"x-queue-type {arguments['x-queue-type']!r}")
    if not isinstance(arguments.get("x-federated", False), bool):
        raise AmqpError(Code.PRECONDITION_FAILED, "invalid arg 'x-federated': expected true or false")


def require_same(what: str, name: str, received: object, current: object) -> None:
    if received != current:
        raise AmqpError(
            Code.PRECONDITION_FAILED,
            f"inequivalent arg '{name}' for {what}: "
            f"received {_show(received)} but current is {_show(current)}",
        )


def _show(value: object) -> str:
    if value is None:
        return "none"
    return f"'{str(value).lower() if isinstance(value, bool) else value}'"
