"""Virtual hosts, users, rights and policies that are made over HTTP."""

import base64
import hashlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pika
import pytest
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

from meshbroker.auth.users import Users
from meshbroker.config.hashes import hash_password
from meshbroker.config.settings import Settings
from meshbroker.config.stored.entries import USER, Key
from meshbroker.config.stored.merging import Merger
from meshbroker.config.users import UserSettings
from meshbroker.operations.amendment import Amendment
from meshbroker.operations.catalog import Edition
from meshbroker.runtime.salvage import salvage
from meshbroker.store.sqlite import FILE_NAME
from meshbroker.wire.values.tables import decode_table
from tests.support.clients import PERSISTENT, refused, round_trip, take
from tests.support.waiting import wait_until

PASSWORD = "s3cret-Pw"
HASH = hash_password(PASSWORD.encode())
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}
SHORT = {"pattern": "^short", "definition": {"max-length": 1, "queue-version": 2}}


def rabbit_hash(password):
    return base64.b64encode(b"salt" + hashlib.sha256(b"salt" + password.encode()).digest()).decode()


def log_in(node, user, vhost="/", password=PASSWORD):
    channel = node.channel(virtual_host=vhost, credentials=pika.PlainCredentials(user, password))
    channel.confirm_delivery()
    return channel


def is_refused(*login):
    try:
        log_in(*login)
    except AMQPConnectionError:
        return True
    return False


def put(api, target, **body):
    return api.send("PUT", f"/api/{target}", body).status


def delete(api, target):
    return api.send("DELETE", f"/api/{target}").status


def add_user(api, name, vhost, tags="", **rights):
    assert put(api, f"users/{name}", password=PASSWORD, tags=tags) == 201
    assert put(api, f"permissions/{vhost}/{name}", **EVERYTHING | rights) == 201


@pytest.fixture
def guarded(mesh):
    node = mesh.node("guarded").serve_http()
    node.add("users", name="admin", password_hash=HASH, tags=["administrator"], **EVERYTHING)
    node.add("users", name="roamer", password_hash=HASH, vhost="*", **EVERYTHING)
    node.add("policies", name="own", pattern="^own", max_length=3)
    yield node.start()
    assert PASSWORD not in "".join(node.all_lines)


def test_each_kind_applies_at_once_outlasts_a_crash_and_goes_with_its_vhost(guarded, tmp_path):
    admin = guarded.api.as_user("admin", PASSWORD)
    shop = {
        "description": "sales",
        "tags": "a, b",
        "default_queue_type": "quorum",
        "default_delivery_limit": 20,
    }
    assert [put(admin, "vhosts/shop", **shop) for _ in range(2)] == [201, 204]
    assert put(admin, "users/app", password_hash=rabbit_hash(PASSWORD), tags=["odd"]) == 201
    assert [each["name"] for each in admin.get("/api/users/without-permissions")] == ["app"]
    assert is_refused(guarded, "app", "shop")
    assert put(admin, "permissions/shop/app", **EVERYTHING) == 201
    app = log_in(guarded, "app", "shop")
    app.queue_declare("short", durable=True)
    assert put(admin, "policies/shop/short", **SHORT) == 201
    assert put(admin, "topic-permissions/shop/app", exchange="amq.topic", write="^mine", read="") == 201
    for body in (b"dropped", b"kept"):
        app.basic_publish("", "short", body, PERSISTENT)
    with refused(403):
        app.basic_publish("amq.topic", "theirs", b"")
    guarded.wait_log("user 'admin': add permission 'app' in vhost 'shop', configure='.*'")
    export = admin.get("/api/definitions")
    guarded.reload()
    guarded.kill()
    assert salvage(guarded.data_dir, tmp_path / "salvaged", "/").notes == []

    admin = guarded.start().api.as_user("admin", PASSWORD)
    assert admin.get("/api/definitions") == export
    assert admin.get("/api/vhosts/shop")["metadata"] == shop | {"tags": ["a", "b"]}
    assert admin.get("/api/policies/shop/short")["definition"] == SHORT["definition"]
    assert [each["user"] for each in admin.get("/api/vhosts/shop/permissions")] == ["admin", "app", "roamer"]
    assert put(admin, "vhosts/plain") == 201
    copied = admin.do("POST", "/api/definitions/plain", admin.get("/api/definitions/shop"))
    assert copied["ignored"] == ["default_queue_type", "default_delivery_limit"]
    assert admin.queue("short", "shop")["type"] == "quorum"
    app, roamer = log_in(guarded, "app", "shop"), log_in(guarded, "roamer", "shop")
    assert take(roamer, "short").body == b"kept"
    for target, channel in (("users/app", app), ("vhosts/shop", roamer)):
        assert [delete(admin, target) for _ in range(2)] == [204, 404]
        with pytest.raises(ConnectionClosedByBroker, match="320"):
            round_trip(channel)
    assert put(admin, "vhosts/shop") == 201
    assert admin.get("/api/queues/shop") == admin.get("/api/policies/shop") == []
    assert admin.get("/api/topic-permissions") == []


def test_what_the_file_defines_stays_its_own_and_no_old_credential_returns(guarded):
    api = guarded.api
    for target, same, other in (
        ("users/admin", {"password": PASSWORD, "tags": "administrator"}, {"password": "another"}),
        ("permissions/%2F/admin", EVERYTHING, {"read": ""}),
        ("policies/%2F/own", {"pattern": "^own", "definition": {"max-length": 3}}, {"priority": 1}),
        ("vhosts/%2F", {}, {"default_queue_type": "quorum"}),
    ):
        assert api.get(f"/api/{target}")["source"] == "file"
        assert put(api, target, **same) == 204
        assert "config file" in api.send("PUT", f"/api/{target}", same | other).reason
        assert delete(api, target) == 400
    assert api.get("/api/users/admin")["password_hash"] == ""
    guarded.add("vhosts", name="lapsed")
    guarded.reload()
    add_user(api, "tenant", "lapsed")
    guarded.config["vhosts"] = []
    guarded.reload()
    assert put(api, "vhosts/lapsed") == 201 and is_refused(guarded, "tenant", "lapsed")
    assert delete(api, "users/tenant") == 204
    add_user(api, "app", "%2F")
    guarded.add("users", name="app", password_hash=hash_password(b"the file's"), tags=["monitoring"])
    guarded.reload()
    assert is_refused(guarded, "app") and api.get("/api/users/app/permissions") == []
    guarded.config["users"] = []
    guarded.stop()
    assert guarded.start().api.get("/api/users") == []
    assert is_refused(guarded, "app") and is_refused(guarded, "guest", "/", "guest")


def test_bad_requests_and_a_policymakers_limits(guarded):
    api = guarded.api
    add_user(api, "maker", "%2F", "policymaker", read="^mine")
    maker = api.as_user("maker", PASSWORD)
    assert put(api, "policies/%2F/border", pattern="", definition={"lend-to": ["eu"]}) == 201
    assert put(api, "vhosts/other") == 201
    for who, target, body, status in (
        (maker, "policies/%2F/p", SHORT, 201),
        (maker, "policies/other/p", SHORT, 404),
        (maker, "policies/%2F/border", SHORT, 401),
        (maker, "policies/%2F/p", SHORT | {"definition": {"federated": True}}, 401),
        (maker, "policies/%2F/p", SHORT | {"definition": {"federation-upstream-set": "all"}}, 401),
        (maker, "policies/%2F/p", SHORT | {"definition": {"dead-letter-exchange": "mine"}}, 401),
        (maker, "users/u", {"tags": ""}, 401),
        (api, "policies/%2F/p", SHORT | {"definition": {"max-lenght": 1}}, 400),
        (api, "policies/%2F/p", SHORT | {"definition": {"max-length": "1"}}, 400),
        (api, "policies/%2F/p", SHORT | {"definition": {"retry-delays": [None]}}, 400),
        (api, "policies/%2F/p", SHORT | {"pattern": "("}, 400),
        (api, "users/u", {"password": PASSWORD}, 400),
        (api, "users/u", {"password_hash": PASSWORD, "tags": ""}, 400),
        (api, "users/%FF", {"tags": ""}, 400),
        (api, "permissions/%2F/nobody", EVERYTHING, 400),
        (api, "permissions/nowhere/maker", EVERYTHING, 400),
        (api, "permissions/other/roamer", EVERYTHING | {"read": ""}, 400),
        (api, "vhosts/*", {}, 400),
    ):
        assert put(who, target, **body) == status, (target, body)
    assert delete(maker, "policies/%2F/border") == 401
    assert (
        put(api, "policies/%2F/limit", pattern="^q", definition={"delivery-limit": 0, "lend-to": []}) == 201
    )
    channel = log_in(guarded, "admin")
    for kind, left in (("classic", 1), ("quorum", 0)):
        queue = channel.queue_declare(
            f"q.{kind}", durable=True, arguments={"x-queue-type": kind}
        ).method.queue
        channel.basic_publish("", queue, b"")
        channel.basic_reject(take(channel, queue).method.delivery_tag)
        assert channel.queue_declare(queue, passive=True).method.message_count == left


def test_an_open_node_keeps_guest_and_its_links_and_they_reach_stored_vhosts(mesh):
    home, far = mesh.node("home").serve_http(), mesh.node("far").serve_http()
    far.add_upstream(home, vhosts=["*"], queues=["jobs"], exchanges=["amq.fanout"])
    home.start()
    far.start()
    guest = {"name": "guest", "password_hash": rabbit_hash("guest"), "tags": "administrator"}
    for node in (home, far):
        node.api.do("POST", "/api/definitions", {"users": [guest], "vhosts": [{"name": "shop"}]})
        add_user(node.api, "app", "shop")
    here, there = log_in(home, "guest", "shop", "guest"), log_in(far, "app", "shop")
    for channel in (here, there):
        channel.queue_declare("jobs", durable=True)
    there.queue_bind("jobs", "amq.fanout")
    here.basic_publish("", "jobs", b"lent", PERSISTENT)
    wait_until(lambda: there.basic_get("jobs")[2] == b"lent", "a loan")
    assert delete(far.api, "vhosts/shop") == 204
    wait_until(lambda: home.api.queue("jobs", "shop")["messages_ready"] == 1, "the loan to come home")
    assert put(far.api, "vhosts/shop") == 201
    there = log_in(far, "guest", "shop", "guest")
    there.queue_declare("jobs", durable=True)
    there.queue_bind("jobs", "amq.fanout")
    wait_until(lambda: there.basic_get("jobs")[2] == b"lent", "another loan")
    assert [delete(home.api, each) for each in ("vhosts/shop", "users/guest", "users/app")] == [204] * 3
    home.stop()
    with closing(sqlite3.connect(home.data_dir / FILE_NAME)) as db:
        keys = [decode_table(key) for (key,) in db.execute("SELECT key FROM definitions")]
    assert [key for key in keys if key.get("vhost") == "shop"] == []
    assert is_refused(home.start(), "guest", "/", "guest")


@pytest.mark.parametrize(
    ("in_file", "stored", "is_local"),
    [([], "app", True), (["app"], "guest", True), (["guest"], "app", False)],
)
def test_only_the_file_opens_guest_to_the_network(in_file, stored, is_local):
    file = Settings(users=tuple(UserSettings(name, read=".*") for name in in_file))
    amendment = Amendment(Edition(Merger(file), {}), "")
    amendment.put(Key(USER, "", stored), UserSettings(stored, stored=True))
    users = Users(amendment.edition().settings, b"key")
    assert bool(users.objection_to_host("guest", loopback=False)) == is_local
    assert not users.objection_to_host("guest", loopback=True) + users.objection_to_host(
        "app", loopback=False
    )


def test_a_write_forgets_no_other_users_password():
    merger, digest = Merger(Settings(users=(UserSettings("app", HASH, read=".*"),))), b"seen"
    edition = Edition(merger, {})
    users = Users(edition.settings, b"key")
    users.by_name["app"].remember(HASH, digest)
    for name in ("one", "another"):
        amendment = Amendment(edition, "")
        amendment.put(Key(USER, "", name), UserSettings(name, stored=True))
        edition, earlier = amendment.edition(), users
        users = Users(edition.settings, b"key", earlier)
        users.succeed(earlier)
        assert users.recognise("app", digest)


def test_definitions_apply_whole_or_not_at_all_and_make_a_round_trip(guarded, mesh):
    api = guarded.api
    log_in(guarded, "admin").queue_declare("old")
    binding = {"source": "amq.topic", "destination": "short", "destination_type": "queue", "vhost": "shop"}
    wanted = {
        "vhosts": [{"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
        "users": [{"name": "app", "password": PASSWORD}],
        "permissions": [{"user": "app", "vhost": "shop", **EVERYTHING}],
        "topic_permissions": [{"user": "app", "vhost": "shop", "exchange": "x", "write": "a", "read": "b"}],
        "policies": [{"name": "short", "vhost": "shop", **SHORT}],
        "queues": [{"name": "short", "vhost": "shop", "durable": True}, {"name": "amq.gen-1", "vhost": "/"}],
        "exchanges": [{"name": "amq.rabbitmq.trace", "vhost": "shop", "type": "topic"}],
        "bindings": [binding, binding | {"destination": "amq.gen-1", "vhost": "/"}],
    }
    before = api.get("/api/definitions")
    for section, fault in (
        ("bindings", binding | {"source": "missing"}),
        ("queues", {"name": "old", "vhost": "/", "durable": True}),
        ("users", {"name": "admin", "password": "another", "tags": "administrator"}),
        ("parameters", {"component": "shovel", "vhost": "shop", "name": "s", "value": {}}),
    ):
        reply = api.send("POST", "/api/definitions", wanted | {section: [*wanted.get(section, []), fault]})
        assert (reply.status, reply.reason.partition("[")[0]) == (400, section)
        assert api.get("/api/definitions") == before
    for body in (b"", {}, {"queue": []}):
        assert "no definitions" in api.send("POST", "/api/definitions", body, Content_Type=None).reason
    assert api.send("GET", "/api/users/app").json == {
        "error": "Object Not Found",
        "reason": "Not Found",
        "cause": "user 'app' does not exist",
    }
    form = f'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n{json.dumps(wanted)}\r\n--b--\r\n'
    as_form = {"Content_Type": "multipart/form-data; boundary=b"}
    assert api.send("POST", "/api/definitions", form, **as_form, Origin="http://other.example").status == 403
    assert api.send("POST", "/api/definitions", form, **as_form).json == {"imported": 7, "ignored": []}
    export = api.get("/api/definitions")
    api.do("POST", "/api/definitions", export)
    assert api.get("/api/definitions") == export
    other = mesh.node("other").serve_http().start()
    other.api.do("POST", "/api/definitions", export)
    other.kill()
    assert other.start().api.get("/api/definitions/shop") == api.get("/api/definitions/shop")
    assert not is_refused(other, "app", "shop") and is_refused(other, "admin")


def test_a_crash_during_an_import_leaves_all_of_it_or_none(mesh):
    node = mesh.node("importer").serve_http().start()
    queues = [{"name": f"q{number}", "vhost": "shop", "durable": True} for number in range(1500)]
    wanted = {"vhosts": [{"name": "shop"}], "users": [{"name": "app"}], "queues": queues}
    with ThreadPoolExecutor() as pool:
        pool.submit(node.api.send, "POST", "/api/definitions", wanted)
        node.wait_log("add vhost 'shop'")
        node.kill()
    export = node.start().api.get("/api/definitions")
    assert [len(export[section]) for section in wanted] in ([1, 1, 0], [2, 2, len(queues)])
