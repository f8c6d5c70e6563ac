"""While a mesh is upgraded, a link to or from version 0.1 stays down and says which end to upgrade."""

import socket

from pamqp.commands import Connection

from tests.support import raw
from tests.support.node import amqp_url
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT_S

OLD = {"product": "meshbroker", "capabilities": {"meshbroker.link.1": True}}


def open_as(node, connection_name):
    client = node.raw()
    client.send(raw.PROTOCOL_HEADER)
    # Without this, that version would take the node for RabbitMQ.
    assert client.expect(Connection.Start).server_properties["capabilities"]["meshbroker.link.1"]
    login = Connection.StartOk(OLD | {"connection_name": connection_name}, "PLAIN", "\0guest\0guest")
    client.call(login, Connection.Tune, channel=0)
    client.send(raw.method(Connection.TuneOk(1, raw.FRAME_MAX, 0), 0) + raw.method(Connection.Open("/"), 0))
    return client


def test_an_old_borrower_is_told_to_upgrade_and_its_routes_work_on(home):
    home.start()
    assert "upgrade old" in open_as(home, "link from old").expect(Connection.Close).reply_text
    home.wait_log("upgrade old")
    open_as(home, "route r from old").expect(Connection.OpenOk)


def test_an_old_home_is_named_and_sent_no_password(mesh):
    borrower = mesh.node("borrower")
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(TIMEOUT_S)
        borrower.add("upstreams", name="old", url=amqp_url(listener.getsockname()[1], "secret"))
        borrower.start()
        with listener.accept()[0] as peer, peer.makefile("rb") as stream:
            start = Connection.Start(server_properties=OLD | {"cluster_name": "old"})
            peer.sendall(raw.method(start, 0))
            assert b"secret" not in stream.read()
    borrower.wait_log("link to old is down: upgrade old")
