"""The console's sessions, without a browser."""

from http.cookies import SimpleCookie

import pytest

from meshbroker.auth.users import Users
from meshbroker.config.load import defaults
from meshbroker.manage.backend.sessions import MOST_FOR_A_USER, SESSION_S, Sessions
from tests.support.mesh import Mesh, reviewed

PAGE = {"X_Requested_With": "console", "Authorization": None}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with reviewed(Mesh(tmp_path_factory.mktemp("sessions"))) as mesh:
        node = mesh.node("guarded").serve_http()
        node.environment = {"FIRST": "first", "SECOND": "second"}
        for name in ("steady", "busy", "demoted", "rotated", "removed"):
            node.add("users", name=name, password_env="FIRST", tags=["administrator"], read=".*")
        yield node.start()


class Session:
    def __init__(self, node, user, password="first", **headers):
        self._api = node.api
        reply = node.api.as_user(user, password).send("POST", "/api/session", **headers)
        [self.cookie] = SimpleCookie(reply.headers["set-cookie"]).values()
        self._own = {
            "Cookie": f"{self.cookie.key}={self.cookie.value}",
            "Meshbroker_Session_Key": reply.json["key"],
        }

    def send(self, method, target, **headers):
        return self._api.send(method, target, **PAGE | self._own | headers)

    def status(self, **headers):
        return self.send("GET", "/api/whoami", **headers).status


def settings_of(node, name):
    return next(each for each in node.config["users"] if each["name"] == name)


def test_the_cookie_is_kept_from_scripts_other_sites_and_other_nodes(guarded):
    cookie = Session(guarded, "steady").cookie
    assert cookie.key == f"meshbroker-guarded-{guarded.api.port}"
    assert (cookie["httponly"], cookie["samesite"], cookie["path"]) == (True, "strict", "/api")
    assert not cookie["secure"]
    assert Session(guarded, "steady", Origin=f"https://127.0.0.1:{guarded.api.port}").cookie["secure"]


def test_neither_the_cookie_nor_the_key_opens_anything_alone(guarded):
    session, other = Session(guarded, "steady"), Session(guarded, "steady")
    assert session.status(Meshbroker_Session_Key=None) == 401
    assert session.status(Cookie=None) == 401
    assert session.status(Cookie=f"{other.cookie.key}={other.cookie.value}") == 401
    assert session.send("DELETE", "/api/session", Origin="http://127.0.0.1:1").status == 403
    assert session.send("DELETE", "/api/session", Meshbroker_Session_Key=None).status == 204
    assert session.status() == other.status() == 200


def test_only_a_password_opens_a_session_and_signing_out_ends_it(guarded):
    assert guarded.api.as_user("steady", "wrong").send("POST", "/api/session").status == 401
    assert guarded.api.send("POST", "/api/session").status == 400
    session = Session(guarded, "steady")
    assert session.send("POST", "/api/session").status == 400
    user = {"name": "steady", "tags": ["administrator"], "vhosts": ["/"]}
    assert session.send("GET", "/api/session").json["user"] == user

    session.send("DELETE", "/api/session")
    assert session.status() == 401
    assert session.send("GET", "/api/session").json == {"node": "guarded", "only_guest": False, "user": None}


def test_a_session_follows_its_users_rights_and_ends_with_its_password(guarded):
    steady, demoted, rotated, removed = (
        Session(guarded, name) for name in ("steady", "demoted", "rotated", "removed")
    )
    assert demoted.send("GET", "/api/users").status == 200
    settings_of(guarded, "demoted")["tags"] = ["management"]
    settings_of(guarded, "rotated")["password_env"] = "SECOND"
    guarded.config["users"].remove(settings_of(guarded, "removed"))
    guarded.reload()
    assert demoted.send("GET", "/api/users").status == 403
    assert [each.status() for each in (steady, demoted, rotated, removed)] == [200, 200, 401, 401]

    settings_of(guarded, "rotated")["password_env"] = "FIRST"
    guarded.reload()
    assert rotated.status() == 401


def test_too_many_sessions_end_only_that_users_oldest(guarded):
    steady = Session(guarded, "steady")
    busy = [Session(guarded, "busy") for _ in range(MOST_FOR_A_USER + 1)]
    assert [each.status() for each in (steady, busy[0], busy[1], busy[-1])] == [200, 401, 200, 200]


def test_a_session_expires_however_much_it_is_used():
    users, sessions = Users(defaults(), b"key"), Sessions()
    secrets = sessions.open(users.by_name["guest"], 100)
    assert sessions.user_of(*secrets, users, 99 + SESSION_S) is users.by_name["guest"]
    assert sessions.user_of(*secrets, users, 100 + SESSION_S) is None
