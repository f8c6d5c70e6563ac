import pamqp.commands
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshbroker.wire.values import properties
from meshbroker.wire.values.errors import AmqpError

text = st.text(min_size=1, max_size=20)
fields = st.fixed_dictionaries(
    {},
    optional={
        "content_type": text,
        "content_encoding": text,
        "headers": st.dictionaries(text, text | st.integers(-9, 2**40), min_size=1, max_size=3),
        "delivery_mode": st.sampled_from([1, 2]),
        "priority": st.integers(1, 255),
        "correlation_id": text,
        "reply_to": text,
        "expiration": text,
        "message_id": text,
        "user_id": text,
        "app_id": text,
    },
)


def encode(values):
    return pamqp.commands.Basic.Properties(**values).marshal()


@given(fields)
def test_properties_read_as_another_codec_wrote_them(values):
    raw = encode(values)
    assert properties.check(raw) == values.get("delivery_mode", 0)
    assert properties.headers(raw) == values.get("headers", {})
    assert properties.text(raw, properties.REPLY_TO) == values.get("reply_to")
    assert properties.text(raw, properties.USER_ID) == values.get("user_id")


@given(fields)
def test_properties_of_the_wrong_length_are_refused(values):
    for raw in (encode(values)[:-1], encode(values) + b"\x00"):
        with pytest.raises(AmqpError):
            properties.check(raw)
