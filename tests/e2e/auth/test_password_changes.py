"""A reload that changes a password, while a login with it is under way."""

import http.client
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pamqp.commands import Connection

from tests.e2e.auth.helpers import PASSWORD, add_user, greet, hashed, start_ok
from tests.support.api import basic, path
from tests.support.ports import HOST
from tests.support.raw import method
from tests.support.waiting import TIMEOUT_S

NEW = "battery-staple"


@pytest.fixture
def node(mesh, slow_hash):
    node = mesh.node("a").serve_http()
    node.config["limits"] = {"handshake_s": 100}
    add_user(node, "app", password_hash=slow_hash, tags=["management"])
    add_user(node, "other")
    return node.start()


def change_password(node):
    file = node.data_dir.with_name("node.toml")
    file.write_text(file.read_text().replace(node.config["users"][0]["password_hash"], hashed(NEW)))
    node.api.do("POST", "/api/reload", {})


def send_login(node, user, password):
    client = greet(node)
    client.send(start_ok(user, password))
    return client


def test_a_password_that_is_being_checked_is_judged_by_the_new_file(node):
    for number in range(6):  # these keep the threads busy
        send_login(node, f"stranger-{number}", "wrong")
    with ThreadPoolExecutor() as pool:
        over_http = pool.submit(node.api.as_user("app", PASSWORD).send, "GET", "/api/whoami")
        old, new = send_login(node, "app", PASSWORD), send_login(node, "app", NEW)
        change_password(node)
        assert old.is_silent() and new.is_silent()
        assert old.expect(Connection.Close).reply_code == 403
        new.expect(Connection.Tune)
        assert over_http.result().status == 401


def test_only_a_login_whose_password_still_holds_may_open_a_vhost(node):
    changed, unchanged = (send_login(node, user, PASSWORD) for user in ("app", "other"))
    for client in (changed, unchanged):
        client.expect(Connection.Tune)
        client.send(method(Connection.TuneOk(0, 0, 0), 0))
    change_password(node)
    assert changed.call(Connection.Open("/"), Connection.Close, channel=0).reply_code == 403
    unchanged.call(Connection.Open("/"), Connection.OpenOk, channel=0)


def test_an_old_password_is_good_for_no_http_request_that_ends_after_the_reload(node):
    api, queue = node.api.as_user("app", PASSWORD), path("queues", "/", "late")
    assert api.get("/api/whoami")["name"] == "app"
    with closing(http.client.HTTPConnection(HOST, api.port, timeout=TIMEOUT_S)) as slow:
        slow.request("PUT", queue, b"{", {"Authorization": basic("app", PASSWORD), "Content-Length": "2"})
        api.get("/api/whoami")
        change_password(node)
        slow.send(b"}")
        assert slow.getresponse().status == 401
    assert api.send("GET", "/api/whoami").status == 401
    assert node.api.as_user("app", NEW).send("GET", queue).status == 404
