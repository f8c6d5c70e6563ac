"""A user with a new password and an old one."""

import pytest
from pamqp.commands import Connection

from tests.e2e.auth.helpers import PASSWORD, add_user, greet, hashed, start_ok
from tests.support.raw import method

NEW = "battery-staple"


def tuned(node, password):
    client = greet(node)
    client.send(start_ok("app", password))
    client.expect(Connection.Tune)
    client.send(method(Connection.TuneOk(0, 0, 0), 0))
    return client


@pytest.mark.parametrize("kind", ["hash", "file"])
def test_both_passwords_hold_until_the_old_one_goes_and_logins_under_way_go_on(mesh, tmp_path, kind):
    def given(password):
        (tmp_path / password).write_text(password)
        return hashed(password) if kind == "hash" else str(tmp_path / password)

    def statuses():
        return [
            node.api.as_user("app", each).send("GET", "/api/whoami").status for each in (PASSWORD, NEW, "no")
        ]

    node, key = mesh.node("a").serve_http(), f"password_{kind}"
    node.config["limits"] = {"handshake_s": 100}
    add_user(node, "app", **{"password_hash": None, key: given(PASSWORD)}, tags=["management"])
    user = node.start().config["users"][0]
    early = tuned(node, PASSWORD)

    user |= {key: given(NEW), f"old_{key}": user[key]}
    node.reload()
    early.call(Connection.Open("/"), Connection.OpenOk, channel=0)
    new = tuned(node, NEW)
    assert "with its old password" not in node.log
    old = tuned(node, PASSWORD)
    assert statuses() == [200, 200, 401]

    del user[f"old_{key}"]
    node.reload()
    assert node.log.count("user 'app' logged in with its old password, from 127.0.0.1") == 1
    new.call(Connection.Open("/"), Connection.OpenOk, channel=0)
    assert old.call(Connection.Open("/"), Connection.Close, channel=0).reply_code == 403
    assert statuses() == [401, 200, 401]
