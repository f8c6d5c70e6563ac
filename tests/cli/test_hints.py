"""What `check` says of a valid file that other nodes could not borrow from."""

import pytest
import tomli_w

from tests.support.ports import HOST, reserved_port

UPSTREAMS = [{"name": "us", "url": "amqp://shared:secret@127.0.0.1:1/"}]


def user(name, **keys):
    return {"name": name, "read": ".*", **keys}


LINKED = [user("link-us", tags=["link"], nodes=["us"])]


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
