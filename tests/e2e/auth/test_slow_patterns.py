"""A pattern that would take for ever on a name refuses that name, and nothing else."""

from tests.e2e.auth.helpers import add_user
from tests.e2e.federation.test_consent import link_as
from tests.support.clients import bodies, refused

ENDLESS, NAME = "^(a|aa)+$", "a" * 80 + "!"


def test_a_permission_that_overruns_refuses(mesh, channel_as):
    node = mesh.node("alone")
    add_user(node, "app", configure=f"^(?!{ENDLESS})")  # it would allow the name, in the end
    node.start()
    with refused(403, f"{ENDLESS})' takes too long on the name '{NAME}'"):
        channel_as(node.port, "app").queue_declare(NAME)
    channel_as(node.port, "app").queue_declare("other")


def test_a_link_that_wants_such_a_name_stays_up_and_gets_the_others(mesh):
    home, borrower = mesh.node("home"), mesh.node("borrower")
    link_as(borrower, home)
    home.config["users"][-1]["read"] = f"^(?!{ENDLESS})"
    for name in (NAME, "orders"):
        home.add_queue(name, federated=True)
        borrower.add_queue(name, federated=True)
    mesh.start()
    home.publish(NAME, [b"kept"])
    denied = borrower.worker(NAME)
    assert NAME in home.wait_log("takes too long")
    home.publish("orders", [b"lent"])
    assert borrower.worker("orders").wait_for(1) == [b"lent"]
    assert (home.ready_count(NAME), denied.received) == (1, [])
    assert "resumed its link" not in home.log


def test_a_node_whose_store_holds_such_a_name_says_so_and_loses_nothing(mesh):
    node = mesh.node("alone").start()
    node.publish(node.declare(NAME), [b"kept"])
    node.stop()
    node.add("policies", name="slow", pattern=ENDLESS, max_length=0)
    node.launch()
    assert node.wait_exit() == 1
    assert NAME in node.wait_log("simplify the pattern")
    assert "Traceback" not in node.log
    node.config["policies"].clear()
    assert bodies(node.start().drain(NAME)) == [b"kept"]
