"""The listener's life, and what only a node of its own can show."""

import json
import re
import socket
import sqlite3
import ssl
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
import trustme

from meshbroker.config.load import ConfigError, load
from meshbroker.runtime.http.connections import MOST_CONNECTIONS
from tests.support.api import Api, basic, path
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT_S, wait_until


@pytest.fixture
def solo(mesh):
    return mesh.node("solo").serve_http()


def test_what_was_answered_survives_a_kill_and_the_token_does_not(solo):
    api = solo.start().api
    file = solo.data_dir / "http.json"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    old_token = json.loads(file.read_text())["token"]
    api.do("PUT", path("queues", "/", "kept"), {"durable": True})
    api.do("POST", path("bindings", "/", "e", "amq.direct", "q", "kept"), {"routing_key": "k"})
    api.publish("kept", "safe", delivery_mode=2)
    solo.kill()
    api = solo.start().api
    assert [each["payload"] for each in api.messages("kept")] == ["safe"]
    assert api.get(path("exchanges", "/", "amq.direct", "bindings", "source"))[0]["routing_key"] == "k"
    assert api.send("GET", "/api/whoami", Authorization=f"Bearer {old_token}").status == 401
    solo.stop()
    assert not file.exists()


def test_a_taken_default_port_gives_way_and_names_the_setting(solo):
    del solo.config["http"]
    with ExitStack() as stack:
        with suppress(OSError):  # then something else has taken it
            stack.enter_context(socket.create_server((HOST, 15672)))
        assert "set http.listen" in solo.start().wait_log("cannot serve HTTP on 127.0.0.1:15672")
    assert solo.api.port != 15672
    assert solo.api.get("/api/mesh")["node"] == "solo"


def test_a_taken_port_that_the_file_names_stops_the_start(solo):
    with socket.create_server((HOST, 0)) as taken:
        solo.serve_http(listen=f"{HOST}:{taken.getsockname()[1]}").launch()
        assert solo.wait_exit() != 0
    assert "http.listen is 127.0.0.1" in solo.log


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ('listen = "0.0.0.0:15672"', "http.listen is 0.0.0.0:15672, beyond loopback, and there are no users"),
        ('key_file = "a"', "http.key_file is set without certificate_file"),
        ('hosts = ["https://a"]', "must be a host name alone"),
    ],
)
def test_a_bad_http_table_is_refused(tmp_path, setting, complaint):
    (tmp_path / "node.toml").write_text(f"[http]\n{setting}\n")
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path / "node.toml")


def test_https_serves_users_and_takes_a_renewed_certificate(mesh, solo, tmp_path):
    file = tmp_path / "node.pem"

    def issue():
        authority, context = trustme.CA(), ssl.create_default_context()
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(file)
        authority.configure_trust(context)
        return Api(port, basic("guest", "guest"), context)

    port = mesh.free_port()
    first = issue()
    solo.serve_http(listen=f"{HOST}:{port}", certificate_file=str(file), key_file=str(file)).start()
    assert first.get("/api/whoami")["name"] == "guest"
    assert "only the node's token" in solo.api.as_user("guest", "guest").send("GET", "/api/whoami").reason
    second = issue()
    assert solo.api.do("POST", "/api/reload") == {"changes": [f"certificate file {file}: changed"]}
    assert second.get("/api/whoami")["name"] == "guest"
    with pytest.raises(ssl.SSLCertVerificationError):
        first.get("/api/whoami")
    file.write_text("")
    assert "http.certificate_file" in solo.api.send("POST", "/api/reload").reason


def test_a_backup_is_a_whole_store_and_leaves_nothing_behind(api, node, queue, tmp_path):
    before = set(node.data_dir.iterdir())
    (tmp_path / "copy").write_bytes(api.send("GET", "/api/backup").body)
    with closing(sqlite3.connect(tmp_path / "copy")) as copy:
        assert any(queue.encode() in row[0] for row in copy.execute("select key from definitions"))
    assert set(node.data_dir.iterdir()) == before


def test_an_alarm_shows_everywhere_and_leaves_the_node_ready(solo):
    solo.config["limits"] = {"min_free_disk_bytes": 2**62}
    solo.add_queue("orders")
    api = solo.start().api
    check = api.send("GET", "/api/health/checks/alarms")
    assert (check.status, check.json["alarms"]) == (503, [{"node": "solo", "resource": "disk"}])
    assert api.send("GET", path("aliveness-test", "/")).status == 503
    assert "limits.min_free_disk_bytes" in api.get("/api/mesh")["alarms"][0]
    assert api.get("/api/nodes/solo")["disk_free_alarm"]
    assert [api.metrics()["meshbroker_alarm", kind] for kind in ("disk", "memory")] == [1, 0]
    line = api.get(path("explain", "/", "orders"))["lines"][0]
    assert (line["level"], line["text"][:35]) == ("problem", "publishers are blocked; low on disk")
    body = {"routing_key": "orders", "payload": ""}
    assert api.send("POST", path("exchanges", "/", "", "publish"), body).status == 503
    assert api.send("GET", "/ready").status == 200


def test_bad_and_idle_clients_cost_only_their_own_connections(solo):
    solo.add_queue("big")
    api = solo.start().api
    solo.publish("big", [bytes(12 << 20)], properties=None)

    def connect(data):
        client = stack.enter_context(socket.create_connection((HOST, api.port), TIMEOUT_S))
        client.sendall(data)
        return client

    def is_served():
        with suppress(ConnectionError):
            return api.send("GET", "/health").status == 200

    with ExitStack() as stack:
        for _ in range(MOST_CONNECTIONS):
            connect(b"")
        assert connect(b"").recv(1) == b""
    wait_until(is_served, "the closed connections' places", 5)
    with ExitStack() as stack:
        assert connect(b"AMQP\0\0\x09\x01\r\n\r\n").recv(12) == b"HTTP/1.1 400"
        body = '{"ackmode":"ack_requeue_true"}'
        head = f"Host: {HOST}\r\nAuthorization: {basic('guest', 'guest')}\r\nContent-Type: application/json"
        request = f"POST /api/queues/%2F/big/get HTTP/1.1\r\n{head}\r\nContent-Length: {len(body)}\r\n\r\n"
        connect(request.encode())  # its body never comes
        assert connect((request + body).encode()).recv(12) == b"HTTP/1.1 200"  # and it reads no more
        assert is_served()
        solo.stop()


def test_messages_move_while_10000_queues_are_listed_or_scraped(solo):
    api = solo.start().api
    api.do("POST", "/api/definitions", {"queues": [{"name": f"q{n}", "vhost": "/"} for n in range(10_000)]})
    channel = solo.channel()
    channel.confirm_delivery()

    # The first and the last queue get a message in turn. An answer that was made without a pause would
    # show them at most one apart.
    def publish_during(read):
        for name in ("q0", "q9999"):
            channel.queue_purge(name)
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(read)
            while not answer.done():
                for name in ("q0", "q9999"):
                    channel.basic_publish("", name, b"")
            return answer.result()

    rows = publish_during(lambda: api.send("GET", "/api/queues")).json
    assert len(rows) == 10_000
    assert rows[-1]["messages"] - rows[0]["messages"] >= 3
    text = publish_during(lambda: api.send("GET", "/metrics")).body.decode()
    ready = re.findall(r"^meshbroker_queue_messages_ready\{.*\} (.*)", text, re.MULTILINE)
    assert (len(ready), text.count("# TYPE meshbroker_queue_messages_ready ")) == (10_000, 1)
    assert float(ready[-1]) - float(ready[0]) >= 3
