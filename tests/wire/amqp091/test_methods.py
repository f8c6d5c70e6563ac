import dataclasses

import pamqp.commands
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshbroker.wire.amqp091 import methods
from meshbroker.wire.amqp091.fields import Kind
from meshbroker.wire.values.errors import AmqpError, Code

VALUES = {
    Kind.BIT: st.booleans(),
    Kind.SHORT_STRING: st.text(max_size=60),
    Kind.LONG_STRING: st.binary(),
    Kind.TABLE: st.dictionaries(st.text(max_size=9), st.text() | st.integers(-9, 9), max_size=3),
    **{width: st.integers(0, 256**width - 1) for width in (1, 2, 4, 8)},
}
PAMQP_WIDTHS = {"bit": 0, "octet": 1, "short": 2, "long": 4, "longlong": 8}
PAMQP_KINDS = PAMQP_WIDTHS | {"shortstr": Kind.SHORT_STRING, "longstr": Kind.LONG_STRING, "table": Kind.TABLE}


@st.composite
def any_method(draw):
    cls = draw(st.sampled_from([methods.BY_ID[number] for number in sorted(pamqp.commands.INDEX_MAPPING)]))
    fields = zip(dataclasses.fields(cls), cls.KINDS, strict=True)
    return cls(**{field.name: draw(VALUES[kind]) for field, kind in fields})


@given(any_method())
def test_a_method_survives_the_round_trip(method):
    assert methods.decode(method.encode()) == method


@given(any_method(), st.data())
def test_a_method_that_is_cut_short_is_a_syntax_error(method, data):
    payload = method.encode()
    with pytest.raises(AmqpError) as caught:
        methods.decode(payload[: data.draw(st.integers(0, len(payload) - 1))])
    assert caught.value.code == Code.SYNTAX_ERROR


@pytest.mark.parametrize("theirs", pamqp.commands.INDEX_MAPPING.values(), ids=lambda cls: cls.name)
def test_another_codec_has_the_same_layout(theirs):
    ours = methods.BY_ID[theirs.index]
    kinds = [PAMQP_KINDS[theirs.amqp_type(name)] for name in theirs.attributes()]
    if ours.NAME.endswith(".close"):
        kinds[-2:] = [Kind.LONG]  # the failed method's two ids, read as one
    assert ours.NAME.replace("-", "") == theirs.name.lower()
    assert kinds == ours.KINDS


def test_neighbouring_bits_share_a_byte_lowest_first():
    ours = methods.QueueDeclare(queue="q", durable=True, auto_delete=True, arguments={})
    assert (
        ours.encode()[4:] == pamqp.commands.Queue.Declare(queue="q", durable=True, auto_delete=True).marshal()
    )


def test_a_login_does_not_show_in_a_repr():
    assert "secret" not in repr(
        methods.ConnectionStartOk(properties={}, mechanism="PLAIN", response=b"secret")
    )
