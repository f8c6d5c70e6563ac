"""`status`, `link`, `explain` and `top`."""

import os
import termios

import pytest

from tests.e2e.cli.helpers import HOSTILE, HOSTILE_AS_TEXT, command, on_terminal
from tests.support.clients import batch, consume, flagged, pump
from tests.support.node import amqp_url
from tests.support.waiting import wait_until


@pytest.fixture
def pair(mesh):
    west, east = mesh.node("west", federated=["jobs"]), mesh.node("east", federated=["jobs"])
    east.add_upstream(west, priority=-1)
    mesh.start()
    return west, east


def test_both_ends_show_a_working_link_and_consume_borrows_over_it(cli, pair):
    west, east = pair
    assert cli("status", at=east).text.endswith("no problems\n")
    row = cli("link", "list", at=east).row("west")
    assert (row[1], row[3]) == ("up", "-1")
    assert cli("link", "list", at=west).row("east")[1] == "up"
    west.publish("jobs", batch("m", 2))
    assert cli("consume", "jobs", "--wait", 10, at=east).text == "m-00000\n"
    wait_until(
        lambda: cli("queue", "list", at=west).row("jobs")[1:4] == ["1", "0", "0"], "the ack to go home"
    )
    east.worker("jobs")
    west.wait_demand(east, "jobs")
    answer = cli("explain", "jobs", "--json", at=west).json
    assert "east" in answer["verdict"]
    shown = cli("explain", "jobs", at=west).text
    assert shown.startswith(answer["verdict"])
    assert all(line["level"] in shown for line in answer["lines"])


def test_consume_waits_for_a_message_that_takes_long_to_cross(cli, mesh):
    west, east = mesh.node("west", federated=["jobs"]), mesh.node("east", federated=["jobs"])
    mesh.link(east, west, compress=False).bytes_per_s = 200_000
    mesh.start()
    sent = [b"first", b"x" * 1_200_000, b"last"]
    west.publish("jobs", sent)
    is_whole_and_in_order = cli("consume", "jobs", "--all", at=east).data.split() == sent
    assert is_whole_and_in_order


@pytest.mark.parametrize("options", [[], ["--from", "east"]])
def test_recall_takes_loans_back_from_a_hung_worker(cli, pair, options):
    west, east = pair
    sent = batch("m", 2)
    west.publish("jobs", sent)
    channel = east.channel()
    received = consume(channel, "jobs")
    wait_until(pump(channel, lambda: len(received) == 2), "the loans")
    cli("queue", "recall", "jobs", "--from", "another", at=west)
    assert west.api.queue("jobs")["messages_lent"] == 2
    assert cli("queue", "recall", "jobs", *options, at=west).text.startswith(
        "recalled 2 loans of queue 'jobs'"
    )
    assert flagged(west.collect("jobs", 2)) == sent
    assert cli("queue", "recall", "jobs", "--json", at=west).json["recalled"] == 0


def test_a_paused_link_and_a_dead_one_are_problems(cli, pair):
    west, east = pair
    east.worker("jobs")
    assert cli("link", "pause", "west", at=east).text == "paused west\n"
    paused = cli("status", "--json", at=east)
    assert (paused.status, paused.json["problems"]) == (6, ["link west is paused"])
    assert cli("link", "resume", "west", at=east).text == "resumed west\n"
    wait_until(lambda: cli("status", at=east).status == 0, "the link to come back")
    west.kill()
    wait_until(lambda: cli("status", at=east).row("west")[1] == "down", "the link to be down")
    explained = cli("explain", "jobs", at=east)
    assert explained.status == 6
    assert "west" in " ".join(explained.row("problem"))


def test_a_borrower_that_said_goodbye_is_no_problem_but_a_dead_one_is(cli, pair):
    west, east = pair
    west.worker("jobs")
    east.stop()
    wait_until(lambda: cli("status", at=west).row("east")[1] == "stopped", "the goodbye")
    assert cli("status", at=west).status == 0
    assert "east has been stopped since" in " ".join(cli("explain", "jobs", at=west).text.split())
    east.start()
    wait_until(lambda: cli("status", at=west).row("east")[1] == "up", "the link to come back")
    east.kill()
    wait_until(lambda: cli("status", at=west).row("east")[1] == "cut", "the cut")
    status = cli("status", "--json", at=west)
    assert (status.status, status.json["problems"]) == (6, ["borrower east is cut"])


def test_status_names_alarms_refusals_and_stuck_routes_but_no_password(cli, mesh):
    node = mesh.node("home").start()  # not the shared one, which would remember the refusal
    edge = mesh.node("edge", federated=["jobs"])
    edge.config["limits"] = {"min_free_disk_bytes": 2**60}
    edge.add_upstream(node, url=amqp_url(node.port, "hunter2"))
    edge.add("routes", name="out", url=amqp_url(mesh.free_port(), "hunter2"), direction="push", queue="jobs")
    edge.add("routes", name="in", url=node.url, queue="absent-there", to_queue="jobs")
    edge.start()
    wait_until(lambda: cli("status", at=edge).row("in")[1] == "blocked", "the route to be blocked")
    wait_until(lambda: cli("status", at=edge).row(node.name)[1] == "refused", "the refusal")
    status = cli("status", at=edge)
    assert (status.status, status.row("out")[1]) == (6, "down")
    assert "disk" in " ".join(status.row("alarm:"))
    assert b"4 problems" in status.data
    for words in ("status", "link list", "explain jobs"):
        for form in ([], ["--json"]):
            data = cli(*words.split(), *form, at=edge).data
            assert node.name.encode() in data
            assert b"hunter2" not in data


def test_a_dead_region_s_full_buffer_is_a_problem_until_it_is_deleted(cli, mesh):
    west, east = mesh.node("west"), mesh.node("east")
    west.config["limits"] = {"buffer_bytes": 1000}
    east.add_upstream(west, exchanges=["amq.fanout"])
    mesh.start()
    east.bind(east.declare("copies"), "amq.fanout")
    publish = ("publish", "", "x" * 600, "-e", "amq.fanout")
    wait_until(lambda: cli(*publish, at=west).status == 0, "the binding to reach west")
    east.stop()
    wait_until(lambda: cli(*publish, at=west).status == 1, "the buffer to fill")
    status = cli("status", at=west)
    assert (status.status, status.row("amq.link.east")[1]) == (6, "full")
    assert "with 1 message" in cli("queue", "delete", "amq.link.east", at=west).text
    assert cli("link", "list", "--json", at=west).json["buffers"] == []


def test_top_follows_a_node_through_a_restart_and_restores_the_terminal(mesh):
    node = mesh.node("solo").start()
    node.declare(HOSTILE)
    node.publish(node.declare("jobs"), batch("m", 3))
    with on_terminal(command(node, "top", "--interval", "0.2")) as terminal:
        terminal.expect(r"jobs +3 ")
        node.stop()
        terminal.expect("No answer since")
        node.start()
        node.publish("jobs", batch("m", 4))
        terminal.expect(r"jobs +7 ")
        os.write(terminal.descriptor, b"q")
        assert terminal.wait_exit() == 0
        assert termios.tcgetattr(terminal.descriptor)[3] & termios.ECHO
    assert HOSTILE_AS_TEXT in terminal.text
    assert b"\x1b]" not in terminal.received


def test_top_without_a_terminal_points_to_json(ask):
    assert "--json" in ask("top").failure(2)
