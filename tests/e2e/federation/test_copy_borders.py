"""An exchange's copies cross a link only if its home allows that, and a buffer belongs to its user."""

import pytest

from tests.e2e.auth.helpers import EVERYTHING, rabbitmq_hash
from tests.e2e.federation.test_exchanges import publish, regions
from tests.support.clients import bodies, refused
from tests.support.mesh import Mesh, reviewed
from tests.support.waiting import wait_until

EU_ONLY = {"name": "eu", "apply_to": "exchanges", "lend_to": ["eu-*"]}


def add_user(node, name, **settings):
    """With the password "guest"."""
    user = {"password_hash": rabbitmq_hash("sha256", "guest"), "tags": ["link"]} | EVERYTHING | settings
    node.add("users", name=name, **user)


def close(node):
    """Give it users. The tests' own login vouches for no node."""
    add_user(node, "guest", tags=["administrator", "link"])


def as_user(url, user):
    return url.replace("//guest:", f"//{user}:")


def borrow(node, home, user=None, **settings):
    node.add_upstream(home, url=as_user(home.url, user or "guest"), exchanges=["#"], **settings)


def mark(home, *nodes):
    """Returns what each inbox had before a message that may go anywhere."""
    for node in nodes:
        node.bind("inbox", "amq.fanout")
    home.publish("", [b"mark"], exchange="amq.fanout")
    found = []
    for node in nodes:
        got = []
        wait_until(lambda got=got, node=node: got.extend(bodies(node.drain("inbox"))) or b"mark" in got, "it")
        found.append(got[:-1])
    return found


def open_marks(home):
    home.add("policies", name="marks", pattern="^amq.fanout$", apply_to="exchanges", federated=True)


CONSENTS = {
    "its entry": lambda home, far: home.config["exchanges"][0].update(federated=True),
    "a policy": lambda home, far: home.add("policies", name="p", pattern="^events$", federated=True),
    "an upstream": lambda home, far: home.add_upstream(far, exchanges=["events"]),
}


@pytest.fixture
def private(mesh):
    """A home with users that has not federated "events", and a node that wants its copies."""
    home, far = regions(mesh, "home", "far")
    close(home)
    open_marks(home)
    borrow(far, home)
    mesh.start()
    far.bind("inbox", "events", "#")
    return home, far


@pytest.mark.parametrize("consent", CONSENTS.values(), ids=CONSENTS)
def test_a_node_with_users_gives_copies_only_while_it_federates_the_exchange(private, consent):
    home, far = private
    far.bind("inbox", "events", "a.second.key")
    publish(home, [b"private"])
    assert mark(home, far) == [[]]
    assert "federated = true" in home.wait_log("far gets no copies from exchange 'events'")
    assert home.log.count("far gets no copies") == 1
    assert "federate" in far.wait_log("exchange 'events'")

    before = {
        table: [dict(each) for each in home.config[table]] for table in ("exchanges", "policies", "upstreams")
    }
    consent(home, far)
    home.reload()
    publish(home, [b"shared"])
    home.config |= before
    home.reload()
    publish(home, [b"private again"])
    assert mark(home, far) == [[b"shared"]]


def test_a_link_that_takes_the_name_of_a_neighbour_with_its_own_login_does_not_get_its_exchanges(private):
    home, far = private
    home.add_upstream(far, exchanges=["events"])
    add_user(home, "the-real-far", nodes=["far"])
    home.reload()
    publish(home, [b"for the real one"])
    assert mark(home, far) == [[]]


def test_an_exchanges_argument_federates_it_for_good(private):
    home, far = private
    home.channel().exchange_declare("own", "fanout", durable=True)
    far.channel().exchange_declare("own", "fanout", durable=True, arguments={"x-federated": True})
    far.bind("inbox", "own")
    home.publish("", [b"private"], exchange="own")
    home.channel().exchange_declare("own", "fanout", durable=True, arguments={"x-federated": True})
    with refused(406, "x-federated"):
        home.channel().exchange_declare("own", "fanout", durable=True, arguments={"x-federated": False})
    home.stop()
    home.start().publish("", [b"shared"], exchange="own")
    assert bodies(far.collect("inbox", 1)) == [b"shared"]


def test_a_private_queue_does_not_take_the_share_of_its_namesakes(mesh):
    home, far = regions(mesh, "home", "far")
    close(home)
    home.config["exchanges"][0]["federated"] = True
    home.add_queue("tasks")
    far.add_queue("tasks", federated=True)
    borrow(far, home)
    mesh.start()
    for node in (home, far):
        node.bind("tasks", "events", "#")
    publish(home, [b"task"])
    assert [bodies(node.collect("tasks", 1)) for node in (far, home)] == [[b"task"], [b"task"]]


def test_a_restricted_copy_goes_only_to_names_that_are_allowed_and_vouched_for(mesh):
    home, *others = regions(mesh, "eu-home", "eu-true", "eu-false", "us")
    close(home)
    home.add("policies", name="all", pattern=".*", apply_to="exchanges", federated=True)
    home.add("policies", pattern="^events$", **EU_ONLY)
    add_user(home, "named", nodes=["eu-true", "us"])
    add_user(home, "nameless")
    for node, user in zip(others, ("named", "nameless", "named"), strict=True):
        borrow(node, home, user)
    mesh.start()
    for node in others:
        node.bind("inbox", "events", "#")
    assert "the nodes of user 'nameless'" in home.wait_log("eu-false gets no copies")
    assert "does not allow" in home.wait_log("us gets no copies")
    others[0].stop()
    home.kill()
    publish(home.start(), [b"personal"])
    others[0].start()
    for node in others[1:]:
        node.wait_log("link to eu-home is up", 2)
    assert mark(home, *others) == [[b"personal"], [], []]
    home.config["users"][-1]["nodes"] = ["eu-false"]
    home.reload()
    publish(home, [b"personal"])
    assert mark(home, *others) == [[b"personal"], [b"personal"], []]


def test_a_restriction_stays_with_a_copy_through_a_relay_and_its_exchanges(mesh):
    home, relay, near, far = regions(mesh, "eu-home", "eu-relay", "eu-end", "us")
    home.add("policies", pattern="^events$", **EU_ONLY)
    borrow(relay, home, max_hops=5)
    relay.add("bindings", source="events", exchange="amq.topic", routing_key="#")
    for node in (near, far):
        borrow(node, relay, max_hops=5)
    mesh.start()
    for node in (near, far):
        for exchange in ("events", "amq.topic", "amq.fanout"):
            node.bind("inbox", exchange, "#")
    relay.bind("inbox", "events", "nothing")  # its bind-ok follows those that it has passed on
    publish(home, [b"personal"])
    assert mark(home, near, far) == [[b"personal"], []]


@pytest.mark.parametrize("by", ["binding", "alternate"])
def test_an_exchange_restricts_what_comes_through_it_and_nothing_beside_it(mesh, by):
    home, far = regions(mesh, "eu-home", "us")
    home.add("policies", pattern="^personal$", **EU_ONLY)
    arguments = {"alternate-exchange": "amq.topic"} if by == "alternate" else {}
    home.add("exchanges", name="personal", type="topic", arguments=arguments)
    home.add("bindings", source="events", exchange="personal", routing_key="#")
    if by == "binding":
        home.add("bindings", source="personal", exchange="amq.topic", routing_key="#")
    borrow(far, home)
    mesh.start()
    far.bind("inbox", "amq.topic", "#")
    far.bind("inbox", "events", "open")
    publish(home, [b"only through it"], "closed")
    publish(home, [b"beside it"], "open")
    assert mark(home, far) == [[b"beside it"]]


@pytest.mark.parametrize("barred", ["us", "eu-a"], ids=["not allowed", "not vouched for"])
def test_a_twin_that_may_not_receive_a_message_is_not_chosen(mesh, barred):
    home, relay, other, first, second = regions(mesh, "eu-home", "eu-relay", "eu-other", barred, "eu-z")
    home.add("policies", pattern="^events$", **EU_ONLY)
    close(relay)
    relay.config["exchanges"][0]["federated"] = True
    proxy = mesh.link(relay, home, exchanges=["events"], max_hops=2)
    borrow(other, home, max_hops=2)
    for twin, its_relay in ((first, relay), (second, other)):
        twin.add_queue("tasks", federated=True)
        borrow(twin, its_relay)
    if barred == "us":
        relay.config["users"][0]["nodes"] = ["*"]
    mesh.start()
    for twin, its_relay in ((first, relay), (second, other)):
        twin.bind("tasks", "events", "#")
        its_relay.bind("inbox", "events", "nothing")
    publish(home, [b"personal"])
    assert bodies(second.collect("tasks", 1)) == [b"personal"]
    assert b"personal" not in proxy.traffic


def bind_as_the_plugin_does(node, exchange):
    channel = node.channel()
    channel.exchange_declare("federation: link", "x-federation-upstream", internal=True)
    channel.queue_bind(node.declare("federation: queue"), "federation: link")
    channel.exchange_bind("federation: link", exchange, "#")


def test_rabbitmqs_plugin_gets_only_what_is_federated_and_unrestricted(mesh):
    [home] = regions(mesh, "home")
    close(home)
    home.add("exchanges", name="personal", type="fanout", federated=True)
    home.add("policies", pattern="^personal$", **EU_ONLY)
    home.add("bindings", source="personal", exchange="events")
    home.start()
    with refused(403, "federated = true"):
        bind_as_the_plugin_does(home, "events")
    with refused(403, "lend_to"):
        bind_as_the_plugin_does(home, "personal")
    home.config["exchanges"][0]["federated"] = True
    home.reload()
    bind_as_the_plugin_does(home, "events")
    publish(home, [b"shared"])
    home.publish("key", [b"personal"], exchange="personal")
    del home.config["exchanges"][0]["federated"]
    home.reload()
    home.wait_log("exchange 'events' in vhost '/' gives RabbitMQ's federation no copies")
    publish(home, [b"private"])
    assert bodies(home.drain("federation: queue")) == [b"shared"]


@pytest.mark.parametrize("barred", ["a node", "the plugin", "the plugin, by consent"])
def test_a_binding_that_may_not_have_a_message_leaves_it_to_the_alternate_exchange(mesh, barred):
    home, far = regions(mesh, "eu-home", "us")
    close(home)
    home.config["exchanges"][0] |= {"federated": True, "arguments": {"alternate-exchange": "amq.fanout"}}
    home.add("exchanges", name="personal", type="fanout")
    home.add("bindings", source="personal", exchange="events")
    home.add("bindings", source="amq.fanout", queue="inbox")
    home.add("policies", pattern="^personal$", **EU_ONLY)
    borrow(far, home)
    mesh.start()
    if barred == "a node":
        far.bind("inbox", "events", "#")
    else:
        bind_as_the_plugin_does(home, "events")
    publish(home, [b"taken"])
    if "consent" in barred:
        del home.config["exchanges"][0]["federated"]
        home.reload()
    home.publish("key", [b"left"], exchange="events" if "consent" in barred else "personal")
    assert bodies(home.drain("inbox")) == [b"left"]


@pytest.fixture
def owned(mesh):
    """`far` has a buffer at `home`, as the user "first"."""
    home, far = regions(mesh, "home", "far")
    close(home)
    home.config["exchanges"][0]["federated"] = True
    for user in ("first", "second"):
        add_user(home, user)
    borrow(far, home, "first")
    mesh.start()
    far.bind("inbox", "events", "#")
    return home, far


@pytest.mark.parametrize("exchanges", [["events"], []], ids=["to take it", "to drop it"])
def test_a_namesake_under_another_user_cannot_touch_a_buffer(owned, tmp_path_factory, exchanges):
    home, far = owned
    with reviewed(Mesh(tmp_path_factory.mktemp("elsewhere"))) as elsewhere:
        [namesake] = regions(elsewhere, "far")
        namesake.add("bindings", source="events", queue="inbox", routing_key="#")
        namesake.add_upstream(home, url=as_user(home.url, "second"), exchanges=exchanges, queues=["none"])
        elsewhere.start()
        if exchanges:
            home.wait_log("buffer 'amq.link.far' belongs to user 'first'")
            namesake.wait_log("another user")
        publish(home, [b"linked"])
        assert bodies(far.collect("inbox", 1)) == [b"linked"]
        assert far.log.count("link to home is up") == 1
        far.stop()
        publish(home, [b"away"])
        namesake.stop()
        elsewhere.start()
        assert namesake.ready_count("inbox") == 0
    assert bodies(far.start().collect("inbox", 1)) == [b"away"]


def test_a_borrower_keeps_its_buffer_under_a_new_user(owned):
    home, far = owned
    far.stop()
    del home.config["users"][1]
    home.reload()
    publish(home, [b"meanwhile"])
    far.config["upstreams"][0]["url"] = as_user(home.url, "second")
    assert bodies(far.start().collect("inbox", 1)) == [b"meanwhile"]


def test_a_new_node_gets_the_name_of_a_buffer_once_an_administrator_has_deleted_that(owned):
    home, far = owned
    far.stop()
    publish(home, [b"for the old node"])
    far.config["node"]["data_dir"] = "new"
    far.config["upstreams"][0]["url"] = as_user(home.url, "second")
    far.start().bind("inbox", "events", "#")
    far.wait_log("another user")
    home.channel().queue_delete("amq.link.far")
    far.wait_log("link to home is up", 2)
    far.bind("inbox", "events", "a.second.key")  # its bind-ok follows the first
    publish(home, [b"for the new node"])
    assert bodies(far.collect("inbox", 1)) == [b"for the new node"]
