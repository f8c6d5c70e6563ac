"""Which queues are federated, and which never are."""

from tests.support.clients import consume, refused
from tests.support.waiting import stays_true


def declare(node, queue, **options):
    node.channel().queue_declare(queue, durable=True, **options)


def catch_up(home, borrower):
    """Borrow a message, so that all that the link had to say before has been heard."""
    home.publish("orders", [b"marker"])
    borrower.worker("orders").finish(1)


def test_an_upstreams_patterns_choose_the_queues_that_it_federates(mesh, home, borrower):
    borrower.add_queue("flagged.local", federated=True)
    borrower.add_upstream(home, queues=["jobs.#"], exclude=["#.local"])
    mesh.start()
    workers = {}
    for queue in ("jobs.scratch.local", "flagged.local", "unmatched", "jobs", "jobs.mail.bulk"):
        declare(home, queue)
        declare(borrower, queue)
        home.publish(queue, [b"hello"])
        workers[queue] = borrower.worker(queue)
    assert workers.pop("jobs").wait_for(1) == workers.pop("jobs.mail.bulk").wait_for(1) == [b"hello"]
    catch_up(home, borrower)
    for queue, worker in workers.items():
        assert (queue, home.ready_count(queue), worker.bodies) == (queue, 1, [])


def test_x_federated_federates_a_queue_and_outlasts_a_plain_redeclare_and_a_crash(linked, home, borrower):
    declare(home, "jobs")
    declare(borrower, "jobs", arguments={"x-federated": True})
    declare(borrower, "jobs")
    home.publish("jobs", [b"before"])
    assert borrower.worker("jobs").finish(1) == [b"before"]
    home.wait_demand(borrower, "jobs", False)
    borrower.kill()
    worker = borrower.start().worker("jobs")
    home.wait_demand(borrower, "jobs")
    home.publish("jobs", [b"after"])
    assert worker.wait_for(1) == [b"after"]


def test_a_borrower_never_asks_for_an_exclusive_server_named_or_unfederated_queue(mesh, home, borrower):
    borrower.add_upstream(home, queues=["#"])
    mesh.start()
    channel = borrower.channel()
    declares = [
        channel.queue_declare("private", exclusive=True),
        channel.queue_declare(""),
        channel.queue_declare("opted-out", arguments={"x-federated": False}),
    ]
    for reply in declares:
        consume(channel, reply.method.queue)
    catch_up(home, borrower)
    assert "waiting for queue" not in borrower.log
    assert "does not lend" not in borrower.log


def test_a_home_never_lends_an_exclusive_or_unfederated_queue(mesh, home, borrower):
    home.add_queue("configured", federated=False)
    borrower.add_upstream(home, queues=["#"])
    mesh.start()
    owner = home.channel()
    owner.queue_declare("private", exclusive=True)
    owner.queue_declare("declared", arguments={"x-federated": False})
    for queue in ("configured", "private", "declared"):
        home.publish(queue, [b"hello"])
        declare(borrower, queue)
        worker = borrower.worker(queue)
        borrower.wait_log(f"home does not lend queue {queue!r}")
        catch_up(home, borrower)
        assert (owner.basic_get(queue)[2], worker.bodies) == (b"hello", [])


def test_a_link_waits_for_a_missing_queue_and_does_not_create_it(linked, home, borrower):
    declare(borrower, "jobs", arguments={"x-federated": True})
    worker = borrower.worker("jobs")
    borrower.wait_log("waiting for queue 'jobs' to be declared at home")
    catch_up(home, borrower)
    with refused(404):
        home.ready_count("jobs")
    declare(home, "jobs")
    home.publish("jobs", [b"hello"])
    assert worker.wait_for(1) == [b"hello"]


def test_a_link_takes_up_a_queue_that_is_deleted_and_declared_again(linked, home, borrower):
    worker = borrower.worker("orders", prefetch=2, stuck=True)
    home.publish("orders", [b"old"])
    worker.wait_for(1)
    home.channel().queue_delete("orders")
    borrower.wait_log("waiting for queue 'orders' to be declared at home")
    declare(home, "orders")
    home.publish("orders", [b"new"])
    assert worker.wait_for(2) == [b"old", b"new"]
    worker.call(lambda channel: channel.basic_ack(1))
    worker.close()
    home.wait_ready_count("orders", 1)
    assert home.drain("orders")[0].body == b"new"


def test_a_link_is_not_counted_as_a_consumer(linked, home, borrower):
    home.publish("orders", [b"hello"])
    borrower.worker("orders", stuck=True).wait_for(1)
    assert (home.consumer_count("orders"), borrower.consumer_count("orders")) == (0, 1)


def test_a_link_neither_triggers_nor_prevents_auto_delete(linked, home, borrower):
    declare(home, "jobs", auto_delete=True)
    declare(borrower, "jobs", arguments={"x-federated": True})
    home.publish("jobs", [b"hello"])
    borrower.worker("jobs").finish(1)
    home.wait_demand(borrower, "jobs", False)
    assert home.ready_count("jobs") == 0
    borrower.worker("jobs")
    home.wait_demand(borrower, "jobs")
    home.worker("jobs").close()
    with refused(404):
        home.ready_count("jobs")


def test_rabbitmqs_federation_plugin_counts_as_a_link(node, queue):
    options = {"consumer_tag": "federation-link-rabbit", "arguments": {"x-priority": -1}}
    plugin = node.worker(queue, prefetch=10, **options)
    local = node.worker(queue, stuck=True)
    node.publish(queue, [b"first", b"second"])
    assert node.consumer_count(queue) == 1
    assert stays_true(lambda: node.ready_count(queue) == 1)
    local.crash()
    assert plugin.wait_for(2) == [b"first", b"second"]
