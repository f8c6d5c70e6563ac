"""Reloading a node that has links and routes."""

import logging
from contextlib import closing

import pytest

from meshbroker.testing import Node
from tests.e2e.runtime.helpers import count, drain, guest, publish, user, wait_logged
from tests.support.clients import bodies, consume, flagged, pump, round_trip, take
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

TOPOLOGY = {"queues": [{"name": "jobs"}], "exchanges": [{"name": "events", "type": "fanout"}]}
FEDERATE = {"name": "federate", "pattern": "", "federated": True}


@pytest.fixture(autouse=True)
def whole_log(caplog):
    caplog.set_level(logging.INFO, "meshbroker")


@pytest.fixture
def home(start):
    return start(Node("home", TOPOLOGY | {"users": [link_user("first")], "policies": [FEDERATE]}))


def link_user(password, **rights):
    return user("link", password, **rights) | {"tags": ["link"]}


@pytest.fixture
def borrower(start, home):
    copies = {"queues": [{"name": "jobs"}, {"name": "copies"}]}
    bindings = {"bindings": [{"source": "events", "queue": "copies"}]}
    link = {"name": "home", "url": url(home.port), "queues": ["jobs"], "exchanges": ["events"]}
    node = start(Node("borrower", TOPOLOGY | copies | bindings | {"upstreams": [link]}))
    node.wait_for_links()
    return node


@pytest.fixture
def at_home(channel_as, home):
    return guest(channel_as, home)


@pytest.fixture
def away(channel_as, borrower):
    return guest(channel_as, borrower)


def url(port, password="first"):
    return f"amqp://link:{password}@127.0.0.1:{port}/"


def borrow(at_home, away):
    publish(at_home, "jobs", b"loan")
    return take(away, "jobs")


def assert_ack_counts(loan, at_home, away, borrower):
    """A stop sends home whatever is still on loan."""
    away.basic_ack(loan.method.delivery_tag)
    round_trip(away)
    away.connection.close()
    borrower.stop()
    assert count(at_home, "jobs") == 0


def test_an_upstream_and_a_route_can_be_added_and_removed(start, channel_as, home, at_home, caplog):
    node = start(Node("late", {"queues": [{"name": "jobs"}, {"name": "out"}]}))
    channel = guest(channel_as, node)
    received = consume(channel, "jobs", auto_ack=True)
    publish(channel, "out", b"there and back")
    node.config["upstreams"] = [{"name": "home", "url": url(home.port), "queues": ["jobs"]}]
    node.config["routes"] = [{"name": "out", "url": url(home.port), "direction": "push", "to_queue": "jobs"}]
    assert node.reload() == ["upstream 'home': added", "route 'out': added"]
    wait_until(pump(channel, lambda: bodies(received) == [b"there and back"]), "the message")

    node.config |= {"upstreams": [], "routes": []}
    node.reload()
    wait_logged(caplog, "the link from late has ended")
    publish(at_home, "jobs", b"stays")
    publish(channel, "out", b"stays")
    assert (count(at_home, "jobs"), count(channel, "out")) == (1, 1)


def test_other_changes_at_both_ends_leave_a_link_and_its_loans_alone(home, borrower, at_home, away, caplog):
    loan = borrow(at_home, away)
    caplog.clear()
    for node in (home, borrower):
        node.config.setdefault("users", []).append(user("new"))
        node.config.setdefault("policies", []).append({"name": "all", "pattern": "", "max_length": 10})
        node.reload()
    lines = [each.getMessage() for each in caplog.records if each.name != "meshbroker.audit"]
    assert not [line for line in lines if not line.startswith("reload")]
    assert_ack_counts(loan, at_home, away, borrower)


def test_a_links_password_is_changed_at_both_ends_without_a_cut(home, borrower, caplog):
    caplog.clear()
    home.config["users"] = [link_user("second")]
    borrower.config["upstreams"][0]["url"] = url(home.port, "second")
    assert home.reload() + borrower.reload() == [
        "user 'link': changed password_hash",
        "upstream 'home': changed url",
    ]
    assert not any(text in caplog.text for text in ("is down", "is cut", "second"))
    home.restart()
    borrower.wait_for_links()


def test_a_link_with_a_new_address_resumes_its_session(start, home, borrower, at_home, away, caplog):
    proxy = start(closing(Proxy(home.port, 0)))
    loan = borrow(at_home, away)
    borrower.config["upstreams"][0]["url"] = url(proxy.port)
    borrower.reload()
    wait_logged(caplog, f"link to home is up at amqp://link@127.0.0.1:{proxy.port}/")
    assert "borrower has resumed its link" in caplog.text
    assert_ack_counts(loan, at_home, away, borrower)


def test_removing_a_links_user_takes_its_loans_back_at_once(home, borrower, at_home, away):
    borrow(at_home, away)
    home.config["users"] = [user("other")]
    home.reload()
    assert flagged([take(at_home, "jobs")]) == [b"loan"]
    wait_until(lambda: "ACCESS_REFUSED" in str(borrower.links_down()), "the login to be refused")


def test_a_links_permissions_stop_and_restart_loans_and_copies(home, borrower, at_home, away, caplog):
    received = consume(away, "jobs", auto_ack=True)
    wait_logged(caplog, "borrower wants queue 'jobs'")
    home.config["users"] = [link_user("first", read="^$")]
    home.reload()
    publish(at_home, "jobs", b"waits")
    publish(at_home, "", b"never copied", exchange="events")
    wait_logged(caplog, "home does not lend queue 'jobs'")
    wait_logged(caplog, "home does not lend exchange 'events'")
    assert count(at_home, "jobs") == 1

    home.config["users"] = [link_user("first")]
    home.reload()
    wait_until(pump(away, lambda: received), "the loan")
    borrower.wait_for_links()
    publish(at_home, "", b"copied", exchange="events")
    assert wait_until(lambda: drain(away, "copies"), "the copy") == [b"copied"]


def test_a_buffer_stops_filling_for_an_absent_borrower_that_may_no_longer_read(home, borrower, at_home):
    borrower.stop()
    publish(at_home, "", b"allowed", exchange="events")
    home.config["users"] = [link_user("first", read="^jobs$")]
    home.reload()
    publish(at_home, "", b"forbidden", exchange="events")
    assert count(at_home, "amq.link.borrower") == 1


def test_a_queue_that_the_file_stops_federating_is_no_longer_lent(home, at_home, away, caplog):
    received = consume(away, "jobs", auto_ack=True)
    wait_logged(caplog, "borrower wants queue 'jobs'")
    home.config["queues"][0]["federated"] = False
    home.reload()
    publish(at_home, "jobs", b"waits")
    assert count(at_home, "jobs") == 1
    del home.config["queues"][0]["federated"]
    home.reload()
    wait_until(pump(away, lambda: received), "the loan")
