import re

from meshbroker.config.load import load
from meshbroker.config.settings import Settings
from meshbroker.config.structure import all_keys
from tests.support.paths import ROOT

REFERENCE = (ROOT / "docs/reference/configuration.md").read_text("utf-8")


def test_the_reference_describes_every_key_and_no_other():
    described = re.findall(r"^(?:\| `|## `\[+)(\w+)\]*`", REFERENCE, re.MULTILINE)
    assert sorted(described) == sorted(all_keys(Settings))


def test_the_examples_in_the_reference_load(load_text, tmp_path):
    (tmp_path / "eu-west.password").write_text("guest")
    examples = re.findall(r"```toml\n(.*?)```", REFERENCE, re.DOTALL)
    first, topology, shared, last = map(load_text, examples)
    assert (shared.upstreams[0].url[0].user, shared.upstreams[0].priority) == ("link-local", -1)
    assert [first.upstreams[0].name, last.upstreams[0].name] == ["eu-west", "eu-west"]
    assert (len(topology.bindings), len(topology.policies)) == (1, 1)


def test_the_examples_in_the_security_page_load(load_text, monkeypatch):
    monkeypatch.setenv("APP_PASSWORD", "secret")
    monkeypatch.setenv("EUROPE_PASSWORD", "secret")
    page = (ROOT / "docs/guides/security.md").read_text("utf-8")
    examples = map(load_text, re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    simple, vhosts, topics, home, borrower, europe = examples
    assert [each.exchange for each in topics.users[0].topics_in("/")] == ["amq.topic"]
    assert [len(each.users[0].grants) for each in (simple, vhosts, home)] == [1, 2, 1]
    assert borrower.upstreams[0].url[0].external
    assert europe.policies[0].lend_to == europe.users[0].nodes


def test_the_sample_file_loads_as_it_is_and_with_its_keys_uncommented(load_text, monkeypatch):
    monkeypatch.setenv("EU_EAST_PASSWORD", "guest")
    monkeypatch.setenv("APP_PASSWORD", "secret")
    sample = (ROOT / "deploy/node.toml").read_text("utf-8")
    plain = load_text(sample)
    full = load_text(re.sub(r"^# (?=\w+ = |\[)", "", sample, flags=re.MULTILINE))
    assert (len(plain.upstreams), len(full.upstreams)) == (0, 1)
    assert full.limits == plain.limits


def test_the_example_mesh_is_full_and_ranks_atlantic_links_last():
    nodes = {path.stem: load(path) for path in (ROOT / "examples/eu-us-mesh").glob("*.toml")}
    assert set(nodes) == {"eu-west", "eu-east", "us-central"}
    for name, settings in nodes.items():
        assert settings.node.name == name
        assert {each.name: (each.url[0].port, each.priority) for each in settings.upstreams} == {
            other: (nodes[other].amqp.listen.port, -1 if "us-central" in (name, other) else 0)
            for other in nodes.keys() - {name}
        }
