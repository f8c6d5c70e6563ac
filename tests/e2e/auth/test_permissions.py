import pika
import pytest
from pika.exceptions import ProbableAccessDeniedError

from tests.e2e.auth.helpers import EVERYTHING, PASSWORD, add_user, log_in, rabbitmq_hash
from tests.support.clients import consume, pump, refused
from tests.support.mesh import Mesh, review_log
from tests.support.ports import HOST
from tests.support.waiting import wait_until

# What each operation needs, as (right, name). Names that start with q are queues.
OPERATIONS = {
    "exchange.declare": (lambda c: c.exchange_declare("x-new"), [("configure", "x-new")]),
    "exchange.declare passive": (lambda c: c.exchange_declare("x", passive=True), []),
    "exchange.declare alternate": (
        lambda c: c.exchange_declare("x-first", arguments={"alternate-exchange": "x"}),
        [("configure", "x-first"), ("read", "x-first"), ("write", "x")],
    ),
    "exchange.delete": (lambda c: c.exchange_delete("x"), [("configure", "x")]),
    "exchange.bind": (lambda c: c.exchange_bind("x-to", "x"), [("write", "x-to"), ("read", "x")]),
    "exchange.unbind": (lambda c: c.exchange_unbind("x-to", "x"), [("write", "x-to"), ("read", "x")]),
    "queue.declare": (lambda c: c.queue_declare("q-new"), [("configure", "q-new")]),
    "queue.declare passive": (lambda c: c.queue_declare("q", passive=True), []),
    "queue.declare dead letters": (
        lambda c: c.queue_declare("q-first", arguments={"x-dead-letter-exchange": "x"}),
        [("configure", "q-first"), ("read", "q-first"), ("write", "x")],
    ),
    "queue.delete": (lambda c: c.queue_delete("q"), [("configure", "q")]),
    "queue.bind": (lambda c: c.queue_bind("q", "x"), [("write", "q"), ("read", "x")]),
    "queue.unbind": (lambda c: c.queue_unbind("q", "x"), [("write", "q"), ("read", "x")]),
    "queue.purge": (lambda c: c.queue_purge("q"), [("read", "q")]),
    "basic.publish": (lambda c: c.basic_publish("x", "", b""), [("write", "x")]),
    "basic.publish default": (lambda c: c.basic_publish("", "q", b""), [("write", "amq.default")]),
    "basic.get": (lambda c: c.basic_get("q"), [("read", "q")]),
    "basic.consume": (lambda c: consume(c, "q"), [("read", "q")]),
}
NEEDS = sorted({need for _, needs in OPERATIONS.values() for need in needs})


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("permissions")) as mesh:
        node = mesh.node("a")

        def add(name, **settings):
            add_user(node, name, password_hash=rabbitmq_hash("sha256"), **settings)

        for operation, (_, needs) in OPERATIONS.items():
            add(operation, **{r: "|".join(f"^{n}$" for right, n in needs if right == r) for r in EVERYTHING})
        for right, name in NEEDS:
            add(f"no {right} {name}", **EVERYTHING | {right: f"^(?!{name}$)"})
        node.config["vhosts"] = [{"name": "red"}, {"name": "blue"}]
        add("all", permissions=[{"vhost": vhost, **EVERYTHING} for vhost in ("/", "red", "blue")])
        add("red", vhost="red")
        add("mixed", permissions=[{"vhost": "red", **EVERYTHING}, {"vhost": "blue", "read": "mail"}])
        add("generated", configure=r"^amq\.gen")
        add("impersonator", tags=["impersonator"])
        add("administrator", tags=["administrator"])
        yield node.start()


@pytest.fixture
def port(running, channel_as):
    channel = channel_as(running.port, "all")
    channel.queue_declare("q")
    channel.exchange_declare("x")
    channel.exchange_declare("x-to")
    yield running.port
    review_log(running)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_needs_each_of_its_permissions_and_no_other(port, channel_as, operation):
    perform, needs = OPERATIONS[operation]
    for right, name in needs:
        user, kind = f"no {right} {name}", "queue" if name.startswith("q") else "exchange"
        with refused(403, f"access to {kind} '{name}' in vhost '/' refused for user '{user}'"):
            perform(channel_as(port, user))
    channel = channel_as(port, operation)
    perform(channel)
    assert channel.is_open


def test_a_server_named_queue_is_checked_by_the_name_that_it_gets(port, channel_as):
    assert channel_as(port, "generated").queue_declare("", exclusive=True).method.queue.startswith("amq.gen")
    with refused(403, "access to queue 'amq.gen"):
        channel_as(port, "basic.get").queue_declare("", exclusive=True)


def test_only_an_impersonator_may_publish_under_another_user_id(port, channel_as):
    def publish(user, user_id):
        channel_as(port, user).basic_publish("x", "", b"", pika.BasicProperties(user_id=user_id))

    publish("administrator", "administrator")
    publish("impersonator", "all")
    with refused(406, "user_id"):
        publish("administrator", "all")


def test_vhosts_share_no_queue_exchange_or_message(port, channel_as):
    red, blue = channel_as(port, "all", vhost="red"), channel_as(port, "all", vhost="blue")
    for channel in (red, blue):
        channel.queue_declare("same")
        channel.queue_bind("same", "amq.fanout")
    red.basic_publish("amq.fanout", "", b"red")
    assert blue.basic_get("same")[0] is None
    assert red.basic_get("same")[2] == b"red"
    with refused(404):
        red.queue_declare("q", passive=True)
    with refused(404):
        blue.exchange_declare("x", passive=True)


def test_rights_are_per_vhost_and_patterns_are_searched_for(port, channel_as):
    channel_as(port, "all", vhost="blue").queue_declare("eu.mail.out")
    channel_as(port, "mixed", vhost="red").queue_declare("eu.mail.out")
    blue = channel_as(port, "mixed", vhost="blue")
    assert blue.basic_get("eu.mail.out")[0] is None
    with refused(403, "in vhost 'blue'"):
        blue.queue_declare("eu.mail.out")


@pytest.mark.parametrize(
    ("vhost", "text"), [("/", "access to vhost '/' refused for user 'red'"), ("green", "green not found")]
)
def test_a_vhost_that_is_not_the_users_cannot_be_opened(port, vhost, text):
    log_in(port, "red", vhost="red").close()
    with pytest.raises(ProbableAccessDeniedError, match=f"530.*{text}"):
        log_in(port, "red", vhost=vhost)


def test_a_vhost_taken_out_of_the_file_is_closed_and_keeps_its_messages(mesh, channel_as):
    node = mesh.node("a")
    node.config["vhosts"] = [{"name": "red"}]
    channel = channel_as(node.start().port, "guest", "guest", "red")
    channel.queue_declare("q", durable=True)
    channel.basic_publish("", "q", b"kept", pika.BasicProperties(delivery_mode=2))
    channel.connection.close()
    node.stop()
    vhosts = node.config.pop("vhosts")
    with pytest.raises(ProbableAccessDeniedError, match="530"):
        log_in(node.start().port, "guest", "guest", "red")
    node.stop()
    node.config["vhosts"] = vhosts
    assert channel_as(node.start().port, "guest", "guest", "red").basic_get("q")[2] == b"kept"


def test_a_link_borrows_only_what_its_user_may_read(mesh, channel_as):
    home, borrower = (mesh.node(name, federated=["open", "secret"]) for name in ("home", "borrower"))
    add_user(home, "app")
    add_user(home, "link", read="^open$", tags=["link"])
    borrower.add_upstream(home, url=f"amqp://link:{PASSWORD}@{HOST}:{home.port}/")
    mesh.start()
    at_home, channel = channel_as(home.port, "app"), borrower.channel()
    for queue in ("secret", "open"):
        at_home.basic_publish("", queue, queue.encode())
    secrets, others = consume(channel, "secret"), consume(channel, "open")
    wait_until(pump(channel, lambda: others), "the loan")
    borrower.wait_log("home does not lend queue 'secret'")
    assert (secrets, at_home.basic_get("secret")[2]) == ([], b"secret")


def test_a_link_joins_its_own_vhost_to_the_one_in_its_url(mesh, channel_as):
    home, borrower = mesh.node("home"), mesh.node("borrower")
    for node, vhost in ((home, "red"), (borrower, "blue")):
        node.config["vhosts"] = [{"name": vhost}]
        node.add_queue("q", federated=True)
        node.add_queue("q", federated=True, vhost=vhost)
    borrower.add_upstream(home, url=home.url + "red", vhost="blue")
    mesh.start()
    elsewhere = borrower.channel()
    strays = consume(elsewhere, "q")
    home.publish("q", [b"stays"])
    channel_as(home.port, "guest", "guest", "red").basic_publish("", "q", b"red")
    channel = channel_as(borrower.port, "guest", "guest", "blue")
    received = consume(channel, "q")
    assert wait_until(pump(channel, lambda: received), "the loan")[0].body == b"red"
    assert (pump(elsewhere, lambda: strays)(), home.ready_count("q")) == ([], 1)
