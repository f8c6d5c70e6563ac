"""What RabbitMQ's monitoring tools, probes and typed clients read."""

import os
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection

import pika
import pytest
import trustme

from meshbroker.version import RABBITMQ_VERSION, VERSION
from tests.support.api import path
from tests.support.clients import PERSISTENT
from tests.support.mesh import Mesh, reviewed
from tests.support.ports import HOST
from tests.support.syncs import LINUX_ONLY
from tests.support.waiting import TIMEOUT_S, wait_until


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    with reviewed(Mesh(folder)) as mesh:
        node = mesh.node("watched").serve_http()
        pem = str(folder / "node.pem")
        issued = trustme.CA().issue_cert(HOST, not_after=datetime.now(UTC) + timedelta(days=10))
        issued.private_key_and_cert_chain_pem.write_to_path(pem)
        node.config["tls"] = {"listen": f"{HOST}:0", "certificate_file": pem, "key_file": pem}
        node.config["limits"] = {"max_connections": 2}
        url = f"amqp://link:secret@{HOST}:{mesh.free_port()}/"
        node.add("upstreams", name="away", url=url)
        node.add("routes", name="moved", url=url)
        node.add_queue("moved")
        yield node.start()


def check(node, name):
    reply = node.api.send("GET", f"/api/health/checks/{name}")
    assert (reply.status, reply.json["status"]) in {(200, "ok"), (503, "failed")}
    return reply.json


def test_the_overview_and_the_node_have_what_tools_require(watched):
    api = watched.api
    overview = api.get("/api/overview")
    assert (overview["rabbitmq_version"], overview["product_version"]) == (RABBITMQ_VERSION, VERSION)
    assert (overview["disable_stats"], overview["contexts"][0]["port"]) == (False, str(api.port))
    assert {each["name"]: each["state"] for each in api.get("/api/feature-flags")}[
        "stream_queue"
    ] == "enabled"
    [node] = api.get("/api/nodes")
    assert (node["os_pid"], node["processors"]) == (str(watched.process.pid), os.cpu_count())
    kinds = {"run_queue": int, "proc_total": int, "rates_mode": str, "enabled_plugins": list}
    assert {name: type(node[name]) for name in kinds} == kinds
    memory = api.get("/api/nodes/watched/memory")["memory"]
    assert sum(each for each in memory.values() if isinstance(each, int)) == memory["total"]["rss"]
    assert api.get("/api/nodes/watched?memory=true")["memory"].keys() == memory.keys()
    assert api.send("GET", "/api/nodes/other/memory").status == 404


def test_an_answer_has_its_phrase_and_an_offer_of_http2_is_declined(watched):
    with closing(HTTPConnection(HOST, watched.api.port, timeout=TIMEOUT_S)) as connection:
        offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
        for target, expected in (("/health", (200, "OK")), ("/api/overview", (401, "Unauthorized"))) * 2:
            connection.request("GET", target, headers=offer)
            with connection.getresponse() as response:
                assert (response.status, response.reason) == expected
                response.read()


def test_probes_see_the_real_listeners_and_certificates(watched):
    api = watched.api
    for target in ("healthchecks/node", "healthchecks/node/watched", "aliveness-test/%2F"):
        assert api.get(f"/api/{target}") == {"status": "ok"}
    for target in ("healthchecks/node/other", "aliveness-test/elsewhere"):
        assert api.send("GET", f"/api/{target}").status == 404
    ports = {each["protocol"]: each["port"] for each in api.get("/api/overview")["listeners"]}
    assert (ports["amqp"], ports["http"], ports["amqp/ssl"] > 0) == (watched.port, api.port, True)
    assert check(watched, f"port-listener/{watched.port}") == {"status": "ok", "port": watched.port}
    assert check(watched, "port-listener/1")["ports"] == [*ports.values()]
    assert check(watched, "protocol-listener/amqp10") == {"status": "ok", "protocol": "amqp"}
    assert check(watched, "protocol-listener/amqp%2Fssl")["status"] == "ok"
    assert check(watched, "protocol-listener/mqtt")["missing"] == "mqtt"
    assert check(watched, "certificate-expiration/1/weeks")["status"] == "ok"
    assert "expires on" in check(watched, "certificate-expiration/2/weeks")["reason"]
    for bad in ("port-listener/x", "certificate-expiration/1/eons"):
        assert api.send("GET", f"/api/health/checks/{bad}").status == 400


def test_a_node_that_drains_or_is_full_is_not_ready_for_clients(watched):
    def passing():
        names = ("virtual-hosts", "is-in-service", "ready-to-serve-clients")
        return [check(watched, name)["status"] == "ok" for name in names]

    watched.api.do("PUT", "/api/drain")
    assert passing() == [True, False, False]
    assert watched.api.get("/api/nodes/watched")["being_drained"]
    watched.api.do("DELETE", "/api/drain")
    channels = [watched.channel(), watched.channel()]
    assert passing() == [True, True, False]
    assert len(watched.api.get("/api/connections/username/guest")) == 2
    assert watched.api.get("/api/connections/username/other") == []
    watched.api.do("DELETE", "/api/connections/username/guest")
    for channel in channels:
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="Closed via management plugin"):
            channel.queue_declare("")
    wait_until(lambda: all(passing()), "room for clients")


def test_what_a_node_lacks_is_listed_as_empty_and_cannot_be_written(watched):
    api = watched.api
    lists = "operator-policies/%2F vhost-limits user-limits/guest global-parameters deprecated-features/used"
    for target in (
        *lists.split(),
        "parameters/shovel",
        "bindings/%2F/e/gone/q/moved",
        "queues/%2F/no/bindings",
    ):
        assert api.get(f"/api/{target}") == []
    assert api.send("GET", "/api/vhost-limits/elsewhere").status == 404
    for target, hint in {
        "operator-policies/%2F/p": "use a policy",
        "vhost-limits/%2F/max-queues": "[limits]",
        "user-limits/guest/max-channels": "[limits]",
        "global-parameters/p": "no global parameters",
        "parameters/shovel/%2F/moved": "[[routes]]",
    }.items():
        refusal = api.send("PUT", f"/api/{target}", {"value": 1})
        assert (refusal.status, hint in refusal.reason) == (400, True)
        assert [api.send(method, f"/api/{target}").status for method in ("GET", "DELETE")] == [404, 404]
    assert "node.name" in api.send("PUT", "/api/cluster-name", {"name": "x"}).reason
    enabling = [
        api.send("PUT", f"/api/feature-flags/{each}/enable") for each in ("quorum_queue", "khepri_db")
    ]
    assert [each.status for each in enabling] == [204, 400]


def test_upstreams_show_as_parameters_and_routes_as_shovels(watched):
    target = path("parameters", "federation-upstream", "/", "away")
    upstream = watched.api.get(target)
    assert watched.api.get("/api/parameters/federation-upstream") == [upstream]
    assert upstream["value"]["uri"].startswith(f"amqp://link@{HOST}:")
    assert watched.api.send("DELETE", target).status == 400
    [shovel] = watched.api.get("/api/shovels/%2F")
    assert (shovel["name"], shovel["type"], shovel["state"]) == ("moved", "static", "terminated")


def test_a_queue_shows_its_delivery_limit_owner_and_consumers_timeouts(api, channel, name):
    quorum = {"x-queue-type": "quorum", "x-consumer-timeout": 60_000}
    channel.queue_declare(name, durable=True, arguments=quorum)
    channel.queue_declare(f"{name}.own", exclusive=True, arguments={"x-delivery-limit": 3})
    for queue, arguments in ((name, {}), (name, {"x-consumer-timeout": 50_000}), (f"{name}.own", {})):
        channel.basic_consume(queue, print, arguments=arguments)
    shared, own = api.queue(name), api.queue(f"{name}.own")
    assert (shared["delivery_limit"], shared["members"], own["delivery_limit"]) == (
        "unlimited",
        ["shared"],
        3,
    )
    consumers = shared["consumer_details"] + own["consumer_details"]
    assert [each["consumer_timeout"] for each in consumers] == [60_000, 50_000, 0]
    assert own["owner_pid_details"]["name"] == consumers[0]["channel_details"]["connection_name"]
    found = api.get(f"/api/queues/detailed?name=^{name}$&use_regex=True&columns=name")
    assert found == [{"name": name}]


@LINUX_ONLY
def test_a_channel_counts_the_publishes_that_wait_for_the_disk(mesh, syncs):
    node = syncs.control(mesh.node("slow").serve_http()).start()
    channel = node.channel()
    channel.queue_declare("kept", durable=True)
    channel._impl.confirm_delivery(lambda frame: None)  # the blocking kind would wait for each confirm
    syncs.hold.touch()
    for _ in range(3):
        channel.basic_publish("", "kept", b"", PERSISTENT)

    def unconfirmed():
        return node.api.get("/api/channels")[0]["messages_unconfirmed"]

    wait_until(lambda: unconfirmed() == 3, "three publishes")
    syncs.hold.unlink()
    wait_until(lambda: unconfirmed() == 0, "their confirms")
