from dataclasses import replace
from pathlib import Path

import pytest

from meshbroker.config.addresses import Address, Url
from meshbroker.config.load import defaults, load
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.config.settings import AmqpSettings, HttpSettings, LimitSettings, NodeSettings, Settings
from meshbroker.config.topology import QueueSettings

EVERY_TABLE = """
[node]
name = "us-central"
data_dir = "data/zürich"

[amqp]
listen = "127.0.0.1:5683"

[http]
listen = "127.0.0.1:15683"

[limits]
max_message_bytes = 1024
handshake_s = 2

[[queues]]
name = "orders"
federated = true

[[queues]]
name = "audit"

[[upstreams]]
name = "eu-west"
url = "amqp://link:secret@127.0.0.1:5681/"
priority = -1
queues = ["jobs.#"]
exchanges = ["events.#"]
exclude = ["#.local"]
max_hops = 2
overflow = true

[[upstreams]]
name = "eu-east"
url = ["amqp://a", "amqp://b"]
exchanges = []
max_hops = 1
"""


def test_every_key_reaches_its_setting(load_text, tmp_path):
    assert load_text(EVERY_TABLE) == Settings(
        node=NodeSettings("us-central", tmp_path / "data/zürich"),
        amqp=AmqpSettings(Address("127.0.0.1", 5683)),
        http=HttpSettings(Address("127.0.0.1", 15683)),
        limits=LimitSettings(max_message_bytes=1024, handshake_s=2.0),
        queues=(QueueSettings("orders", federated=True), QueueSettings("audit", federated=None)),
        upstreams=(
            UpstreamSettings(
                "eu-west",
                (Url("127.0.0.1", 5681, "link", "secret"),),
                priority=-1,
                queues=("jobs.#",),
                exchanges=("events.#",),
                exclude=("#.local",),
                max_hops=2,
                overflow=True,
            ),
            UpstreamSettings("eu-east", (Url("a"), Url("b"))),
        ),
        source=tmp_path / "node.toml",
    )


def test_a_file_saved_on_windows_means_the_same(load_text):
    assert load_text(EVERY_TABLE.replace("\n", "\r\n").encode("utf-8-sig")) == load_text(EVERY_TABLE)


def test_with_no_file_a_node_is_on_loopback_with_its_data_under_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = defaults()
    assert settings.node == NodeSettings("local", tmp_path / "meshbroker-data/local")
    assert settings.amqp.listen == Address("127.0.0.1", 5672)
    assert settings.limits == LimitSettings(max_message_bytes=16 * 2**20, handshake_s=10)
    assert settings.http.address == Address("127.0.0.1", 15672)
    assert settings.source is None


def test_an_empty_file_gives_the_defaults(load_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert replace(load_text(""), source=None) == defaults()


def test_the_default_data_folder_is_beside_the_file_and_named_after_the_node(tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/node.toml").write_text('node.name = "eu-west"')
    monkeypatch.chdir(tmp_path)
    assert load(Path("etc/node.toml")).node.data_dir == tmp_path / "etc/meshbroker-data/eu-west"


@pytest.mark.parametrize(("written", "meant"), [("/srv/mq", "/srv/mq"), ("~/mq", "/home/someone/mq")])
def test_an_absolute_or_home_path_does_not_start_at_the_file(load_text, monkeypatch, written, meant):
    monkeypatch.setenv("HOME", "/home/someone")
    assert load_text(f'node.data_dir = "{written}"').node.data_dir == Path(meant)
