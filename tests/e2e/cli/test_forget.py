"""Forgetting a dead node, and pauses that last."""

import pytest

from tests.e2e.federation.test_exchanges import publish
from tests.e2e.federation.test_twins import TASKS, subscribe, twins
from tests.support.clients import bodies, flagged, take
from tests.support.waiting import wait_until


def states(node, kind):
    return {each["name"]: each["state"] for each in node.api.get("/api/mesh")[kind]}


def kill(dying, home):
    dying.kill()
    wait_until(
        lambda: "up" not in (states(home, "links").get("dying"), states(home, "borrowers")["dying"]),
        "the cut",
    )


def test_a_forgotten_node_is_no_problem_and_has_no_buffer_until_it_is_back(cli, mesh):
    home, dying = twins(mesh, "home", "dying")
    dying.add_upstream(home, exchanges=["events"])
    home.add_upstream(dying)
    mesh.start()
    subscribe(dying, "inbox")
    assert "alive and linked" in cli("forget", "dying", at=home).failure(1)
    assert "no link, borrower or buffer named 'dyign'" in cli("forget", "dyign", at=home).failure(5)
    home.publish("tasks", [b"held"])
    take(dying.channel(), "tasks")
    kill(dying, home)
    publish(home, [b"one", b"two"])
    assert cli("status", at=home).status == 6

    buffer = {"vhost": "/", "name": "amq.link.dying", "messages": 2, "has_shares": False}
    answer = cli("forget", "dying", "--json", at=home).json
    assert answer == {"node": "dying", "buffers": [buffer], "loans": 1, "is_upstream": True}
    assert cli("status", at=home).status == 0
    home.kill()
    home.start()
    publish(home, [b"three"])
    assert not home.has_queue("amq.link.dying")
    assert cli("status", at=home).status == 0
    assert cli("forget", "dying", at=home).text.startswith("forgot dying\n")

    dying.start()
    wait_until(lambda: states(home, "links") == states(home, "borrowers") == {"dying": "up"}, "its return")
    subscribe(dying, "inbox")
    publish(home, [b"four"])
    assert bodies(dying.collect("inbox", 1)) == [b"four"]
    kill(dying, home)
    assert cli("status", at=home).status == 6


def test_shares_that_only_a_forgotten_node_s_buffer_holds_go_to_a_twin_even_after_a_crash(cli, mesh):
    home, dying = twins(mesh, "home", "dying")
    dying.add_upstream(home, exchanges=["events"])
    mesh.start()
    subscribe(dying, "tasks", "inbox")
    kill(dying, home)
    publish(home, TASKS)
    assert "with 100 messages; those for federated queues go" in cli("forget", "dying", at=home).text
    home.kill()
    home.start()
    subscribe(home, "tasks")
    assert bodies(home.collect("tasks", len(TASKS))) == TASKS
    wait_until(lambda: cli("status", at=home).status == 0, "the queue of shares to go")


def test_a_forgotten_node_s_loans_come_back_flagged_and_it_is_then_unlisted(cli, mesh):
    home, dying = twins(mesh, "home", "dying")
    home.config["limits"] = {"grace_s": 1}
    dying.add_upstream(home)
    mesh.start()
    home.publish("tasks", [b"held"])
    take(dying.channel(), "tasks")
    kill(dying, home)
    assert cli("forget", "dying", at=home).text.startswith("forgot dying\n")
    assert flagged(home.collect("tasks", 1)) == [b"held"]
    assert states(home, "borrowers") == {}


@pytest.mark.parametrize(("kind", "other"), [("link", "route"), ("route", "link")])
def test_a_pause_names_one_link_or_route_and_lasts_until_it_is_resumed_or_removed(cli, mesh, kind, other):
    home, away = twins(mesh, "home", "away")
    away.add_upstream(home)
    away.add("routes", name="home", url=home.url, queue="inbox", to_queue="inbox")
    mesh.start()

    def expect(state):
        wanted = [{"home": state}, {"home": "up"}]
        wait_until(lambda: [states(away, f"{kind}s"), states(away, f"{other}s")] == wanted, state)

    assert "both a link and a route" in cli("link", "pause", "home", at=away).failure(1)
    assert cli("link", "pause", "home", "--kind", kind, at=away).text == "paused home\n"
    away.kill()
    away.start()
    away.reload()
    expect("paused")
    assert cli("link", "resume", "home", "--kind", kind, at=away).text == "resumed home\n"
    away.kill()
    away.start()
    expect("up")

    assert cli("link", "pause", "home", "--kind", kind, at=away).status == 0
    table = "upstreams" if kind == "link" else "routes"
    entries, away.config[table] = away.config[table], []
    away.reload()
    assert f"no {kind} 'home'" in cli("link", "pause", "home", "--kind", kind, at=away).failure(5)
    away.config[table] = entries
    away.reload()
    expect("up")
