import pamqp.frame
from hypothesis import given
from hypothesis import strategies as st

from meshbroker.broker.base.message import address_of
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.memory import Memory
from meshbroker.wire.values.scalars import short_string
from tests.support.raw import NO_PROPERTIES


@given(st.integers(0, 13000), st.integers(1, 2**63 - 1), st.booleans())
def test_a_delivery_is_split_at_frame_max_and_counted_exactly(size, tag, redelivered):
    body = bytes(index % 251 for index in range(size))
    writer = FrameWriter(Endpoint([], Memory(1 << 30)))
    outbox, writer.frame_max = writer.outbox, 4096
    writer.deliver(7, short_string("c"), tag, redelivered, address_of("x", "k"), NO_PROPERTIES, body)
    unsent_bytes, data = outbox.unsent_bytes, outbox.take()
    assert unsent_bytes == len(data)
    frames = []
    while data:
        length, channel, frame = pamqp.frame.unmarshal(data)
        assert length <= 4096 and channel == 7
        frames.append(frame)
        data = data[length:]
    deliver, header, *pieces = frames
    assert (deliver.delivery_tag, deliver.redelivered) == (tag, redelivered)
    assert (deliver.consumer_tag, deliver.exchange, deliver.routing_key) == ("c", "x", "k")
    assert header.body_size == size
    assert b"".join(piece.value for piece in pieces) == body
