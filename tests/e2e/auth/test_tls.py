import datetime
import random
import socket
import ssl

import pytest
from pika.exceptions import AMQPConnectionError, ProbableAuthenticationError

from tests.e2e.auth.helpers import PASSWORD, add_tls, add_user, log_in
from tests.support.clients import bodies, consume, pump, refused
from tests.support.ports import HOST
from tests.support.raw import PROTOCOL_HEADER, RawClient
from tests.support.waiting import TIMEOUT_S, wait_until

DROPPED = (AMQPConnectionError, ssl.SSLError, ConnectionError)


@pytest.fixture
def home(mesh):
    home = mesh.node("home", federated=["q"])
    add_user(home, "app", tags=["link"])
    add_user(home, "link", password_hash=None, tags=["link"])
    return home


@pytest.fixture
def borrower(mesh, home):
    return mesh.node("borrower", federated=["q"])


def warnings(node):
    """All that the node had to complain of, once it has stopped."""
    node.stop()
    return [line for line in node.log.splitlines() if "WARNING" in line]


def test_large_messages_cross_between_the_tls_and_plain_listeners(mesh, home, authority, channel_as):
    port = add_tls(mesh, home, authority.issue("home"))
    plain, secure = channel_as(home.start().port, "app"), channel_as(port, "app", tls=authority.client())
    sent = [random.Random(size).randbytes(size) for size in (0, 1, 16384, 70_000, 9_000_000, 5)]
    for sender, receiver in ((secure, plain), (plain, secure)):
        for body in sent:
            sender.basic_publish("", "q", body)
        received = consume(receiver, "q", auto_ack=True, consumer_tag="tag")
        wait_until(pump(receiver, lambda received=received: len(received) == len(sent)), "every message")
        is_intact = bodies(received) == sent
        assert is_intact
        receiver.basic_cancel("tag")
    plain.connection.close()
    secure.connection.close()
    assert warnings(home) == []


def test_with_tls_there_is_no_plain_listener_unless_asked_for(mesh, home, authority):
    port = add_tls(mesh, home, authority.issue("home"))
    del home.config["amqp"]
    home.launch()
    assert home.wait_log("is ready").endswith(f"is ready on {HOST}:{port} (TLS)")
    log_in(port, "app", tls=authority.client()).close()


def test_a_certificate_logs_in_as_the_user_of_its_common_name(mesh, home, authority, stranger, channel_as):
    port = add_tls(mesh, home, authority.issue("home"), client_ca_file=authority.file)
    add_user(home, "reader", password_hash=None, read=".*")
    home.start()
    channel = channel_as(port, None, tls=authority.client(authority.issue("reader")))
    assert channel.basic_get("q")[0] is None
    with refused(403, "refused for user 'reader'"):
        channel.queue_delete("q")
    with pytest.raises(ProbableAuthenticationError):
        log_in(port, None, tls=authority.client(authority.issue("nobody")))
    with pytest.raises(DROPPED):
        log_in(port, None, tls=authority.client(stranger.issue("reader")))
    home.wait_log("its TLS certificate is not accepted")
    log_in(port, "app", tls=authority.client()).close()


def test_a_required_certificate_is_needed_even_with_the_right_password(mesh, home, authority):
    identity = authority.issue("home")
    port = add_tls(mesh, home, identity, client_ca_file=authority.file, require_client_certificate=True)
    home.start()
    with pytest.raises(DROPPED):
        log_in(port, "app", tls=authority.client())
    home.wait_log("peer did not return a certificate")
    log_in(port, "app", tls=authority.client(authority.issue("anyone"))).close()


def test_a_plain_client_on_the_tls_port_costs_one_line(mesh, home, authority):
    port = add_tls(mesh, home, authority.issue("home"))
    home.start()
    with pytest.raises(DROPPED):
        log_in(port, "app")
    (line,) = warnings(home)
    assert line.endswith("it speaks plain AMQP, not TLS")


def test_a_tls_client_on_the_plain_port_costs_one_line(home, authority):
    with pytest.raises(DROPPED):
        log_in(home.start().port, "app", tls=authority.client())
    (line,) = warnings(home)
    assert "lost the connection from" in line


def test_the_handshake_limit_covers_tls(mesh, home, authority):
    port = add_tls(mesh, home, authority.issue("home"))
    home.config["limits"] = {"handshake_s": 0.3}
    home.start()
    client = RawClient(port)
    mesh.callback(client.close)
    client.send(b"\x16\x03\x01")
    assert client.read_to_end() == b""


def test_a_client_that_ends_tls_is_answered_in_kind(mesh, home, authority):
    port = add_tls(mesh, home, authority.issue("home"))
    home.config["limits"] = {"handshake_s": 100}
    home.start()
    plain = socket.create_connection((HOST, port), TIMEOUT_S)
    with authority.client().wrap_socket(plain, server_hostname=HOST) as client:
        client.sendall(PROTOCOL_HEADER)
        assert b"PLAIN AMQPLAIN\0" in client.recv(4096)
        assert client.unwrap().recv(1) == b""


@pytest.mark.parametrize("login", ["password", "certificate", "both"])
def test_a_link_borrows_over_tls(mesh, home, borrower, authority, channel_as, login):
    port = add_tls(mesh, home, authority.issue("home"), client_ca_file=authority.file)
    user = "" if login == "certificate" else f"app:{PASSWORD}@"
    identity = {} if login == "password" else authority.issue("link" if login == "certificate" else "nobody")
    borrower.add_upstream(home, url=f"amqps://{user}{HOST}:{port}/", ca_file=authority.file, **identity)
    mesh.start()
    body = random.Random(1).randbytes(1_000_000)
    channel_as(home.port, "app").basic_publish("", "q", body)
    channel = borrower.channel()
    received = consume(channel, "q")
    is_intact = wait_until(pump(channel, lambda: received), "the loan")[0].body == body
    assert is_intact


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("authority", "certificate is not accepted: unable to get local issuer"),
        ("no ca_file", "certificate is not accepted: unable to get local issuer"),
        ("host", "certificate is not accepted: IP address mismatch"),
        ("expired", "certificate is not accepted: certificate has expired"),
        ("plain port", "it speaks plain AMQP, not TLS"),
    ],
)
def test_a_link_stays_down_unless_its_home_is_proved(
    mesh, home, borrower, authority, stranger, fault, complaint
):
    flaws = {"host": {"host": "other.example"}, "expired": {"not_after": datetime.datetime(2020, 1, 1)}}
    issuer = stranger if fault == "authority" else authority
    port = add_tls(mesh, home, issuer.issue("home", **flaws.get(fault, {})))
    trust = {} if fault == "no ca_file" else {"ca_file": authority.file}
    url = f"amqps://app:{PASSWORD}@{HOST}:{home.port if fault == 'plain port' else port}/"
    borrower.add_upstream(home, url=url, **trust)
    home.start()
    assert complaint in borrower.start().wait_log("link to home is down")
    assert "is up" not in borrower.log
    assert PASSWORD not in borrower.log
