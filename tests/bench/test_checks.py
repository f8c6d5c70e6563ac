from meshbroker.bench.amqp091 import Client091
from meshbroker.bench.client import new_endpoint
from meshbroker.bench.tallies import Received
from meshbroker.bench.workload import Workload
from meshbroker.broker.base.message import address_of
from meshbroker.wire.amqp091.frames import FrameWriter
from tests.support.raw import NO_PROPERTIES


def test_the_receiver_tells_repeated_late_and_altered_messages():
    writer = FrameWriter(new_endpoint())
    for number, filler in [(1, b"ok"), (0, b"ok"), (1, b"ok"), (2, b"no"), (9, b"ok")]:
        body = number.to_bytes(8) + bytes(8) + filler
        writer.deliver(1, b"\x01c", 1, False, address_of("", "q"), NO_PROPERTIES, body)
    client = Client091(Workload(), b"ok")
    received = client.received = Received(3, b"ok")
    client.receive(writer.outbox.take())
    assert (received.count, received.reordered, received.duplicated, received.damaged) == (2, 1, 1, 2)
