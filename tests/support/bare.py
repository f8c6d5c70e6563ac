"""AMQP 1.0 messages that must come out as they went in."""

from random import Random

import proton
from proton import symbol, ulong

from tests.support.proton import ACCEPTED, Client, section, sections

PROPERTIES, APPLICATION_PROPERTIES, DATA, SEQUENCE, VALUE, FOOTER = range(0x73, 0x79)
_DURABLE = b"\x00\x53\x70\xc0\x02\x01\x41"  # a header


def _bare_messages():
    """Some with encodings that nobody would choose again, so that only their very bytes can pass."""
    properties = b"\x00\x80" + PROPERTIES.to_bytes(8) + b"\xd0\0\0\0\x0b\0\0\0\x01\xb1\0\0\0\x02id"
    head = properties + section(APPLICATION_PROPERTIES, {"z": ulong(1), "a": proton.char("c")})
    footer = section(FOOTER, {symbol("x-digest"): b"1234"})
    large = Random(0).randbytes(140_000)
    return [
        head + section(VALUE, "text") + footer,
        section(VALUE, {"key": [1, None, symbol("s")]}),
        head + section(DATA, b"") + section(DATA, b"one") + section(DATA, b"two"),
        head + section(SEQUENCE, [1]) + section(SEQUENCE, ["two"]) + footer,
        head + section(DATA, b""),
        head + section(DATA, large) + section(DATA, b"between") + section(DATA, large[::-1]) + footer,
        section(VALUE, [large]),
    ]


BARE_MESSAGES = _bare_messages()  # with their footers
SMALL_MESSAGES = [each for each in BARE_MESSAGES if len(each) < 1000]


def send(node, address, bodies, capabilities=(), **fields):
    """Durable, and each must be accepted."""
    with Client(node.port) as client:
        client.sender(address, capabilities=capabilities).put(*bodies, durable=True, **fields)
        client.close()


def send_bare(node, address, messages=BARE_MESSAGES, capabilities=()):
    with Client(node.port) as client:
        sender = client.sender(address, capabilities=capabilities)
        assert [sender.send(_DURABLE + each) for each in messages] == [ACCEPTED] * len(messages)
        client.close()


def bare_of(received):
    return b"".join(raw for code, raw in sections(received.payload) if code >= PROPERTIES)


def take_intact(receiver, sent=BARE_MESSAGES):
    received = receiver.take(len(sent))
    # Not the bytes themselves, which pytest would take long to tell apart.
    assert [bare_of(each) == bare for each, bare in zip(received, sent, strict=True)] == [True] * len(sent)
    return received


def notes(**values):
    """Annotations, each named x-opt-NAME."""
    return {symbol("x-opt-" + name.replace("_", "-")): value for name, value in values.items()}
