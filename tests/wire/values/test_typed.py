"""AMQP 1.0's type system, against Proton's."""

from contextlib import suppress
from random import Random

import proton
import pytest

from meshbroker.wire.values import descriptors, typed
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.tables import MAX_NESTING
from meshbroker.wire.values.typed import MOST_ITEMS, NULL, Items
from tests.wire.values.protons import any_value, decoded, encoded, plain, text

VALUES = [any_value(Random(seed)) for seed in range(1000)]


def test_what_proton_encodes_is_decoded():
    for value in VALUES:
        assert typed.decode(encoded(value)) == plain(value)


def test_proton_decodes_what_is_encoded():
    for value in map(plain, VALUES):
        assert plain(decoded(typed.encode(value))) == value


def test_a_values_end_is_found_from_its_start_and_never_from_too_little():
    for raw in map(encoded, VALUES):
        assert typed.skip(b"ab" + raw + b"cd", 2, len(raw) + 4) == len(raw) + 2
        assert {typed.extent(raw, 0, end) for end in range(min(len(raw), 40))} <= {0, len(raw)}


def test_a_value_that_is_cut_short_is_refused():
    for seed, raw in enumerate(map(encoded, VALUES)):
        short = raw[: Random(seed).randrange(len(raw))]
        with pytest.raises(AmqpError):
            typed.decode(short)
        with pytest.raises(AmqpError):
            typed.skip(raw, 0, len(short))


def test_a_lists_items_are_found_without_decoding_them():
    for at in range(0, len(VALUES), 5):
        values = VALUES[at : at + at % 7]
        raw = encoded(values)
        items = Items(raw, 0, len(raw))
        assert [items.raw(index) for index in range(len(values) + 1)] == [*map(encoded, values), NULL]


def test_a_damaged_value_is_read_or_refused_and_never_read_past_its_end():
    for seed, value in enumerate(VALUES * 5):
        random, raw = Random(seed), bytearray(encoded([value]))
        for _ in range(random.randint(1, 3)):
            raw[random.randrange(min(len(raw), 30))] = random.choice(
                [0, 255, 0xE0, 0xC1, random.randrange(256)]
            )
        with suppress(AmqpError):
            typed.decode(bytes(raw))
        with suppress(AmqpError):
            assert Items(bytes(raw), 0, len(raw)).starts[-1] <= len(raw)


@pytest.mark.parametrize(
    ("write", "kind", "most"),
    [
        (typed.ubyte, proton.ubyte, 255),
        (typed.ushort, proton.ushort, 65535),
        (typed.uint, proton.uint, 2**32 - 1),
        (typed.ulong, proton.ulong, 2**64 - 1),
    ],
)
def test_an_unsigned_number_keeps_its_type_in_every_width(write, kind, most):
    for number in {0, 1, 255, min(256, most), most}:
        assert (type(decoded(write(number))), decoded(write(number))) == (kind, number)
        raw = encoded([kind(number)])
        assert Items(raw, 0, len(raw)).number(0) == number


def test_arrays_of_short_and_long_items_have_one_width():
    for random in map(Random, range(100)):
        texts = [text(random) for _ in range(random.randint(1, 4))]
        assert decoded(typed.array_of([*map(typed.string, texts)])) == texts
        maps = [{each: 1} if each else {} for each in texts]
        assert decoded(typed.array_of([*map(typed.encode, maps)])) == maps


@pytest.mark.parametrize("count", [254, 255, 256])
def test_a_list_is_right_where_its_count_or_size_outgrows_a_byte(count):
    assert decoded(typed.list_of([NULL] * count)) == [None] * count


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: typed.list_of([inner]),
        lambda inner: typed.map_of([NULL, inner]),
        lambda inner: typed.compound(0xE0, 1, inner),
        lambda inner: b"\0" + inner + NULL,
        lambda inner: b"\0\x44" + inner,
    ],
    ids=["list", "map", "array", "descriptor", "described"],
)
def test_nesting_is_bounded(wrap):
    nested = [NULL]
    for _ in range(2000):
        nested.append(wrap(nested[-1]))
    assert typed.decode(nested[MAX_NESTING // 2]) is not None
    for raw in (nested[2 * MAX_NESTING + 1], nested[-1]):
        with pytest.raises(AmqpError, match="nested"):
            typed.decode(raw)


def test_a_values_items_are_bounded_by_its_size_even_if_they_take_no_room():
    def nulls(count):
        return typed.compound(0xE0, count, NULL)

    assert typed.decode(nulls(30)) == [None] * 30
    for raw in (
        nulls(1000),
        nulls(2**32 - 1),
        typed.list_of([nulls(30)] * 9),
        typed.list_of([NULL] * (MOST_ITEMS + 1)),
    ):
        with pytest.raises(AmqpError, match="items"):
            typed.decode(raw)


@pytest.mark.parametrize(
    "raw",
    [
        b"\xc0\x02\x02\x40",
        b"\xc0\x03\x01\x40\x40",
        b"\xc0\x00",
        b"\xc1\x02\x01\x40",
        b"\xd0\xff\xff\xff\xff\0\0\0\0",
        b"\xd0\0\0\0\x04\xff\xff\xff\xff",
        b"\xc0\x02\x01\x3f",
    ],
)
def test_a_size_or_count_that_lies_is_refused(raw):
    with pytest.raises(AmqpError):
        typed.decode(raw)
    with pytest.raises(AmqpError):
        Items(raw, 0, len(raw), typed.LIST_CODES + typed.MAP_CODES)


@pytest.mark.parametrize(
    ("descriptor", "kind"),
    [
        (typed.ulong(0x14), descriptors.TRANSFER),
        (b"\x80" + (0x14).to_bytes(8), descriptors.TRANSFER),
        (typed.symbol("amqp:transfer:list"), descriptors.TRANSFER),
        (typed.symbol("amqp:transactional-state:list"), 0x34),
        (typed.symbol("amqp:nothing:list"), descriptors.UNKNOWN),
        (NULL, descriptors.UNKNOWN),
    ],
)
def test_a_descriptor_is_a_number_of_any_width_or_a_name(descriptor, kind):
    assert descriptors.composite_of(b"\0" + descriptor + b"\x45").kind == kind
