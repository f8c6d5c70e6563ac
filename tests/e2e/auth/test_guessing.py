"""Wrong passwords slow the next checks for that address and user."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pamqp.commands import Connection

from meshbroker.auth.pacing import FREE_FAILURES, LONGEST_PAUSE_S
from tests.e2e.auth.helpers import PASSWORD, add_user, greet, start_ok

GUESSES = 11  # the last of which comes after the longest pause, and all the shorter ones


@pytest.fixture
def node(mesh):
    """Its passwords have no hash, which could slow a guess."""
    node = mesh.node("a").serve_http()
    node.environment["SECRET"] = PASSWORD
    for name in ("app", "other"):
        add_user(node, name, password_hash=None, password_env="SECRET", tags=["management"])
    return node.start()


def over_amqp(node, user, password):
    return isinstance(node.raw().log_in(user, password), Connection.Tune)


def over_http(node, user, password):
    status = node.api.as_user(user, password).send("GET", "/api/whoami").status
    assert status in (200, 401)
    return status == 200


@pytest.mark.parametrize("tries", [over_amqp, over_http])
@pytest.mark.parametrize("connections", [1, GUESSES])
def test_guesses_are_slowed_and_the_user_is_not_locked_out(node, tries, connections):
    began = time.monotonic()
    with ThreadPoolExecutor(connections) as pool:
        assert not any(pool.map(lambda number: tries(node, "app", f"guess-{number}"), range(GUESSES)))
    assert time.monotonic() - began > 2 * LONGEST_PAUSE_S
    assert tries(node, "app", PASSWORD)
    node.wait_log("slowing one user's logins from 127.0.0.1")


def test_the_right_password_waits_behind_guesses_whatever_its_protocol_and_other_users_do_not(node):
    guessers = [greet(node) for _ in range(GUESSES + 1)]
    for number, client in enumerate(guessers):
        client.send(start_ok("app", f"guess-{number}"))
    node.wait_log("wrong password", FREE_FAILURES + 2)
    assert over_amqp(node, "other", PASSWORD) and over_http(node, "other", PASSWORD)
    assert any(client.is_silent() for client in guessers)
    assert over_http(node, "app", PASSWORD)
    assert not any(client.is_silent() for client in guessers)
