"""What `check` says of a valid file that other nodes could not borrow from."""

import pytest
import tomli_w

from tests.e2e.federation.test_consent import link_as
from tests.e2e.store.test_stored_formats import DUMPS, restore
from tests.support.ports import HOST, reserved_port

UPSTREAMS = [{"name": "us", "url": "amqp://shared:secret@127.0.0.1:1/"}]


def user(name, **keys):
    return {"name": name, "read": ".*", **keys}


LINKED = [user("link-us", tags=["link"], nodes=["us"])]
EXCHANGES = [{"name": "events"}, {"name": "audit"}]
EVENTS = {"name": "p", "pattern": "^events$", "federated": True}


@pytest.fixture
def hints(cli, tmp_path):
    def hints(**tables):
        with reserved_port() as port:
            config = {"amqp": {"listen": f"{HOST}:{port}"}, "queues": [{"name": "q", "federated": True}]}
            (tmp_path / "node.toml").write_text(tomli_w.dumps(config | tables))
            verdict, *rest = cli("check", "node.toml").text.splitlines()
        assert "is valid" in verdict
        return rest

    return hints


@pytest.mark.parametrize(
    ("tables", "advice"),
    [
        ({"users": [user("link-us")]}, 'set tags = ["link"] and nodes = ["us"]'),
        ({"users": [user("us", tags=["monitoring"])], "upstreams": UPSTREAMS}, '["monitoring", "link"]'),
        ({"users": [user("shared")], "upstreams": UPSTREAMS}, "user 'shared' may open no link"),
        ({"users": [user("app")], "upstreams": UPSTREAMS}, "no user may open a link"),
        ({"users": [user("link-us", tags=["link"])]}, 'set nodes = ["us"]'),
        ({"users": LINKED, "queues": [{"name": "q"}]}, "set federated = true"),
        ({"users": LINKED, "exchanges": [{"name": "events", "type": "topic"}]}, "no copies from 'events'"),
        ({"users": [user("app"), user("fed")], "queues": [], "exchanges": EXCHANGES}, "federated = true"),
        ({"users": LINKED, "exchanges": EXCHANGES, "policies": [EVENTS]}, "no copies from 'audit';"),
        (
            {
                "users": LINKED,
                "exchanges": EXCHANGES,
                "upstreams": [UPSTREAMS[0] | {"exchanges": ["events"]}],
            },
            "no copies from 'audit';",
        ),
    ],
)
def test_check_names_what_to_add_and_still_passes(hints, tables, advice):
    [hint] = hints(**tables)
    assert advice in hint


@pytest.mark.parametrize(
    "tables",
    [
        {"upstreams": UPSTREAMS, "queues": []},
        {"users": [user("app"), user("blink")], "queues": []},
        {"users": LINKED, "upstreams": UPSTREAMS},
        {"users": LINKED, "exchanges": [{"name": "events", "type": "topic", "federated": False}]},
        {"users": [user("us", tags=["link"])], "upstreams": UPSTREAMS},
        {"users": LINKED, "queues": [], "upstreams": [UPSTREAMS[0] | {"exchanges": ["events"]}]},
        {"users": LINKED, "queues": [], "policies": [{"name": "p", "pattern": "", "federated": True}]},
    ],
)
def test_a_file_that_lacks_nothing_gets_no_hint(hints, tables):
    assert hints(**tables) == []


def test_check_names_each_exchange_that_the_store_says_a_neighbour_takes(hints, mesh):
    home, far = mesh.node("home"), mesh.node("far")
    home.add("policies", name="all", pattern="", federated=True)
    link_as(far, home, "fed", exchanges=["#"])
    mesh.start()
    for node in (home, far):
        for exchange in ("events", "audit", "idle"):
            node.channel().exchange_declare(exchange, durable=True)
    for exchange in ("events", "audit"):
        far.bind(far.declare("inbox"), exchange)
    channel = home.channel()
    channel.exchange_declare("federation: idle", "x-federation-upstream", durable=True, internal=True)
    channel.exchange_bind("federation: idle", "idle")
    file = {"node": {"data_dir": str(home.data_dir)}, "users": [user("fed")], "queues": []}
    while_running = hints(**file)[-1]
    assert "no user may open a link" in while_running

    home.stop()
    before = {each.name: each.read_bytes() for each in home.data_dir.iterdir()}
    tag, audit, idle = hints(**file, policies=[EVENTS])
    assert tag.endswith('set tags = ["link"] and nodes = ["far"]')
    assert "far will get no copies from exchange 'audit'" in audit
    assert "RabbitMQ's federation plugin will get no copies from exchange 'idle'" in idle
    file["users"] = [user("fed", tags=["link"], nodes=["far"])]
    assert hints(**file, policies=[EVENTS, {"name": "rest", "pattern": "", "federated": False}]) == []
    assert {each.name: each.read_bytes() for each in home.data_dir.iterdir()} == before


def test_check_reads_a_store_of_format_1(hints, mesh):
    home = mesh.node("home")
    restore(home, (DUMPS / "1.sql").read_text())
    [hint] = hints(node={"data_dir": str(home.data_dir)}, users=LINKED)
    assert "far will get no copies from exchange 'events'" in hint
