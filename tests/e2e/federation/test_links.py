"""Dialling, redialling and knowing who answered."""

from tests.support.node import amqp_url
from tests.support.waiting import stays_true


def test_a_borrower_may_start_before_its_home(home, borrower):
    borrower.add_upstream(home)
    worker = borrower.start().worker("orders")
    borrower.wait_log("link to home is down")
    borrower.publish("orders", [b"local"])
    home.start().publish("orders", [b"lent"])
    assert worker.wait_for(2) == [b"local", b"lent"]


def test_a_link_and_its_demand_come_back_when_the_home_restarts(linked, home, borrower):
    worker = borrower.worker("orders")
    home.wait_demand(borrower, "orders")
    home.stop()
    borrower.wait_log("link to home is down")
    home.start().publish("orders", [b"hello"])
    borrower.wait_log("link to home is up", times=2)
    assert worker.wait_for(1) == [b"hello"]


def test_a_link_tries_its_urls_in_turn(mesh, home, borrower):
    first_path = mesh.proxy(home)
    borrower.add_upstream(home, url=[amqp_url(mesh.free_port()), amqp_url(first_path.port), home.url])
    mesh.start()
    first_path.close()
    borrower.wait_log("link to home is up", times=2)
    home.publish("orders", [b"hello"])
    assert borrower.worker("orders").wait_for(1) == [b"hello"]


def test_a_link_that_reaches_its_own_node_says_so(home, borrower):
    borrower.add_upstream(home, url=borrower.url)
    assert "link to home is down" in borrower.start().wait_log("this node itself")
    assert "link to home is up" not in borrower.log


def test_a_link_that_reaches_another_node_says_so_and_borrows_nothing(home, borrower):
    borrower.add_upstream(home, name="eu-west")
    home.start().publish("orders", [b"hello"])
    worker = borrower.start().worker("orders")
    reason = borrower.wait_log("link to eu-west is down").partition("is down: ")[2]
    assert "eu-west" in reason
    assert "home" in reason
    assert stays_true(lambda: home.ready_count("orders") == 1)
    assert worker.bodies == []


def test_both_ends_show_what_compression_saves_until_a_reload_turns_it_off(mesh, home, borrower):
    def saved():
        [link], [lent_to] = borrower.api.get("/api/mesh")["links"], home.api.get("/api/mesh")["borrowers"]
        assert link["saved_bytes"] == lent_to["saved_bytes"]
        return link["saved_bytes"]

    home.serve_http()
    borrower.serve_http()
    borrower.add_upstream(home)
    mesh.start()
    body, worker = b"an order " * 1000, borrower.worker("orders")
    home.publish("orders", [body])
    assert worker.wait_for(1) == [body]
    before = saved()
    assert 8000 < before < 9000
    borrower.config["upstreams"][0]["compress"] = False
    borrower.reload()
    borrower.wait_log("link to home is up", times=2)
    home.publish("orders", [body])
    assert worker.wait_for(2) == [body, body]
    assert saved() == before
