"""The protocol headers that clients open with."""

import pytest
from pika.spec import Channel, Connection

from tests.support.raw import PROTOCOL_HEADER
from tests.support.rig import OPENING, encode, running_rig


@pytest.mark.parametrize("split", range(1, 9))
def test_a_client_that_opens_with_the_header_of_0_9_is_served(split):
    conversation = b"".join([b"AMQP\x01\x01\x00\x09", *OPENING[1:]])
    with running_rig() as rig:
        wire = rig.connect()
        wire.send(conversation[:split])
        wire.send(conversation[split:])

        assert [type(method) for method, _, _ in wire.answers()[1]] == [Channel.OpenOk]


@pytest.mark.parametrize(
    "header",
    [b"AMQP\x01\x01\x08\x00", b"AMQP\x01\x01\x09\x01"],
    ids=["0-8", "0-8 by its class and instance"],
)
def test_a_client_of_another_version_is_told_the_one_to_speak(header):
    with running_rig() as rig:
        wire = rig.connect()
        wire.send(b"".join([header, *OPENING[1:]]))

        assert wire.output == PROTOCOL_HEADER
        assert wire.endpoint.finished


def test_a_farewell_is_answered_in_the_words_that_version_0_1_reads():
    with running_rig() as rig:
        wire = rig.connect()
        wire.send(PROTOCOL_HEADER + encode(0, Connection.StartOk({}, "MESHBROKER-FAREWELL", "token"))[0])
        close = Connection.Close(200, "REPLY_SUCCESS - farewell", 0, 0)
        assert wire.output.endswith(encode(0, close)[0])
