"""What an operator sees of messages that back off, are held for a group, or match no selector."""

import pytest

from tests.e2e.auth.helpers import add_user, rabbitmq_hash
from tests.e2e.manage.test_mesh import hold, says, wait_upstream
from tests.support.api import path
from tests.support.clients import persistent
from tests.support.waiting import wait_until

HOUR_MS = 3_600_000
FIELDS = ("messages_backing_off", "messages_held_for_group", "messages_unmatched", "groups")
KEYS = {"group_by": "user", "retry_delays_ms": [HOUR_MS, 2 * HOUR_MS], "overflow_after_ms": 1500}
DEFINITION = {"group-by": "user", "retry-delays": [HOUR_MS, 2 * HOUR_MS], "overflow-after": 1500}
RED = {"x-selector": "color = 'red'"}
BLUE = {"x-selector": "color = 'blue'"}


@pytest.fixture
def home(mesh):
    return mesh.node("home", federated=["jobs"]).serve_http()


@pytest.fixture
def far(mesh, home):
    node = mesh.node("far", federated=["jobs"]).serve_http()
    node.add_upstream(home)
    return node


def publish(node, count, **headers):
    node.publish("jobs", [b"x"] * count, properties=persistent(headers=headers))


def wait_counts(node, backing_off=0, held=0, unmatched=0, groups=0):
    expected = [backing_off, held, unmatched, groups]
    wait_until(lambda: [node.api.queue("jobs")[each] for each in FIELDS] == expected, f"counts of {expected}")
    metrics = node.api.metrics()
    assert [metrics[f"meshbroker_queue_{each}", "jobs", "/"] for each in FIELDS] == expected


def requeue_one(node):
    channel = node.channel()
    channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=True)


def test_each_waiting_message_is_counted_once_in_every_view(mesh, home, cli):
    home.add("policies", name="keyed", pattern="^jobs$", group_by="user", retry_delays_ms=[HOUR_MS])
    mesh.start()
    publish(home, 3, user="ann", color="red")  # one backs off, and two wait behind it
    publish(home, 4, user="bob", color="blue")  # the first is unmatched, and three wait behind it
    publish(home, 2, color="blue")
    requeue_one(home)
    wait_counts(home, backing_off=1, groups=1)
    hold(home, "jobs", arguments=RED)
    wait_counts(home, backing_off=1, held=5, unmatched=3, groups=2)
    assert home.api.queue("jobs")["message_bytes_ready"] == 9
    assert "backing-off=1 held-for-group=5 unmatched=3 " in cli("queue", "list", at=home).text
    says(
        home,
        "jobs",
        "^Every ready message waits: 1 backing off, 5 held for a group, 3 matched by no selector.$",
        "^info: 1 message backing off after a requeue; the retry delays are 3600 s$",
        "^info: 2 live groups, by the header 'user'; 5 messages held until",
        "^problem: no consumer's selector matches 3 messages$",
        "^info: 1 local consumer with the selector \"color = 'red'\"$",
    )
    cli("queue", "purge", "jobs", at=home)
    wait_counts(home)


def test_a_declared_back_off_is_counted_after_a_restart_with_no_consumer(mesh, cli):
    node = mesh.node("solo").serve_http().start()
    assert cli("queue", "declare", "jobs", "-a", f"x-retry-delays=[{HOUR_MS}]", at=node).status == 0
    publish(node, 2)
    requeue_one(node)
    wait_counts(node, backing_off=1)
    node.stop()
    node.start()
    wait_counts(node, backing_off=1)
    says(node, "jobs", "^The next message waits here: there is no consumer", "1 message backing off")


@pytest.mark.parametrize("arguments", [BLUE, {}])
def test_what_a_busy_consumer_would_take_is_not_unmatched(mesh, home, arguments):
    mesh.start()
    publish(home, 3, color="blue")
    hold(home, "jobs", arguments=RED)
    wait_counts(home, unmatched=3)
    busy = hold(home, "jobs", arguments=arguments)
    home.wait_ready_count("jobs", 2)
    wait_counts(home)
    says(home, "jobs", "^The next message waits until a consumer that would take it has room")
    busy.close()
    wait_counts(home, unmatched=3)


def test_what_a_new_selector_has_not_seen_is_not_unmatched(mesh, home):
    mesh.start()
    publish(home, 3, color="blue")
    publish(home, 1, color="red")
    hold(home, "jobs", arguments=RED)
    wait_counts(home, unmatched=3)
    hold(home, "jobs", arguments=BLUE)
    home.wait_ready_count("jobs", 2)
    wait_counts(home)


def test_a_borrower_is_not_said_to_wait_for_local_consumers_that_select_other_messages(mesh, home, far):
    mesh.start()
    hold(home, "jobs", arguments=RED)
    hold(far, "jobs", prefetch=10, arguments=BLUE)
    says(home, "jobs", "^The next message goes to a consumer that would take it, a local one first")
    publish(home, 2, color="green")
    publish(home, 1, color="blue")
    says(
        home, "jobs", "^ok: far .* 1 loan, with the selector \"color = 'blue'\"; local .* only for what their"
    )
    wait_counts(home, unmatched=2)
    says(
        far,
        "jobs",
        "^The next message goes to a consumer that would take it; selectors decide",
        "^info: a consumer with a selector borrows only what it matches",
    )
    assert [each["arguments"] for each in far.api.get("/api/consumers")] == [BLUE]
    assert [each["arguments"] for each in home.api.queue("jobs")["consumer_details"]] == [RED]
    hold(home, "jobs")
    says(home, "jobs", "^info: far .* is waiting: local consumers come first$")


def test_a_group_that_its_consumer_left_counts_upstream(mesh, home, far):
    home.add("policies", name="keyed", pattern="^jobs$", group_by="user")
    mesh.start()
    publish(home, 5, user="ann")
    holder = hold(home, "jobs")
    idle = hold(home, "jobs")
    wait_counts(home, held=4, groups=1)
    says(home, "jobs", "^Every ready message waits: 4 held for a group.$")
    idle.close()
    holder.close()
    wait_upstream(far, "jobs", 5)


def test_explain_says_when_a_queue_spills(mesh, home, far):
    home.add("policies", name="help", pattern="^jobs$", overflow_after_ms=HOUR_MS)
    mesh.start()
    hold(home, "jobs")
    hold(far, "jobs")
    publish(home, 2)
    says(
        home,
        "jobs",
        "^The next message waits until a local consumer .*, or may be lent once it has waited 3600 s",
        "^info: far .*; local consumers come first until a message has waited 3600 s$",
    )


def test_messages_that_were_passed_over_count_towards_the_length_limit(mesh, home):
    home.add("policies", name="short", pattern="^jobs$", max_length=2)
    mesh.start()
    hold(home, "jobs", arguments=RED)
    publish(home, 2)
    says(home, "jobs", "selector matches 2 messages", "^problem: the queue is at its length limit")


def test_only_those_who_may_see_a_consumer_read_its_selector(mesh, home):
    for user in ("guest", "other"):
        add_user(home, user, password_hash=rabbitmq_hash("sha256", user), tags=["management"])
    mesh.start()
    hold(home, "jobs", arguments=RED)
    own, other = (
        str(home.api.as_user(each, each).get(path("explain", "/", "jobs"))) for each in ("guest", "other")
    )
    assert "color" in own
    assert "color" not in other
    assert "1 local consumer with a selector" in other


def test_the_policy_keys_are_reloaded_listed_exported_and_imported(mesh, home, imported):
    mesh.start()
    publish(home, 1, user="ann")
    assert home.api.queue("jobs")["effective_policy_definition"] == {}
    home.add("policies", name="all", pattern="^jobs$", **KEYS)
    home.reload()
    assert home.api.queue("jobs")["effective_policy_definition"] == DEFINITION
    assert [each["definition"] for each in home.api.get("/api/policies")] == [DEFINITION]
    requeue_one(home)
    wait_counts(home, backing_off=1, groups=1)
    says(home, "jobs", "what has waited 1500 ms may be lent")
    (policy,) = imported(**home.api.get("/api/definitions")).config["policies"]
    assert {key: policy[key] for key in KEYS} == KEYS
