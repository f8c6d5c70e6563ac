"""A leader fails under confirmed load. `pytest -s` shows how long service was away."""

import signal
import time

import pika
import psycopg
import pytest
from pika.exceptions import AMQPConnectionError

from meshbroker.store.lease import LEASE_S
from tests.e2e.runtime.failover.helpers import HOLDER, bodies_of, load_on, start, wait_more
from tests.support.clients import batch, bodies, consume
from tests.support.postgres import sql
from tests.support.proxy import Proxy
from tests.support.waiting import stays_true, wait_until

TRANSIENT = pika.BasicProperties(delivery_mode=1)


def away_s(what, since, confirms):
    seconds = min(each.confirmed_at for each in confirms if each.sent_at > since) - since
    print(f"service was back {seconds:.2f} s after {what}")
    return seconds


def test_a_killed_leader_is_replaced_within_5_s_and_a_link_follows(mesh, pair):
    first, second = pair
    borrower = mesh.node("borrower", federated=["orders"])
    borrower.add_upstream(first, url=[first.url, second.url])
    start(first, second)
    borrower.start().wait_log("link to home is up")
    with load_on(first) as before, load_on(second) as after:
        wait_more(before)
        killed_at = time.monotonic()
        first.kill()
        wait_more(after)
    assert away_s("a kill", killed_at, after) < 5
    assert after[0].sent_at > killed_at
    borrower.wait_log("link to home is up", times=2)
    assert bodies_of(before, after) <= set(bodies(borrower.drain("orders")))


def test_running_tasks_outlive_a_failover(mesh, pair):
    first, second = pair
    borrower = mesh.node("borrower", federated=["orders"])
    borrower.add_upstream(first, url=[first.url, second.url])
    start(first, second)
    tasks = batch("task", 10)
    first.publish("orders", tasks)
    worker = borrower.start().worker("orders", prefetch=20, stuck=True)
    worker.wait_for(len(tasks))
    first.kill()
    second.wait_demand(borrower, "orders")
    second.publish("orders", [b"marker"])
    assert worker.wait_for(len(tasks) + 1) == [*tasks, b"marker"]
    worker.ack_all()
    borrower.stop()
    second.wait_log("0 loans come back")
    assert second.drain("orders") == []


def test_a_frozen_leader_is_replaced_within_20_s_and_does_nothing_when_woken(mesh, pair):
    first, second = pair
    borrower = mesh.node("borrower", federated=["orders"])
    borrower.add_upstream(first, url=[first.url, second.url])
    first.add_queue("watched")
    start(first, second)
    borrower.start().wait_log("link to home is up")
    channel = first.channel()
    delivered = consume(channel, "watched")
    with load_on(first) as before, load_on(second) as after:
        wait_more(before)
        frozen_at = time.monotonic()
        first.process.send_signal(signal.SIGSTOP)
        wait_more(after)
        borrower.wait_log("link to home is up", times=2)
        print(f"the link was back {time.monotonic() - frozen_at:.2f} s after a freeze")
        channel.basic_publish("", "watched", b"needs no store", TRANSIENT)
        first.process.send_signal(signal.SIGCONT)
        with pytest.raises(AMQPConnectionError):
            wait_until(channel.connection.process_data_events, "the woken leader to drop its client")
        first.wait_log("is a standby: another process leads")
        wait_more(after)
    assert away_s("a freeze", frozen_at, after) < 20
    assert not delivered
    assert before[-1].sent_at < frozen_at + 1 < after[0].sent_at
    second.stop()
    first.wait_log("is ready on", times=2)
    assert bodies_of(before, after) <= set(bodies(first.drain("orders")))


def test_a_leader_that_has_lost_its_lock_unawares_is_quiet_before_the_next_serves(
    mesh, pair, postgres, database
):
    first, second = pair
    proxy = Proxy(postgres.port)
    mesh.callback(proxy.close)
    first.config["node"]["store"] = database.replace(f":{postgres.port}/", f":{proxy.port}/")
    start(first, second)
    with load_on(first, TRANSIENT) as before, load_on(second, TRANSIENT) as after:
        wait_more(before)
        proxy.black_hole()
        assert sql(database, f"SELECT pg_terminate_backend(pid) {HOLDER}") == [(True,)]
        cut_at = time.monotonic()
        wait_more(after)
    assert cut_at < before[-1].sent_at < after[0].sent_at


def test_a_slow_commit_pauses_the_leader_and_makes_no_second(pair, database):
    first, second = pair
    start(first, second)
    with load_on(first) as confirms:
        wait_more(confirms)
        with psycopg.connect(database) as db:
            db.execute("LOCK meshbroker.batches")
            assert stays_true(lambda: "takes over" not in second.log, LEASE_S + 1)
        wait_more(confirms)
    assert max(each.confirmed_at - each.sent_at for each in confirms) > LEASE_S
    assert "no longer leads" not in first.log and "takes over" not in second.log


def test_a_crash_of_the_database_loses_nothing_and_a_new_process_waits_for_it(pair, postgres):
    first, second = pair
    first.start()
    with load_on(first) as on_first, load_on(second) as on_second:
        wait_more(on_first)
        postgres.crash()
        try:
            second.launch()
            for member in pair:
                member.wait_log("is a standby: it is waiting for its database")
        finally:
            postgres.start()
        started_at = time.monotonic()
        wait_more(on_first, on_second)
    away_s("the database was", started_at, on_first + on_second)
    [leader] = [member for member in pair if "is ready on" in member.log.partition("its database")[2]]
    assert bodies_of(on_first, on_second) <= set(bodies(leader.drain("orders")))
