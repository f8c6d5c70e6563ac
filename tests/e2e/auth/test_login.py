import pamqp.encode
import pytest
from pamqp.commands import Connection
from pika.exceptions import ProbableAuthenticationError

from meshbroker.auth.pacing import MAX_HELD
from meshbroker.auth.password_checks import MAX_WAITING
from tests.e2e.auth.helpers import PASSWORD, add_user, greet, log_in, rabbitmq_hash, start_ok
from tests.support.mesh import Mesh, review_log
from tests.support.raw import METHOD, frame, method, sized

USERS = ["argon2", "sha256", "sha512", "file", "environment"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("login")
    (folder / "password").write_text(PASSWORD + "\n")
    with Mesh(folder) as mesh:
        node = mesh.node("a")
        add_user(node, "argon2")
        add_user(node, "sha256", password_hash=rabbitmq_hash("sha256"))
        add_user(node, "sha512", password_hash=rabbitmq_hash("sha512"))
        add_user(node, "file", password_hash=None, password_file=str(folder / "password"))
        add_user(node, "environment", password_hash=None, password_env="APP_PASSWORD")
        add_user(node, "certificate", password_hash=None)
        add_user(node, "zoë", password_hash=rabbitmq_hash("sha256", "pässword"))
        node.environment["APP_PASSWORD"] = PASSWORD
        yield node.start()


@pytest.fixture
def node(running):
    yield running
    running.close_clients()
    review_log(running)
    assert PASSWORD not in running.log


def answer_to(node, mechanism, response):
    client = greet(node)
    name = bytes([len(mechanism)]) + mechanism.encode()
    client.send(frame(METHOD, b"\0\x0a\0\x0b" + sized(b"") + name + sized(response) + b"\x05en_US", 0))
    return client.receive()


@pytest.mark.parametrize("user", USERS)
def test_only_the_right_password_logs_in_before_and_after_it_is_remembered(node, user):
    for _ in range(2):
        assert node.raw().log_in(user, PASSWORD + "x").reply_code == 403
        assert isinstance(node.raw().log_in(user, PASSWORD), Connection.Tune)
    node.wait_log(f"wrong password for user {user!r}")


def test_names_and_passwords_need_not_be_ascii(node):
    log_in(node.port, "zoë", "pässword").close()


def test_a_refusal_does_not_say_whether_the_user_exists(node):
    attempts = [("argon2", "wrong"), ("nobody", PASSWORD), (PASSWORD, "argon2"), ("certificate", PASSWORD)]
    replies = [node.raw().log_in(*attempt) for attempt in [*attempts, ("certificate", "")]]
    assert len({(reply.reply_code, reply.reply_text) for reply in replies}) == 1
    assert replies[0].reply_code == 403


def test_with_users_there_is_no_guest(node):
    with pytest.raises(ProbableAuthenticationError, match="403"):
        log_in(node.port, "guest", "guest")


def test_amqplain_logs_in_with_the_right_password_only(node):
    def table(password):
        return pamqp.encode.field_table({"LOGIN": "argon2", "PASSWORD": password})[4:]

    assert isinstance(answer_to(node, "AMQPLAIN", table(PASSWORD)), Connection.Tune)
    assert answer_to(node, "AMQPLAIN", table("wrong")).reply_code == 403


@pytest.mark.parametrize(
    ("mechanism", "response"),
    [
        ("PLAIN", b""),
        ("PLAIN", b"\0\xff\0\xff"),
        ("AMQPLAIN", b"\x05LOGIN?"),
        ("AMQPLAIN", b"\x05LOGINt\x01"),
        ("EXTERNAL", b"certificate"),
        ("ANONYMOUS", b""),
    ],
)
def test_a_response_that_proves_nothing_is_refused(node, mechanism, response):
    assert answer_to(node, mechanism, response).reply_code == 403


def test_a_client_cannot_open_a_vhost_while_its_password_is_being_checked(node):
    client = greet(node)
    rest = method(Connection.TuneOk(0, 0, 0), 0) + method(Connection.Open("/"), 0)
    client.send(start_ok("argon2", "wrong") + rest)
    assert client.expect(Connection.Close).reply_code == 503


def test_a_storm_of_reconnections_all_log_in_while_messages_flow(mesh, channel_as, slow_hash):
    node = mesh.node("a")
    node.add_queue("q")
    add_user(node, "steady")
    add_user(node, "fleet", password_hash=slow_hash)
    channel = channel_as(node.start().port, "steady")
    clients = [greet(node) for _ in range(300)]
    for client in clients:
        client.send(start_ok("fleet", PASSWORD))
    round_trips = 0
    while clients[0].is_silent():
        channel.basic_publish("", "q", b"steady")
        assert channel.basic_get("q", auto_ack=True)[2] == b"steady"
        round_trips += 1
    assert round_trips > 1  # a stalled node would answer the first only after the logins
    for client in clients:
        client.expect(Connection.Tune)


def test_a_storm_of_wrong_passwords_is_bounded_and_holds_up_no_right_one(mesh, channel_as, slow_hash):
    node = mesh.node("a")
    node.config["limits"] = {"handshake_s": 100}
    node.add_queue("q")
    add_user(node, "fleet", password_hash=slow_hash)
    log_in(node.start().port, "fleet").close()
    clients = [greet(node) for _ in range(MAX_WAITING + 50)]
    for number, client in enumerate(clients):
        client.send(start_ok(f"stranger-{number}", "wrong"))
    node.wait_log("too many logins are waiting")
    node.wait_log("no user has that name")
    channel_as(node.port, "fleet").basic_publish("", "q", b"through")
    answered = [client for client in clients if not client.is_silent()]
    assert len(answered) < len(clients) / 2
    assert {client.expect(Connection.Close).reply_code for client in answered} == {403, 506}
    node.close_clients()
    node.stop()


def test_a_storm_of_guesses_at_one_user_is_bounded_and_holds_up_no_other(mesh, channel_as, slow_hash):
    node = mesh.node("a")
    node.config["limits"] = {"handshake_s": 100}
    add_user(node, "fleet", password_hash=slow_hash)
    add_user(node, "newcomer")
    node.start()
    clients = [greet(node) for _ in range(MAX_HELD + 50)]
    for number, client in enumerate(clients):
        client.send(start_ok("fleet", f"wrong-{number}"))
    node.wait_log("too many logins are waiting")
    assert channel_as(node.port, "newcomer").is_open
    answered = [client for client in clients if not client.is_silent()]
    assert len(answered) < len(clients) / 2
    assert {client.expect(Connection.Close).reply_code for client in answered} == {403, 506}
    node.close_clients()
    node.stop()
