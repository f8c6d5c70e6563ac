"""Seeing the whole mesh from one node: `status --mesh`, `queue list --mesh`, `holders` and `find`."""

import base64
import json
from contextlib import ExitStack

from tests.e2e.amqp10.conftest import connect  # noqa: F401
from tests.e2e.auth.helpers import PASSWORD, add_user
from tests.e2e.cli.test_init import channel, free_ports, start
from tests.e2e.federation.test_consent import GUEST, link_as, restrict
from tests.e2e.manage.test_mesh import hold
from tests.support.api import path
from tests.support.clients import consume, persistent, pump, take
from tests.support.waiting import wait_until

OBSERVER = ("link", "observer")
FIND = path("queues", "/", "orders", "find")
HOLDERS = path("queues", "/", "orders", "holders")


def regions_of(answer):
    return {each["name"]: each for each in answer["regions"]}


def states_of(answer):
    return {each["name"]: each["state"] for each in answer["regions"]}


def orders(node, numbers, exchange="", key="orders", **headers):
    for number in numbers:
        properties = persistent(headers={"order": number, **headers})
        node.publish(key, [b"order %d" % number], exchange=exchange, properties=properties)


def find(api, queue="orders", **body):
    """Every page, as one answer."""
    messages, cursor = [], None
    while True:
        answer = api.do("POST", path("queues", "/", queue, "find"), body | {"cursor": cursor})
        assert len(answer["messages"]) <= body.get("limit", 100)
        messages += answer["messages"]
        if (cursor := answer["cursor"]) is None:
            return answer | {"messages": messages}


def numbers_of(answer):
    return [each["properties"]["headers"]["order"] for each in answer["messages"]]


def queues_of(api):
    return {each["name"]: each for each in api.get("/api/mesh/queues")["queues"]}


def test_each_command_sees_a_mesh_that_init_made(cli, tmp_path):
    names, folder = ["eu-west", "eu-east", "us"], tmp_path / "mesh"

    def at(name, *arguments):
        return cli(*arguments, "--config", folder / name / "node.toml")

    with ExitStack() as stack:
        port = free_ports(stack, 6)
        assert cli("init", *names, "--queue=orders", f"--port={port}", f"--http-port={port + 3}").text
        start(stack, folder, names)
        for name in names:
            wait_until(lambda name=name: at(name, "status").status == 0, f"{name}'s API")
        west, _, us = (channel(stack, port + n, "app", folder / "secrets/app.password") for n in range(3))
        west.queue_declare("private", durable=True)
        west.basic_publish("", "private", b"secret")
        for number in range(4710, 4713):
            west.basic_publish("", "orders", b"order %d" % number, persistent(headers={"order": number}))
        received = consume(us, "orders", consumer_tag="packer" * 20)
        wait_until(pump(us, lambda: len(received) == 3), "the loans")

        status = at("eu-east", "status", "--mesh")
        assert status.text.endswith("no problems\n")
        assert status.row("eu-west")[-7:] == ["2/2", "2", "1", "3", "3", "0", "0"]
        assert status.row("us")[-5:] == ["0", "0", "0", "3", "1"]
        assert status.row("(total)") == ["(total)", "1", "3", "3", "3", "1"]

        listed = at("eu-east", "queue", "list", "--mesh")
        assert ["orders", "(total)", "0", "3", "3", "3", "1"] in map(str.split, listed.text.splitlines())
        assert listed.row("private") == ["private", "eu-west", "1", "0", "0", "0", "0"]
        assert at("us", "queue", "list", "--mesh", "--json").json["totals"]["messages"] == 4

        held = at("eu-east", "holders", "orders")
        assert (held.row("us")[:4], held.row("us")[5]) == (["us", ("packer" * 8)[:-1] + "…", "3", "3"], "app")
        heading, line = held.text.splitlines()[:2]
        assert heading.index("USER") == line.index("app")
        assert held.row("eu-west")[:3] == ["eu-west", "us", "3"]
        assert "in any region" in at("us", "holders", "nothing").failure(5)

        found = at("eu-east", "find", "orders", "--where", "order = 4711", "--mesh")
        assert found.row("eu-west")[:4] == ["eu-west", "lent", "to", "us"]
        assert found.text.endswith('{"order": 4711}  order 4711\n\nfound 1 in 3 messages\n')
        assert at("eu-east", "find", "orders", "--where", "order = 4711").status == 8
        some = at("us", "find", "orders", "--mesh", "--limit", 2, "--json").json
        assert (numbers_of(some), some["more"]) == ([4710, 4711], True)
        private = at("us", "find", "private", "--mesh")
        assert (private.status, b"secret" in private.data) == (6, False)
        assert b"eu-west is refused: it would not lend the queue" in private.data
        assert "selector" in at("us", "find", "orders", "--where", "order =").failure(1)

        assert at("eu-east", "drain").text
        for shown in (at("eu-east", "status"), at("us", "status", "--mesh")):
            assert "eu-east is draining" in shown.text


def test_a_region_counts_once_by_any_way_and_is_never_zero_without_one(mesh, cli):
    far, left, right, here = (
        mesh.node(name, federated=["orders"]) for name in ("far", "left", "right", "here")
    )
    far.config["http"] = {"enabled": False}
    ways = [mesh.link(left, far), mesh.link(right, far), mesh.link(here, far)]
    here.add_upstream(left)
    here.add_upstream(right)
    mesh.start()
    orders(far, range(5))

    def far_region():
        answer = here.api.get("/api/mesh/regions")
        assert answer["totals"]["messages"] == (5 if answer["complete"] else 0)
        return regions_of(answer)["far"]

    assert (far_region()["via"], far_region()["totals"]["messages_ready"]) == ([], 5)
    ways.pop().cut()
    assert (far_region()["state"], far_region()["via"]) == ("up", ["left"])
    assert queues_of(here.api)["orders"]["messages"] == 5
    assert states_of(find(here.api, mesh=True))["far"] == "refused"  # max_hops is 1, so it could not borrow

    for way in ways:
        way.cut()
    assert (far_region()["state"], far_region()["totals"]) == ("unreachable", None)
    status = cli("status", "--mesh", at=here)
    assert (status.status, status.row("far")) == (6, ["far", "unreachable", *"?" * 9])
    assert b"(at least)" in status.data
    listed = cli("queue", "list", "--mesh", at=here)
    assert listed.status == 6
    assert ["orders", "far", *"?????"] in map(str.split, listed.data.decode().splitlines())
    assert cli("holders", "orders", at=here).status == cli("find", "orders", "--mesh", at=here).status == 6
    assert states_of(left.api.get("/api/mesh/regions"))["here"] == "unlinked"


def test_a_link_is_told_what_it_could_borrow_and_an_observer_figures_too(mesh):
    far, home, here = (mesh.node(name, federated=["orders"]) for name in ("far", "home", "here"))
    link_as(home, far, tags=OBSERVER, nodes=["home"], max_hops=2)
    link_as(here, home, nodes=["here"])
    home.add_queue("private")
    home.add("bindings", source="amq.fanout", queue="orders")
    restrict(home, "fanout", "eu-*")
    mesh.start()
    orders(home, [1])
    orders(home, [2], exchange="amq.fanout")
    orders(home, [3], key="private")
    orders(far, [4])
    take(home.channel(), "private")
    private_holders = path("queues", "/", "private", "holders")

    answer = here.api.get("/api/mesh/regions")
    assert (states_of(answer), answer["complete"]) == ({"here": "up", "home": "partial"}, False)
    assert "'link' needs the tag observer" in regions_of(answer)["home"]["reason"]
    assert (answer["totals"]["messages"], list(queues_of(here.api))) == (2, ["orders"])
    assert here.api.get(private_holders)["holders"] == []
    found = find(here.api, mesh=True)
    assert (numbers_of(found), regions_of(found)["home"]["withheld"]) == ([4, 1], 1)
    assert regions_of(find(here.api, mesh=True, where="order = 99"))["home"]["withheld"] == 1

    home.config["users"][-1]["tags"] = OBSERVER
    home.reload()
    assert states_of(here.api.get("/api/mesh/regions")) == {"here": "up", "far": "up", "home": "up"}
    assert queues_of(here.api)["private"]["messages_unacknowledged"] == 1
    [holder] = here.api.get(private_holders)["holders"]
    assert (holder["messages"], holder["user"], holder["peer"]) == (1, None, None)
    found = find(here.api, "private", mesh=True)
    assert (found["messages"], states_of(found)["home"]) == ([], "refused")
    assert home.api.as_user("link", "guest").send("GET", "/api/mesh/regions").status == 401

    home.config["users"][-1]["read"] = "^$"
    home.reload()
    found = find(here.api, mesh=True)
    assert (found["messages"], states_of(found)) == ([], {"here": "up", "far": "refused", "home": "refused"})


def test_what_a_partial_region_does_not_tell_is_not_shown_as_zero(mesh, cli):
    home, here = (mesh.node(name, federated=["orders"]) for name in ("home", "here"))
    link_as(here, home, nodes=["here"])
    for node in (home, here):
        node.add_queue("private")
    mesh.start()

    def rows(*command):
        return [line.split() for line in cli(*command, "--mesh", at=here).data.decode().splitlines()]

    assert [row[4] for row in rows("status") if row[:2] == ["home", "partial"]] == ["?"]
    queues = rows("queue", "list")
    assert ["private", "home", *"?????"] in queues
    assert [row for row in queues if row[:2] == ["orders", "home"]] == [["orders", "home", *"00000"]]


def test_answers_are_filtered_by_what_the_caller_may_see(mesh):
    home, here = (mesh.node(name, federated=["orders"]) for name in ("home", "here"))
    for node in (home, here):
        node.config["vhosts"] = [{"name": "/"}, {"name": "team"}]
    home.add_queue("theirs", vhost="team")
    here.add_upstream(home)
    here.add_upstream(home, vhost="team", url=home.url + "team")
    add_user(here, "guest", password_hash=GUEST, tags=["management"], read="^mine$", configure=".*")
    add_user(here, "watcher", tags=["monitoring"], read="")
    mesh.start()
    orders(home, [1])
    take(home.channel(), "orders")
    guest, watcher = here.api.as_user("guest", "guest"), here.api.as_user("watcher", PASSWORD)

    assert (list(queues_of(guest)), list(queues_of(watcher))) == (["orders"], ["orders", "theirs"])
    assert "team" not in json.dumps(guest.get("/api/mesh/regions"))
    assert guest.send("GET", "/api/mesh/queues/team").status == 404
    assert [api.get(HOLDERS)["holders"][0]["user"] for api in (guest, watcher)] == [None, "guest"]
    assert [api.send("POST", FIND, {"mesh": True}).status for api in (guest, watcher)] == [401, 401]


def test_holders_names_both_protocols_gets_and_the_rest_the_longest_first(mesh, connect):  # noqa: F811
    node = mesh.node("solo", federated=["orders"]).start()
    orders(node, range(6))
    connect(node).receiver("orders", name="modern").get()
    take(node.channel(), "orders")
    hold(node, "orders", prefetch=2, consumer_tag="classic")
    node.wait_ready_count("orders", 2)
    node.api.do("POST", path("queues", "/", "orders", "hold"), {"count": 1})
    rows = node.api.get(HOLDERS)["holders"]
    assert [(each["kind"], each["consumer_tag"], each["protocol"], each["messages"]) for each in rows] == [
        ("consumer", "modern", "AMQP 1-0", 1),
        ("get", None, "AMQP 0-9-1", 1),
        ("consumer", "classic", "AMQP 0-9-1", 2),
        ("other", None, None, 1),
    ]
    assert 0 < rows[0]["oldest_s"] <= node.api.get("/api/mesh/regions")["regions"][0]["uptime_s"]


def test_find_tells_each_state_and_changes_nothing(mesh):
    node = mesh.node("solo")
    node.add_queue("orders", arguments={"x-retry-delays": [3_600_000]})
    node.add_queue("other")
    node.add("exchanges", name="later", type="x-delayed-message", arguments={"x-delayed-type": "direct"})
    for queue in ("orders", "other"):
        node.add("bindings", source="later", queue=queue, routing_key=queue)
    node.start()
    orders(node, range(3))
    orders(node, [3], exchange="later", **{"x-delay": 3_600_000})
    orders(node, [4], exchange="later", key="other", **{"x-delay": 3_600_000})
    worker = node.channel()
    first, _ = take(worker, "orders"), take(worker, "orders")
    worker.basic_nack(first.method.delivery_tag)
    wait_until(lambda: node.api.queue("orders")["messages_backing_off"] == 1, "the back-off")

    found = find(node.api, limit=1)
    assert numbers_of(found) == [0, 1, 2, 3]
    assert [each["state"] for each in found["messages"]] == ["backing_off", "unacked", "ready", "delayed"]
    assert [each["due_in_s"] is not None for each in found["messages"]] == [True, False, False, True]
    assert found["messages"][1]["held_by"] == "solo"
    assert numbers_of(find(node.api, where="order > 1")) == [3, 2]
    third = take(worker, "orders")
    assert (third.body, third.method.redelivered) == (b"order 2", False)

    for body in ({"where": "order ="}, {"cursor": "x"}, {"cursor": "e30="}, {"limit": 0}):
        assert node.api.send("POST", FIND, body).status == 400
    assert node.api.send("POST", path("queues", "/", "nothing", "find"), {}).status == 404


def test_deep_queues_large_messages_and_long_lists_cross_a_link_in_pages(mesh):
    home, here = mesh.node("home"), mesh.node("here")
    home.config["limits"] = {"memory_bytes": 4 << 20}
    home.add_queue("orders", federated=True, arguments={"x-max-priority": 1})
    names = [f"{number:04}".ljust(250, "q") for number in range(800)]
    for name in names:
        home.add_queue(name)
    here.add_upstream(home)
    mesh.start()
    publisher = home.channel()
    for number in range(3000):
        properties = persistent(headers={"order": number}, priority=number // 2999)
        publisher.basic_publish("", "orders", bytes(2000), properties)
    home.wait_ready_count("orders", 3000)
    home.publish("orders", [b"large" * 500_000], properties=persistent(headers={"order": 3000}))

    assert list(queues_of(here.api)) == [*names, "orders"]
    page = here.api.get("/api/mesh/queues?sort=messages&sort_reverse=true&page=1&page_size=1")["queues"]
    assert (page["page_count"], page["items"][0]["name"]) == (801, "orders")
    assert numbers_of(find(here.api, mesh=True, limit=1000)) == [2999, *range(2999), 3000]
    found = find(here.api, mesh=True, where="order = 1500 OR order = 3000", truncate=10)
    assert (numbers_of(found), found["scanned"]) == ([1500, 3000], 3001)
    assert (found["messages"][1]["payload"], found["messages"][1]["payload_bytes"]) == (
        "largelarge",
        2_500_000,
    )

    # The caller writes the cursor, so one that is too large for a link must not cost the link.
    at = {
        "region": "home",
        "vhost": "/",
        "scanned": 0,
        "withheld": 0,
        "exists": True,
        "mark": {"": "x" * 150_000},
    }
    cursor = base64.urlsafe_b64encode(json.dumps([at]).encode()).decode()
    assert states_of(here.api.do("POST", FIND, {"mesh": True, "cursor": cursor}))["home"] == "refused"
    assert here.api.get("/api/mesh")["links"][0]["reconnects"] == 0
