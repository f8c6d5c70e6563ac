"""Logins, tags, permissions, and the checks that keep other sites' pages out."""

import pika
import pytest

from meshbroker.config.hashes import hash_password
from tests.support.api import path
from tests.support.mesh import Mesh, review_log

PASSWORD = "s3cret-Pw"
HASH = hash_password(PASSWORD.encode())
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("guarded")) as mesh:
        node = mesh.node("guarded").serve_http(hosts=["mq.example"])
        node.add("vhosts", name="private")
        node.add("users", name="admin", password_hash=HASH, tags=["administrator"], **EVERYTHING)
        node.add("users", name="watcher", password_hash=HASH, tags=["monitoring"])
        node.add("users", name="app", password_hash=HASH, **EVERYTHING)
        own = dict.fromkeys(EVERYTHING, "^team")
        node.add("users", name="team", password_hash=HASH, tags=["management"], **own)
        node.add_queue("orders", federated=True)
        node.add_queue("hidden", vhost="private")
        url = f"amqp://link:{PASSWORD}@127.0.0.1:{mesh.free_port()}/"
        node.add("upstreams", name="away", url=url)
        node.add("routes", name="orders", url=url)
        yield node.start()
        review_log(node)
        assert PASSWORD not in node.log


@pytest.fixture
def user(guarded):
    return lambda name: guarded.api.as_user(name, PASSWORD)


def test_only_the_probes_and_the_console_need_no_login(guarded):
    for target in ("/health", "/ready", "/", "/console/main.js"):
        assert guarded.api.send("GET", target, Authorization=None).status == 200
    assert "script-src 'self'" in guarded.api.send("GET", "/").headers["content-security-policy"]
    assert guarded.api.send("GET", "/console/../app.py").status == 404
    for target in ("/api/overview", "/metrics", "/api/mesh", "/api/backup"):
        refusal = guarded.api.send("GET", target, Authorization=None)
        assert (refusal.status, refusal.headers["www-authenticate"][:5]) == (401, "Basic")
    from_page = guarded.api.send("GET", "/api/whoami", Authorization=None, X_Requested_With="fetch")
    assert (from_page.status, from_page.headers["www-authenticate"]) == (401, None)


def test_a_login_needs_the_right_password_and_a_tag(guarded, user):
    assert user("team").get("/api/whoami") == {"name": "team", "tags": ["management"]}
    assert "needs the tag management" in user("app").send("GET", "/api/whoami").reason
    for name, password in (("team", "wrong"), ("guest", "guest"), (PASSWORD, "")):
        assert guarded.api.as_user(name, password).send("GET", "/api/whoami").status == 401
    guarded.wait_log("refused an HTTP login from 127.0.0.1: wrong password for user 'team'")
    for header in ("Bearer wrong", "Bearer é", "Basic é", "Basic a", "Digest x"):
        assert guarded.api.send("GET", "/api/whoami", Authorization=header).status == 401


@pytest.mark.parametrize(
    ("name", "method", "target", "body", "status"),
    [
        ("team", "PUT", "/api/queues/%2F/team.q", {}, 201),
        ("team", "PUT", "/api/queues/%2F/other", {}, 401),
        ("team", "PUT", "/api/queues/%2F/team.d", {"arguments": {"x-dead-letter-exchange": ""}}, 401),
        ("team", "PUT", "/api/exchanges/%2F/other", {"type": "direct"}, 401),
        ("team", "DELETE", "/api/queues/%2F/orders", None, 401),
        ("team", "DELETE", "/api/queues/%2F/orders/contents", None, 401),
        ("team", "POST", "/api/queues/%2F/orders/get", {"ackmode": "ack_requeue_true"}, 401),
        ("team", "POST", "/api/exchanges/%2F/amq.default/publish", {"routing_key": "", "payload": ""}, 401),
        ("team", "POST", "/api/bindings/%2F/e/amq.direct/q/orders", {}, 401),
        ("team", "GET", "/api/queues/private/hidden", None, 404),
        ("team", "GET", "/api/explain/private/hidden", None, 404),
        ("team", "GET", "/metrics", None, 401),
        ("watcher", "GET", "/metrics", None, 200),
        ("watcher", "GET", "/api/queues/private/hidden", None, 200),
        ("watcher", "POST", "/api/queues/private/hidden/get", {"ackmode": "ack_requeue_true"}, 401),
        ("watcher", "POST", "/api/links/%2F/away/pause", None, 401),
        ("watcher", "DELETE", "/api/connections/username/app", None, 401),
        ("watcher", "GET", "/api/parameters/federation-upstream/%2F/away", None, 401),
        ("team", "GET", "/api/nodes/guarded/memory", None, 401),
        ("team", "GET", "/api/shovels", None, 401),
        ("watcher", "POST", "/api/reload", None, 401),
        ("watcher", "GET", "/api/backup", None, 401),
        ("watcher", "GET", "/api/definitions", None, 401),
        ("admin", "DELETE", "/api/queues/private/hidden", None, 401),
    ],
)
def test_tags_and_permissions_decide(user, name, method, target, body, status):
    assert user(name).send(method, target, body).status == status


def test_a_page_can_tell_a_missing_right_from_a_bad_login(user):
    assert user("team").send("GET", "/metrics", X_Requested_With="fetch").status == 403


def test_a_user_sees_only_its_own_vhosts_and_connections(guarded, user):
    guarded.channel(credentials=pika.PlainCredentials("app", PASSWORD)).basic_consume("orders", print)
    assert {each["vhost"] for each in user("team").get("/api/queues")} == {"/"}
    assert user("team").get("/api/connections") == user("team").queue("orders")["consumer_details"] == []
    assert user("team").get("/api/connections/username/app") == []
    [connection] = user("watcher").get("/api/connections")
    target = path("connections", connection["name"])
    assert [user(name).send("DELETE", target).status for name in ("team", "watcher", "admin")] == [
        404,
        401,
        204,
    ]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "MQ.example"}, 200),
        ({"Origin": "https://mq.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content_Type": "text/plain"}, 415),
        ({"Content_Type": None, "Origin": "https://mq.example"}, 415),
        ({"Content_Type": None}, 200),
    ],
    ids=str,
)
def test_no_other_site_or_host_name_changes_anything(user, headers, status):
    api = user("admin")
    api.do("DELETE", "/api/queues/%2F/orders/contents")
    body = {"routing_key": "orders", "payload": ""}
    assert api.send("POST", "/api/exchanges/%2F/amq.default/publish", body, **headers).status == status
    assert api.queue("orders")["messages"] == (status == 200)


def test_a_foreign_host_name_may_read_only_where_the_password_is_a_secret(user, api):
    assert user("watcher").send("GET", "/metrics", Host="other.example").status == 200
    assert "http.hosts" in api.send("GET", "/api/queues", Host="other.example").reason


def test_no_answer_holds_a_password_or_a_hash(user):
    lists = "definitions users permissions parameters mesh federation-links overview connections nodes"
    targets = [*(f"/api/{each}" for each in lists.split()), "/api/explain/%2F/orders", "/metrics"]
    replies = [user("admin").send("GET", target) for target in targets]
    assert {reply.status for reply in replies} == {200}
    text = b"".join(reply.body for reply in replies).decode()
    assert "amqp://link@127.0.0.1" in text
    assert PASSWORD not in text
    assert HASH.rpartition("$")[2] not in text


def test_explain_hides_the_address_of_another_users_connection(guarded, user):
    port = user("admin").get("/api/overview")["listeners"][0]["port"]
    with pika.BlockingConnection(pika.URLParameters(f"amqp://app:{PASSWORD}@127.0.0.1:{port}/")) as client:
        channel = client.channel()
        channel.queue_declare("solo", auto_delete=True)
        channel.basic_consume("solo", print, exclusive=True)
        assert "127.0.0.1" in user("watcher").get(path("explain", "/", "solo"))["verdict"]
        assert "127.0.0.1" not in user("team").get(path("explain", "/", "solo"))["verdict"]
