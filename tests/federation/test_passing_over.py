"""Spill, groups and selectors over a link, on the nodes' own clocks."""

from contextlib import contextmanager

import pytest
from pika.spec import Basic, Channel

from meshbroker.config.addresses import Url
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.config.settings import NodeSettings, Settings
from meshbroker.config.topology import PolicySettings, QueueSettings
from tests.broker.queues.workers import Worker, numbered
from tests.support.pair import Pair
from tests.support.requests import queue
from tests.support.rig import encode, running_rig


@contextmanager
def linked(**policy):
    queues = (QueueSettings("q", True),)
    policies = (PolicySettings("p", "^q$", **policy),) if policy else ()
    upstream = UpstreamSettings("home", (Url(host="home", user="guest", password="guest"),))
    with (
        running_rig(Settings(node=NodeSettings("home"), queues=queues, policies=policies)) as home,
        running_rig(Settings(node=NodeSettings("away"), queues=queues, upstreams=(upstream,))) as away,
    ):
        yield Pair(home, away, 10_000_000, 0.08)


@pytest.mark.parametrize("policy", [{}, {"group_by": "key"}])
def test_only_what_has_waited_long_enough_spills(policy):
    with linked(overflow_after_ms=5000, **policy) as pair:
        slow, helper = Worker(pair.home, prefetch=1), Worker(pair.away)
        publisher = pair.home.open(*(numbered(n, key=n) for n in range(3)))
        pair.run_for(3)
        publisher.ask(numbered(3, key=3))
        pair.run_for(1.9)
        assert (slow.news(), helper.news()) == ([0], [])
        pair.run_for(1)
        assert helper.news() == [1, 2]
        slow.ack(0)
        pair.run_for(5)
        assert (slow.news(), helper.news()) == ([3], [])


def test_local_first_holds_only_for_what_a_local_consumer_would_take():
    with linked() as pair:
        local = Worker(pair.home, prefetch=1, selector="n < 3")
        far = Worker(pair.away, selector="n > 1 AND n < 6")
        before = pair.down.carried_bytes
        pair.home.open(*(numbered(n, size=10_000, n=n) for n in range(9)))
        pair.run_for(2)
        assert (far.news(), local.drain()) == ([3, 4, 5], [0, 1, 2])
        assert pair.down.carried_bytes - before < 35_000


def test_a_requeue_far_away_is_not_overtaken_by_its_group():
    with linked(group_by="key", retry_delays_ms=(3000,)) as pair:
        far = Worker(pair.away, prefetch=1)
        pair.home.open(*(numbered(n, key=key) for n, key in enumerate("aaab")))
        pair.run_for(1)
        assert far.news() == [0]
        far.requeue(0)
        pair.run_for(1)
        assert far.drain() == [3]
        pair.run_for(1.9)
        assert far.news() == []
        done = []
        pair.seconds_until(lambda: done.extend(far.drain()) or len(done) == 3)
        assert done == [0, 1, 2]


def lend_from_behind_many(pair):
    far, publisher = Worker(pair.away, selector="n >= 3000"), pair.home.open()
    for first in range(0, 3100, 100):
        publisher.ask(*(numbered(n, size=1000, n=n) for n in range(first, min(first + 100, 3001))))
    pair.run_for(12)
    assert far.news() == [3000]


def test_a_restart_holds_back_no_page_that_was_all_passed_over():
    with linked() as pair:
        lend_from_behind_many(pair)
        pair.home.restart()
        taken = Worker(pair.home, prefetch=100).drain()
        assert taken == list(range(len(taken)))
        assert 2500 < len(taken) <= 3000


@pytest.mark.parametrize("later_s", [0, 6])
def test_a_restart_holds_back_a_later_loan_from_such_a_page(later_s):
    with linked() as pair:
        lend_from_behind_many(pair)
        second = Worker(pair.away, selector="n = 7")
        pair.seconds_until(second.news)
        pair.run_for(later_s)
        pair.home.restart()
        taken = set(Worker(pair.home, prefetch=100).drain())
        assert not {7, 3000} & taken
        assert len(taken) > 2000 or not later_s


def test_nothing_is_passed_over_for_a_region_that_is_entitled_to_none_of_it():
    with linked(group_by="key") as pair:
        Worker(pair.home, prefetch=1)
        Worker(pair.away)
        pair.home.open(*(numbered(n, key=n) for n in range(100)))
        pair.run_for(1)
        assert queue(pair.home, "q").backlog.withheld == 0


@pytest.mark.parametrize("fault", [Pair.cut_and_mend, Pair.crash_home])
def test_a_consumer_keeps_its_group_through_a_fault(fault):
    with linked(group_by="key") as pair:
        far = Worker(pair.away, prefetch=10)
        pair.home.open(numbered(0, key="a"))
        pair.seconds_until(far.news)
        fault(pair)
        Worker(pair.away, prefetch=10)
        pair.home.open(numbered(1, key="a"))
        pair.run_for(1)
        assert far.news() == [1]


def test_a_channel_far_away_gets_more_of_the_group_that_it_holds_and_another_does_not():
    with linked(group_by="key") as pair:
        pair.home.open(*(numbered(n, key="a") for n in range(3)))
        wire = pair.away.open()

        def get(channel):
            wire.output.clear()
            wire.send(b"".join(encode(channel, Basic.Get(queue="q"))))
            pair.run_for(3)
            return [int(body) for _, _, body in wire.answers()[1] if body]

        assert [get(1), get(2), get(1)] == [[0], [], [1]]


def test_a_get_that_waits_for_a_page_does_not_spin_while_a_loan_waits_for_a_commit():
    with linked(group_by="key") as pair:
        pair.home.node.context.journal.cache_bytes = 100_000
        far = Worker(pair.away)
        far.wire.ask(encode(1, Basic.Qos(prefetch_count=1, global_qos=True)))
        pair.run_for(1)
        publisher = pair.home.open(*(numbered(n, key="a") for n in range(100)))
        for first in range(100, 1000, 100):
            publisher.ask(*(numbered(n, size=1000) for n in range(first, first + 100)))
        pair.run_for(12)
        pair.home.store_stalled = True
        far.wire.ask(encode(1, Basic.Qos(prefetch_count=1000, global_qos=True)))
        pair.run_for(2)
        getter = pair.home.open(encode(1, Basic.Get(queue="q")))
        assert isinstance(getter.answers()[1][-1][0], Channel.OpenOk)
        pair.home.store_stalled = False
        pair.run_for(1)
        assert isinstance(getter.answers()[1][-1][0], Basic.GetOk | Basic.GetEmpty)
