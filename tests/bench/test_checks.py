from meshbroker.bench.clients import Receiver
from meshbroker.broker.base.message import address_of
from meshbroker.wire.amqp091.frames import FrameWriter
from meshbroker.wire.endpoint import Endpoint
from meshbroker.wire.memory import Memory
from tests.support.raw import NO_PROPERTIES


def test_the_receiver_tells_repeated_late_and_altered_messages():
    writer = FrameWriter(Endpoint([], Memory(1 << 30)))
    for number, filler in [(1, b"ok"), (0, b"ok"), (1, b"ok"), (2, b"no"), (9, b"ok")]:
        body = number.to_bytes(8) + bytes(8) + filler
        writer.deliver(1, b"\x01c", 1, False, address_of("", "q"), NO_PROPERTIES, body)
    receiver = Receiver(3, b"ok")
    receiver.receive(writer.outbox.take())
    assert (receiver.received, receiver.reordered, receiver.duplicated, receiver.damaged) == (2, 1, 1, 2)
