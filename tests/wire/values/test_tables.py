import struct

import pamqp.decode
import pamqp.encode
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.tables import (
    Decimal,
    Timestamp,
    decode_table,
    encode_table,
    fingerprint,
    split_table,
)
from tests.support.raw import sized

names = st.text(max_size=20)
common = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text() | st.none()
exotic = (
    st.floats(allow_nan=False)
    | st.binary()
    | st.builds(Timestamp, st.integers(0, 2**64 - 1))
    | st.builds(Decimal, st.integers(0, 255), st.integers(-(2**31), 2**31 - 1))
)


def tables(leaves):
    values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=8)
    return st.dictionaries(names, values, max_size=5)


@given(tables(common | exotic))
def test_a_table_survives_the_round_trip(table):
    assert fingerprint(decode_table(encode_table(table))) == fingerprint(table)
    assert decode_table(encode_table(table)) == table


@given(tables(common))
def test_another_codec_agrees_in_both_directions(table):
    assert decode_table(pamqp.encode.field_table(table)) == table
    assert pamqp.decode.field_table(encode_table(table))[1] == table


@given(tables(common))
def test_split_fields_keep_their_bytes(table):
    raw = pamqp.encode.field_table(table)
    assert encode_table(split_table(raw, 0)) == raw


@given(tables(common | exotic), st.data())
def test_a_damaged_table_is_read_or_refused_but_never_crashes(table, data):
    raw = bytearray(encode_table(table))
    raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert isinstance(decode_table(bytes(raw[: data.draw(st.integers(0, len(raw)))])), dict)
    except AmqpError as error:
        assert error.code == Code.SYNTAX_ERROR


@pytest.mark.parametrize(("tag", "layout"), list(zip("bBsuIilL", "bBhHiIqq", strict=True)))
def test_an_integer_is_the_same_under_every_tag(tag, layout):
    table = decode_table(sized(b"\x01n" + tag.encode() + struct.pack(">" + layout, 100)))
    assert fingerprint(table) == fingerprint({"n": 100})


def test_fingerprints_ignore_order_and_tell_true_from_one():
    assert fingerprint({"a": 1, "b": {"c": 2, "d": 3}}) == fingerprint({"b": {"d": 3, "c": 2}, "a": 1})
    assert fingerprint({"a": 1}) != fingerprint({"a": True})


def test_bytes_that_are_no_utf8_survive_as_text():
    raw = sized(b"\x01\xffS" + sized(b"\xfe\x00"))
    assert encode_table(decode_table(raw)) == raw


@pytest.mark.parametrize("wrap", [lambda inner: {"t": inner}, lambda inner: [inner]])
def test_nesting_stops_at_32(wrap):
    value = 1
    for _ in range(31):
        value = wrap(value)
    assert decode_table(encode_table({"v": value})) == {"v": value}
    with pytest.raises(AmqpError, match="nested more than 32"):
        decode_table(encode_table({"v": wrap(value)}))
