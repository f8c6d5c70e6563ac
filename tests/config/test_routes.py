import re

import pytest

from meshbroker.config.errors import ConfigError
from meshbroker.runtime.net.certificates import Contexts
from tests.support.paths import ROOT

DOCS = ROOT / "docs/guides"
ROUTE = '[[routes]]\nname = "jobs"\nurl = "amqps://ann@hub"\n'
LOCAL = '[[routes]]\nname = "near"\ndirection = "local"\n'


@pytest.mark.parametrize(
    ("keys", "source", "key"),
    [
        ("", "jobs", "jobs"),
        ('queue = "a"', "a", "a"),
        ('to_queue = "b"', "jobs", "b"),
        ('to_exchange = "x"', "jobs", None),
        ('to_exchange = "x"\nrouting_key = ""', "jobs", ""),
    ],
)
def test_a_route_pulls_the_queue_of_its_name_unless_told_otherwise(load_text, keys, source, key):
    (route,) = load_text(ROUTE + keys).routes
    assert (route.direction, route.source, route.destination_key) == ("pull", source, key)


def test_a_route_takes_its_password_as_an_upstream_does(load_text, monkeypatch):
    monkeypatch.setenv("HUB_PASSWORD", "secret")
    (route,) = load_text(ROUTE + 'password_env = "HUB_PASSWORD"').routes
    assert route.url[0].password == "secret"
    assert "secret" not in repr(route)


def test_a_routes_certificate_files_are_checked_at_the_start(load_text):
    with pytest.raises(ConfigError, match=r"routes\[0\].ca_file names a file that cannot be read"):
        Contexts(load_text(ROUTE + 'ca_file = "absent.pem"'))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('direction = "out"', "routes[0].direction is 'out'; use one of: pull, push, local"),
        ('protocol = "1"', "routes[0].protocol is '1'; use one of: 0-9-1, 1.0"),
        ('queue = ""', "routes[0].queue is empty"),
        ('to_queue = "a"\nto_exchange = "b"', "routes[0].to_exchange is set, and so is to_queue"),
        ('routing_key = "k"', "routes[0].routing_key is set without to_exchange"),
        ('vhost = "other"', "routes[0].vhost is 'other', which is not declared"),
        ('key_file = "k.pem"', "routes[0].key_file is set without certificate_file"),
        ('password_file = "absent"', "routes[0].password_file names a file that"),
        ('to_vhost = "/"', "routes[0].to_vhost is for a local route"),
        ('direction = "local"', "routes[0].url is set, but a local route dials nobody"),
        (LOCAL, "routes[1] would move a queue into itself"),
        (LOCAL + 'to_vhost = "gone"', "routes[1].to_vhost is 'gone', which is not declared"),
        (ROUTE, "routes[1].name is 'jobs', a duplicate of routes[0].name"),
    ],
)
def test_a_mistake_in_a_route_is_named(refusal, keys, message):
    assert refusal(ROUTE + keys).startswith(message)


@pytest.mark.parametrize(
    ("page", "counts"), [("routes.md", [(2, 0), (1, 0), (1, 0)]), ("rabbitmq.md", [(0, 1)])]
)
def test_the_examples_in_a_page_load(load_text, page, counts):
    examples = re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert [(len(each.routes), len(each.upstreams)) for each in map(load_text, examples)] == counts
