"""One value, from Proton to pika and back."""

from datetime import UTC, datetime
from decimal import Decimal
from random import Random
from uuid import UUID

import pika.data
import proton
import pytest

from meshbroker.wire.values.conversion import as_field, as_typed
from meshbroker.wire.values.tables import MAX_NESTING, Encoded, decode_value
from tests.wire.values.protons import SCALARS, any_value, decoded, encoded, plain

WHEN = datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
WHEN_MS = int(WHEN.timestamp()) * 1000
KINDS = [
    "BOOL",
    "UBYTE",
    "USHORT",
    "UINT",
    "BYTE",
    "SHORT",
    "INT",
    "LONG",
    "FLOAT",
    "DOUBLE",
    "BINARY",
    "STRING",
]


def there_and_back(value):
    return decoded(as_typed(Encoded(as_field(encoded(value)))))


@pytest.mark.parametrize("kind", KINDS)
def test_a_value_of_a_type_that_both_protocols_have_comes_back_the_same(kind):
    for random in map(Random, range(60)):
        value = SCALARS[getattr(proton.Data, kind)](random)
        back = there_and_back(value)
        assert (type(back), back) == (type(value), value)


def test_any_value_becomes_a_field_that_converts_back():
    for random in map(Random, range(1000)):
        once = there_and_back(any_value(random))
        assert plain(there_and_back(once)) == plain(once)


@pytest.mark.parametrize(
    ("value", "field"),
    [
        (proton.symbol("name"), "name"),
        (proton.timestamp(WHEN_MS + 999), WHEN),
        (UUID(int=1), "urn:uuid:00000000-0000-0000-0000-000000000001"),
        (proton.ulong(2**64 - 1), str(2**64 - 1)),
        (proton.int32(-3), -3),
        (proton.Described(proton.symbol("kind"), [1, None]), [1, None]),
        (proton.Array(proton.UNDESCRIBED, proton.Data.INT, 1, 2), [1, 2]),
        ({"kept": 1, 2: "no name", "n" * 256: "too long"}, {"kept": 1}),
    ],
)
def test_pika_reads_the_nearest_field(value, field):
    raw = as_field(encoded(value))
    assert pika.data.decode_value(raw, 0) == (field, len(raw))


@pytest.mark.parametrize(
    ("field", "value"),
    [(WHEN, proton.timestamp(WHEN_MS)), (Decimal("1.25"), 1.25), ({"a": [True, "é"]}, {"a": [True, "é"]})],
)
def test_proton_reads_the_nearest_value(field, value):
    parts = []
    pika.data.encode_value(parts, field)
    read = decoded(as_typed(Encoded(b"".join(parts))))
    assert (type(read), read) == (type(value), value)


def test_a_string_that_is_not_utf8_becomes_a_binary():
    assert decoded(as_typed(Encoded(b"S\0\0\0\2\xff\xfe"))) == b"\xff\xfe"


def test_the_deepest_value_becomes_a_field_that_can_be_read_within_a_table():
    value = []
    for _ in range(MAX_NESTING - 1):
        value = [value]
    field = b"\1a" + as_field(encoded(value))
    assert list(decode_value(Encoded(b"F" + len(field).to_bytes(4) + field))) == ["a"]
