"""Message and correlation ids. JMS shows one of any type as text, behind a prefix that names the type."""

from typing import Final

from meshbroker.wire.values.conversion import UUID_PREFIX

# What stands for each prefix in a message's property.
_PREFIXES: Final = {
    "ID:AMQP_UUID:": UUID_PREFIX,
    "ID:AMQP_ULONG:": "",
    "ID:AMQP_STRING:": "",
    "ID:AMQP_NO_PREFIX:": "",
}


def as_stored(shown: str) -> str:
    for prefix, replacement in _PREFIXES.items():
        if shown.startswith(prefix):
            return replacement + shown.removeprefix(prefix)
    return shown


def binary_id(content: bytes) -> str:
    return "ID:AMQP_BINARY:" + content.hex().upper()
