"""Stopping a node, and its log."""

import signal

import pytest
from pamqp.commands import Basic, Connection

from tests.support import raw
from tests.support.clients import batch, bodies
from tests.support.node import amqp_url


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_closes_clients_with_320_commits_and_exits_0(mesh, signal_number):
    node = mesh.node("solo")
    node.add_queue("orders")
    client = node.start().raw().open()
    unconfirmed = batch("order", 100)
    for body in unconfirmed:
        client.publish("orders", body, raw.PERSISTENT_PROPERTIES)
    client.call(Basic.Qos(), Basic.QosOk)
    node.process.send_signal(signal_number)
    close = client.expect(Connection.Close)
    client.send(raw.method(Connection.CloseOk(), 0))
    assert close.reply_code == 320
    assert close.reply_text.startswith("CONNECTION_FORCED - ")
    assert node.wait_exit() == 0
    assert bodies(node.start().drain("orders")) == unconfirmed


def test_clients_that_do_not_answer_cannot_hold_up_a_stop(mesh):
    node = mesh.node("solo")
    node.config["limits"] = {"handshake_s": 600}
    node.add_queue("orders")
    node.start().raw()
    node.raw().open().call(Basic.Consume(queue="orders"), Basic.ConsumeOk)
    node.publish("orders", [bytes(2**20)] * 12, properties=None)  # More than the sockets hold.
    node.process.terminate()
    assert node.wait_exit() == 0


def test_the_log_holds_no_password(mesh):
    home, borrower = mesh.node("home"), mesh.node("borrower")
    borrower.add_upstream(home, url=amqp_url(home.port, "hunter2"))
    borrower.start().wait_log("link to home is down")
    home.start()
    assert home.raw().log_in("guest", "hunter2").reply_code == 403
    borrower.wait_log("ACCESS_REFUSED")
    borrower.stop()
    home.stop()
    assert "hunter2" not in home.log + borrower.log


def test_a_clients_text_cannot_forge_a_log_line_or_drive_the_terminal(mesh):
    home, borrower = mesh.node("home"), mesh.node("borrower")
    borrower.add_upstream(home, queues=["#"])
    mesh.start()
    text = "x\nforged \x1b[2J"
    borrower.raw().log_in(text)
    borrower.channel().queue_declare(text)
    borrower.worker(text)
    assert "forged" in borrower.wait_log("waiting for queue")
    assert "\nforged" not in home.log + borrower.log
    assert "\x1b" not in home.log + borrower.log
