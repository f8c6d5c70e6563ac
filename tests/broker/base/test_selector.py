"""The selector language by example: the specification's, the names, the errors and the limits."""

import struct

import pytest

from meshbroker.broker.base.message import Message, address_of
from meshbroker.broker.base.selector.fields import BUILT_INS, Fields
from meshbroker.broker.base.selector.parsing import parse_selector
from meshbroker.wire.values.errors import Refusal
from meshbroker.wire.values.scalars import short_string
from meshbroker.wire.values.tables import Decimal, Encoded, Timestamp, encode_table


def fields_of(properties):
    return Fields(Message(address_of("orders", "eu.new"), properties, b"", False))


def with_headers(headers):
    return fields_of(b"\x20\x00" + encode_table(headers))


def truth(text, fields):
    """True, False, or None for unknown."""
    if parse_selector(text).matches(fields):
        return True
    return False if parse_selector(f"NOT ({text})").matches(fields) else None


def reason(text):
    with pytest.raises(Refusal) as caught:
        parse_selector(text)
    return caught.value.reason


@pytest.mark.parametrize(
    ("text", "true_for", "false_for"),
    [
        ("v BETWEEN 15 AND 19", [15, 19, 16.5], [14, 20, "16"]),
        ("v NOT BETWEEN 15 AND 19", [14, 20], [15, 19, "20"]),
        ("v IN ('UK', 'US', 'France')", ["UK", b"US"], ["Peru", "uk", 1]),
        ("v NOT IN ('UK', 'US', 'France')", ["Peru", 1], ["UK"]),
        ("v LIKE '12%3'", ["123", "12993"], ["1234", 123]),
        ("v NOT LIKE '12%3'", ["1234"], ["123", "12993"]),
        ("v LIKE 'l_se'", ["lose", "l\nse"], ["loose"]),
        (r"v LIKE '\_%' ESCAPE '\'", ["_foo"], ["bar"]),
        ("v > 1", [2, Timestamp(2**64 - 1), Decimal(1, 11)], ["2", True, float("nan")]),
        ("v <> 1", [2, float("nan")], [1, 1.0, "2", False]),
        ("v = 'literal''s'", ["literal's"], [b"\xff"]),
        ("v = 0.1f", [Encoded(b"f" + struct.pack(">f", 0.1))], [0.1]),
        ("v", [True], [False]),
    ],
)
def test_conditions_are_true_false_or_unknown_as_jms_says(text, true_for, false_for):
    for expected, values in ((True, true_for), (False, false_for), (None, [None, [1], {"a": 1}])):
        for value in values:
            assert truth(text, with_headers({"v": value})) is expected, value


@pytest.mark.parametrize(
    "text",
    [
        "57L = +57 AND 0x1F = 31 AND 017 = 15 AND 0b101 = 5 AND 1_000 = 1000 AND 0xE+1 = 15",
        "7E3 = 7000 AND -57.9E2 = -5790 AND 7. = 7 AND .5 = 5e-1 AND 09d = 9 AND 0x1.8p1 = 3",
        "-9223372036854775808 < 9223372036854775807 AND 0xFFFFFFFFFFFFFFFFL = -1",
        "-7 / 2 = -3 AND 7 / -2 = -3 AND 7 / 2.0 = 3.5 AND 1 + 2 * 3 - 4 - 1 = 2",
        "9007199254740993 = 9007199254740992.0 AND 9007199254740993 <> 9007199254740992",
        "1 / 0 IS NULL AND 1.0 / 0 IS NULL AND 9223372036854775807 + 1 IS NULL AND 1e308 * 10 IS NULL",
        "JMSPriority = 4 AND amqp.priority IS NULL AND JMSDeliveryMode = 'NON_PERSISTENT'",
        'JMSTimestamp IS NULL AND JMSType IS NULL AND "JMSType" = 1 AND "amqp.type" = 2',
        '"x-tenant" = 3 AND "a""b" = 4 AND $größe = 5 AND $GRÖßE IS NULL AND list IS NOT NULL',
    ],
)
def test_literals_arithmetic_and_names(text):
    headers = {"JMSType": 1, "amqp.type": 2, "x-tenant": 3, 'a"b': 4, "$größe": 5, "list": []}
    assert parse_selector(text).matches(with_headers(headers))


def test_every_property_can_be_read():
    def texts(words):
        return b"".join(short_string(word) for word in words.split())

    raw = b"\xff\xfc" + texts("json gzip") + encode_table({"color": "blue", "weight": 2501}) + b"\x02\x00"
    fields = fields_of(raw + texts("cor back 60 id") + (17).to_bytes(8, "big") + texts("car ann shop c"))
    assert parse_selector("JMSType = 'car' AND color = 'blue' AND weight > 2500").matches(fields)
    assert parse_selector(
        "JMSPriority = 0 AND JMSDeliveryMode = 'PERSISTENT' AND JMSMessageID = 'id' AND JMSTimestamp = 17000"
        " AND JMSCorrelationID = 'cor' AND JMSXUserID = 'ann' AND JMSXAppID = 'shop'"
        " AND amqp.content_type = 'json' AND amqp.content_encoding = 'gzip' AND amqp.delivery_mode = 2"
        " AND amqp.priority = 0 AND amqp.correlation_id = 'cor' AND amqp.reply_to = 'back'"
        " AND amqp.expiration = '60' AND amqp.message_id = 'id' AND amqp.timestamp = 17"
        " AND amqp.type = 'car' AND amqp.user_id = 'ann' AND amqp.app_id = 'shop' AND amqp.cluster_id = 'c'"
        " AND amqp.exchange = 'orders' AND amqp.routing_key = 'eu.new'"
    ).matches(fields)


def test_damaged_properties_raise_nothing():
    selector = parse_selector(" OR ".join(f"{name} <> {name}" for name in [*BUILT_INS, "a"]))
    raw = b"\xff\xfc\x01a\x01b" + encode_table({"a": 1}) + b"\x02\x00\x09"
    for length in range(len(raw) + 1):
        assert not selector.matches(fields_of(raw[:length]))


@pytest.mark.parametrize(
    ("text", "column", "found", "expected"),
    [
        ("a =", 4, "the end", "a name, a value"),
        ("a = 1 b", 7, "`b`", "an operator or the end"),
        ("(a = 1", 7, "the end", "an operator or )"),
        ("a = 'it''s", 5, "`'it''s`", "a closing '"),
        ("a != 1", 3, "`!=`", "<>"),
        ("a = NULL", 5, "`NULL`", "a name, a value or (; test for null with IS NULL"),
        ("a = 09", 5, "`09`", "a number"),
        ("a = 1e999", 5, "`1e999`", "a number"),
        ("a = 9223372036854775808", 5, "`9223372036854775808`", "a number"),
        ("1 + 'a'", 5, "`'a'` (a string)", "a number"),
        ("a + 1", 1, "`a + 1` (a number)", "a condition"),
        ("a AND 5", 7, "`5` (a number)", "a condition"),
        ("a < 'b'", 5, "`'b'` (a string)", "a number"),
        ("JMSDeliveryMode = 2", 19, "`2` (a number)", "a string"),
        ("JMSPriority NOT LIKE 'a'", 1, "`JMSPriority` (a number)", "a string"),
        ("a NOT 1", 7, "`1`", "BETWEEN, IN or LIKE"),
        ("a IN ()", 7, "`)`", "a string"),
        ("a IS 1", 6, "`1`", "NULL"),
        ("a BETWEEN 1 OR 2", 13, "`OR`", "AND"),
        ("a LIKE 'b' ESCAPE ''", 19, "`''`", "one character"),
        ("a LIKE 'b!' ESCAPE '!'", 8, "`'b!'`", "a character after"),
        ("amqp.routingkey = 'a'", 1, "`amqp.routingkey`", "a property, such as amqp.routing_key"),
        ("a.b = 1", 1, "`a.b`", "double quotes"),
        ("a \0", 3, r"`\x00`", "an operator"),
    ],
)
def test_an_error_says_where_and_what(text, column, found, expected):
    assert reason(text).startswith(f"invalid selector at column {column}: found {found}, expected {expected}")


def test_length_and_nesting_are_bounded():
    assert parse_selector("a".ljust(4096)).steps == 1
    assert "found 4097 characters, expected at most 4096" in reason("a".ljust(4097))
    for opening, core, closing in (("(", "a", ")"), ("NOT ", "a", ""), ("-", "a = 1", "")):
        parse_selector(opening * 32 + core + closing * 32)
        assert "at most 32 deep" in reason(opening * 33 + core + closing * 33)


def test_long_chains_are_not_nested():
    fields = with_headers({"a": True})
    for text in ("b OR " * 800 + "a", "(a)AND" * 680 + " a", "1+" * 2000 + "1 = 2001"):
        selector = parse_selector(text)
        assert selector.matches(fields) and selector.steps > 10
    assert parse_selector("'a' IN (" + "'b'," * 1000 + "'a')").matches(fields)


@pytest.mark.parametrize("pattern", ["%a" * 2000 + "%b%", "%" + "a_" * 2000 + "b%", "%_a" * 1300 + "%b%"])
def test_like_does_not_backtrack(pattern):
    selector = parse_selector(f"v LIKE '{pattern}'")
    assert not selector.matches(with_headers({"v": "a" * 20000}))
    assert selector.matches(with_headers({"v": "a" * 20000 + "b"}))


def test_only_a_few_patterns_may_have_to_read_a_text_character_by_character():
    parse_selector("s LIKE '%_y%' OR " * 16 + "s LIKE '_%y%_' OR " * 100 + "a")
    assert "at most 16 patterns" in reason("s LIKE '%_y%' OR " * 17 + "a")
