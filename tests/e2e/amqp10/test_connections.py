import pytest
from proton import SSL, Link, SSLDomain

from tests.e2e.auth.helpers import EVERYTHING, PASSWORD, Authority, add_tls, add_user
from tests.support.clients import bodies
from tests.support.proton import ACCEPTED, COPY, DURABLE, Ended, ended

SOLE = "sole-connection-for-container"
REFUSED = "amqp:unauthorized-access"
MIB = 1 << 20


def tls(authority, identity=None):
    domain = SSLDomain(SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(authority.file)
    domain.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
    if identity:
        domain.set_credentials(identity["certificate_file"], identity["key_file"], None)
    return domain


def test_the_node_says_what_it_is_and_what_it_offers(client, channel):
    connection = client.connection
    offered = {"ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS", "LINK_PAIR_V1_0", SOLE}
    assert set(connection.remote_offered_capabilities) == offered
    assert connection.remote_properties["product"] == "meshbroker"
    assert channel.connection._impl.server_properties["product"] == "meshbroker"
    assert client.transport.remote_idle_timeout == 30
    client.close()
    assert connection.remote_condition is None


@pytest.mark.parametrize(
    "login",
    [{"password": "wrong"}, {"user": "nobody"}, {"user": None, "mechanism": "ANONYMOUS"}],
    ids=["password", "user", "anonymous"],
)
def test_a_bad_login_is_refused(node, connect, login):
    with ended(REFUSED, scope="transport"):
        connect(node, **login)


def test_a_client_that_skips_sasl_is_answered_with_the_sasl_header(node, connect):
    with ended("amqp:connection:framing-error", "SASL", scope="transport"):
        connect(node, None, mechanism=None)


def test_a_client_without_credentials_has_the_rights_of_the_anonymous_user(mesh, connect):
    node = mesh.node("open")
    add_user(node, "visitor", configure="^open$", read="^open$", write=".*")
    node.config["amqp"]["anonymous_user"] = "visitor"
    node.start()
    for mechanism in ("ANONYMOUS", None):
        client = connect(node, None, mechanism=mechanism)
        client.sender("open").put(mechanism)
        assert client.receiver("open").get().settle().body == mechanism
        with ended(REFUSED, "'visitor'"):
            client.receiver("closed")
    with ended(REFUSED, scope="transport"):
        connect(node, "visitor", "wrong")


@pytest.mark.skipif(not SSL.present(), reason="Proton was compiled without libssl-dev and pkg-config")
def test_over_tls_a_client_logs_in_by_password_or_by_certificate(mesh, connect, tmp_path):
    node, authority = mesh.node("secure"), Authority(tmp_path / "authority")
    port = add_tls(mesh, node, authority.issue("secure", "localhost"), client_ca_file=authority.file)
    add_user(node, "app")
    add_user(node, "reader", password_hash=None, read=".*")
    node.start()
    large = bytes(range(256)) * 2000
    connect(port, "app", PASSWORD, tls=tls(authority, authority.issue("any"))).sender("q").put(large)
    reader = connect(port, None, mechanism="EXTERNAL", tls=tls(authority, authority.issue("reader")))
    assert reader.receiver("q").get().body == large
    with ended(REFUSED, "'reader'"):
        reader.sender("q")
    with ended(REFUSED, scope="transport"):
        connect(port, None, mechanism="EXTERNAL", tls=tls(authority, authority.issue("stranger")))


def test_the_hostname_picks_a_virtual_host(mesh, connect):
    node = mesh.node("hosts")
    node.config["vhosts"] = [{"name": "red"}, {"name": "blue"}]
    add_user(node, "app", permissions=[{"vhost": each, **EVERYTHING} for each in ("/", "red")])
    node.start()
    red = connect(node, "app", PASSWORD, hostname="vhost:red", container="same", desired=[SOLE])
    root = connect(node, "app", PASSWORD, hostname="red", container="same", desired=[SOLE])
    red.sender("q").put("red")
    root.sender("q").put("root")
    assert [bodies(each.receiver("q").drain()) for each in (red, root)] == [["red"], ["root"]]
    for vhost in ("blue", "green"):
        with pytest.raises(Ended, match=vhost) as caught:
            connect(node, "app", PASSWORD, hostname=f"vhost:{vhost}")
        assert caught.value.scope == "connection"


@pytest.mark.parametrize(("first", "second"), [([SOLE], [SOLE]), ([SOLE], []), ([], [SOLE])])
def test_a_sole_connection_shares_its_container_with_no_other(node, connect, name, first, second):
    holder = connect(node, container=name, desired=first)
    for _ in range(2):
        with ended("amqp:invalid-field", name, scope="connection") as caught:
            connect(node, container=name, desired=second)
    assert caught.value.info == {"invalid-field": "container-id"}
    holder.close()
    connect(node, container=name, desired=second).close()


def test_an_idle_connection_is_sent_heartbeats(node, connect):
    client = connect(node, idle_timeout=1)
    before = client.transport.frames_input
    client.wait(lambda: client.transport.frames_input >= before + 3, "heartbeats")
    client.close()


def test_each_link_needs_its_right_and_a_reload_takes_it_away(mesh, connect):
    node = mesh.node("strict")
    add_user(node, "app", configure="^mine", write="^(amq.default|amq.direct)$", read="^(mine|theirs)")
    node.add_queue("secret")
    client = connect(node.start(), "app", PASSWORD)
    for attach in (
        lambda: client.receiver("secret"),
        lambda: client.receiver("secret", **COPY),
        lambda: client.receiver("theirs"),
        lambda: client.sender("theirs"),
        lambda: client.sender("/exchanges/amq.fanout"),
        lambda: client.sender("news", capabilities=["topic"]),
        lambda: client.receiver("news", capabilities=["topic"]),
        lambda: client.receiver("news", capabilities=["topic"], **DURABLE),
        lambda: client.receiver(None, dynamic=True),
    ):
        with ended(REFUSED, "'app'"):
            attach()
    relay = client.sender(None)
    assert relay.rejection(address="/exchanges/amq.fanout").name == REFUSED
    assert relay.rejection(address="theirs").name == REFUSED
    assert relay.rejection(address="mine", user_id=b"other").name
    assert relay.send(address="mine", user_id=b"app", body="held") == ACCEPTED
    sender, receiver = client.sender("/exchanges/amq.direct"), client.receiver("mine")
    browser = client.receiver("mine", **COPY)
    receiver.get()
    node.config["users"][0] |= {"read": "^$", "write": "^$"}
    node.reload()
    for link in (receiver, browser):
        with ended(REFUSED):
            link.wait_end()
    assert sender.rejection(body="late").name == REFUSED
    node.config["users"][0]["name"] = "renamed"
    node.reload()
    with pytest.raises(Ended) as caught:
        client.wait_end()
    assert caught.value.scope == "connection"


def test_an_alarm_withholds_credit_while_receivers_go_on(mesh, connect):
    node = mesh.node("full")
    node.config["limits"] = {"min_free_disk_bytes": 1000 * MIB}
    node.set_free_bytes(1100 * MIB)
    client = connect(node.serve_http().start())
    client.sender("q").put("before", durable=True)
    node.set_free_bytes(900 * MIB)
    node.wait_log("publishers are blocked")
    sender, coordinator = client.sender("q"), client.coordinator()
    transaction = coordinator.declare()
    assert client.receiver("q").get().settle(transaction=transaction).body == "before"
    coordinator.commit(transaction)
    assert sender.link.credit == 0
    assert [each["state"] for each in node.api.get("/api/connections")] == ["blocked"]
    node.set_free_bytes(1100 * MIB)
    sender.put("after", durable=True)
    assert bodies(node.drain("q")) == [b"after"]


def test_a_delivery_that_is_held_too_long_costs_its_link(node, client, name):
    client.sender(node.declare(name, {"x-consumer-timeout": 1000})).put("slow")
    receiver = client.receiver(name)
    receiver.get()
    with ended("amqp:precondition-failed", "timed out"):
        receiver.wait_end()
    assert client.receiver(name).get().history == (False, 1)


def test_a_stop_answers_what_was_sent_and_says_why_it_closes(mesh, connect):
    node = mesh.node("stopping").start()
    client = connect(node)
    sender = client.sender("q")
    sender.put("held", "done", durable=True)
    client.receiver("q").take(2)[1].settle()
    last = sender.start(body="last", durable=True)
    client.sync()
    node.process.terminate()
    with ended("amqp:connection:forced", scope="connection"):
        client.wait_end()
    client.drop()
    assert (node.wait_exit(), last.remote_state) == (0, ACCEPTED)
    held, last = connect(node.start()).receiver("q").drain()
    assert (held.body, held.history, last.body) == ("held", (False, 1), "last")
    assert "WARNING" not in "".join(node.all_lines)


def test_a_close_is_answered_only_when_what_came_before_is_stored(mesh, connect):
    node = mesh.node("closing").start()
    client = connect(node)
    sender = client.sender("q", link={"snd_settle_mode": Link.SND_SETTLED})
    for number in range(50):
        sender.start(body=number, durable=True)
    client.close()
    node.kill()
    assert bodies(connect(node.start()).receiver("q").drain()) == list(range(50))
