import signal
import socket
import sys
import time

import pytest
import yaml

from meshbroker.config.load import ConfigError, load
from meshbroker.runtime.databases import database_of
from tests.e2e.runtime.failover.helpers import file_of, run, start
from tests.support.clients import batch, bodies, flagged
from tests.support.paths import ROOT
from tests.support.ports import HOST
from tests.support.postgres import PASSWORD


def test_a_standby_says_so_follows_reloads_and_takes_over_at_sigterm(pair, database):
    first, second = (member.serve_http() for member in pair)
    second.config["node"] |= {"store": database.replace(f":{PASSWORD}", ""), "store_password_env": "SECRET"}
    second.environment["SECRET"] = PASSWORD
    start(first, second)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((HOST, second.port))
    ready = second.api.send("GET", "/ready")
    assert (ready.status, ready.json) == (503, {"status": "standby"})
    assert second.api.get("/health") == first.api.get("/ready") == {"status": "ok"}
    status = run("status", "--config", file_of(second))
    assert status.returncode == 1 and "is a standby: another process leads" in status.stderr
    assert ("meshbroker_disk_free_bytes",) not in first.api.metrics()

    with file_of(second).open("a") as file:
        file.write('[[queues]]\nname = "added"\n')
    second.process.send_signal(signal.SIGHUP)
    second.wait_log("queue 'added': added")
    first.publish("orders", batch("m", 3))
    assert batch("m", 3)[2] in first.api.send("GET", "/api/backup").body
    stopped_at = time.monotonic()
    first.stop()
    second.wait_ready()
    print(f"service was back {time.monotonic() - stopped_at:.2f} s after SIGTERM")
    assert "lease" not in second.log
    deliveries = second.drain("orders")
    assert bodies(deliveries) == batch("m", 3) and not flagged(deliveries)
    assert second.has_queue("added") and second.api.get("/ready") == {"status": "ok"}


def test_in_a_shared_data_folder_commands_find_the_leader(pair):
    first, second = (member.serve_http() for member in pair)
    second.config["node"]["data_dir"] = str(first.data_dir)
    start(first, second)
    assert first.api.get("/ready") == {"status": "ok"}
    second.stop()
    assert first.api.get("/ready") == {"status": "ok"}


@pytest.mark.parametrize(
    "store",
    [
        f"postgresql://u:a@{PASSWORD}@{HOST}/d",
        f"postgresql://u:{PASSWORD}/a@{HOST}/d",
        f"postgresql://u:{PASSWORD}%zz@{HOST}/d",
        f"postgresql://{HOST}:{PASSWORD}",
        f"mysql://u:{PASSWORD}@{HOST}/d",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(tmp_path, store):
    (tmp_path / "node.toml").write_text(f'node.store = "{store}"')
    with pytest.raises(ConfigError, match=r"node\.store") as caught:
        database_of(load(tmp_path / "node.toml"))
    assert PASSWORD not in str(caught.value)


def test_without_psycopg_the_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "node.toml").write_text(f'node.store = "postgresql://{HOST}/d"')
    monkeypatch.delitem(sys.modules, "meshbroker.store.postgres.session")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[postgres\]'"):
        database_of(load(tmp_path / "node.toml"))


def test_the_shipped_pair_listens_where_its_compose_file_publishes(monkeypatch):
    folder = ROOT / "deploy/failover"
    services = yaml.safe_load((folder / "compose.yaml").read_text())["services"]
    for variable in services["first"]["environment"]:
        monkeypatch.setenv(variable, PASSWORD)
    settings = load(folder / "node.toml")
    assert str(database_of(settings)) == "the database 'meshbroker' at postgres" and "postgres" in services
    for name in ("first", "second"):
        published = [int(ports.split(":")[2]) for ports in services[name]["ports"]]
        assert published == [settings.amqp.listen.port, settings.http.listen.port]
