"""`status` and `explain` show what waits or is refused, and why."""

from tests.e2e.federation.test_copy_borders import EU_ONLY, close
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
    assert "is kept for a living twin" in cli("queue", "delete", BUFFER, at=home).text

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
    assert explained.status == 6
    assert b"1 dead letter held here: its dead-letter exchange '' routes them nowhere" in explained.data
    assert "dead-letters-held=1" in cli("queue", "list", at=node).row("jobs")
    assert bodies(node.collect(node.declare("spill"), 1)) == [b"expired"]
    assert cli("explain", "jobs", at=node).status == 0


def test_what_a_home_does_not_federate_is_a_problem_at_both_ends_until_it_decides(cli, mesh):
    home, far = regions(mesh, "home", "far")
    close(home)
    home.add_queue("jobs")
    far.add_queue("jobs", federated=True)
    far.add_upstream(home, exchanges=["events"])
    mesh.start()
    far.bind("inbox", "events", "#")
    far.worker("jobs")

    def problems(node):
        return cli("status", "--json", at=node).json["problems"]

    both = ["home does not federate exchange 'events' and 1 more, which this node wants"]
    wait_until(lambda: problems(far) == both, "the borrower to show both")
    assert problems(home) == ["far gets no copies from exchange 'events': set federated = true, or false"]
    home.config["exchanges"][0]["federated"] = False
    home.config["queues"][-1]["federated"] = True
    home.reload()
    wait_until(lambda: problems(far) + problems(home) == [], "the problems to end")


def test_a_push_route_shows_the_restricted_messages_that_it_leaves(cli, mesh):
    other, home = regions(mesh, "other", "home")
    home.add("policies", pattern="^events$", **EU_ONLY)
    home.add("routes", name="out", url=other.url, direction="push", queue="inbox")
    mesh.start()
    home.bind("inbox", "events", "#")
    publish(home, [b"personal"])
    home.wait_log("route out waits: queue 'inbox' holds messages that a lend_to restricts")
    assert cli("status", at=home).status == 6
    assert "no route may take it" in cli("explain", "inbox", "--json", at=home).json["verdict"]
    assert bodies(home.drain("inbox")) == [b"personal"]
    wait_until(lambda: cli("status", at=home).status == 0, "the problem to end")


def test_a_recall_that_finds_nothing_says_where_to_run_it(ask, queue):
    assert "run this at the node" in ask("queue", "recall", queue).text
    assert "name a borrower" in ask("queue", "recall", queue, "--from", "typo").text
