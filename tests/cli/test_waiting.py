"""`status` and `explain` show the shares and the dead letters that wait."""

from tests.e2e.federation.test_exchanges import publish, regions
from tests.e2e.federation.test_twins import BUFFER, TASKS, subscribe, twins
from tests.support.clients import bodies, dead_letter_to
from tests.support.waiting import wait_until


def test_a_removed_regions_shares_are_a_problem_until_a_twin_has_them(cli, mesh):
    [home] = regions(mesh, "home")
    [dying] = twins(mesh, "dying")
    dying.add_upstream(home, exchanges=["events"])
    mesh.start()
    subscribe(dying, "tasks")
    dying.stop()
    publish(home, TASKS)
    assert cli("queue", "delete", BUFFER, at=home).status == 0

    def problems():
        return cli("status", "--json", at=home).json["problems"]

    [problem] = wait_until(problems, "status to show the shares")
    [name] = [each["name"] for each in home.api.get("/api/mesh")["share_queues"]]
    assert problem == f"queue {name!r} holds 100 messages and waits for a living twin of 'tasks'"
    explained = cli("explain", name, "--json", at=home)
    assert (cli("status", at=home).status, explained.status) == (6, 6)
    assert "waits for a living twin of 'tasks'" in explained.json["verdict"]
    assert "delete this queue" in explained.json["lines"][-1]["text"]
    assert name in cli("explain", "tasks", at=home).errors
    home.declare("tasks", {"x-max-length": 60, "x-overflow": "reject-publish"})
    assert any(name in line["text"] for line in cli("explain", "tasks", "--json", at=home).json["lines"])

    subscribe(home, "tasks")
    full = [f"queue {name!r} holds 40 messages and waits for room on the way to a living twin"]
    wait_until(lambda: problems() == full, "status to show that the twin is full")
    assert home.worker("tasks").wait_for(len(TASKS)) == TASKS
    wait_until(lambda: not problems(), "the problem to end")


def test_explain_shows_the_dead_letters_that_a_queue_holds(cli, mesh):
    node = mesh.node("home").start()
    keeping = {"x-message-ttl": 0, "x-dead-letter-strategy": "at-least-once"} | dead_letter_to("spill")
    node.publish(node.declare("jobs", keeping), [b"expired"])
    node.wait_log("holds dead letters")
    explained = cli("explain", "jobs", at=node)
    assert (explained.status, b"1 dead letter held here" in explained.data) == (6, True)
    assert bodies(node.collect(node.declare("spill"), 1)) == [b"expired"]
    assert cli("explain", "jobs", at=node).status == 0
