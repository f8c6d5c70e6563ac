"""Back-off, groups, selectors and spill are set at the home, and hold for workers in two other regions."""

import time

import pytest

from tests.support.clients import batch, dead_letter_to, deaths, delivery_count, persistent, refused
from tests.support.waiting import TIMEOUT_S, wait_until

HOUR_MS = 3_600_000


class Regions:
    """East and west borrow "jobs" from the home, each by its own link or both through one relay."""

    def __init__(self, mesh, relayed):
        self._mesh = mesh
        self.home = mesh.node("home", federated=["jobs"])
        self.home.add_queue("failed", federated=False)
        self.relay = mesh.node("relay", federated=["jobs"]) if relayed else None
        self.east, self.west = (mesh.node(name, federated=["jobs"]) for name in ("east", "west"))
        self.links = {each: mesh.link(each, self.relay or self.home) for each in (self.east, self.west)}
        if relayed:
            self.links[self.relay] = mesh.link(self.relay, self.home, max_hops=2)

    def start(self, arguments=None, **policy):
        if arguments:
            self.home.config["queues"][0]["arguments"] = arguments
        if policy:
            self.home.add("policies", name="jobs", pattern="^jobs$", **policy)
        self._mesh.start()

    def worker(self, node, selector="", **options):
        worker = node.worker("jobs", arguments={"x-selector": selector} if selector else None, **options)
        if node is not self.home:
            (self.relay or self.home).wait_demand(node, "jobs")
        return worker

    def workers(self, **options):
        return [self.worker(node, **options) for node in (self.east, self.west)]

    def publish(self, bodies, **headers):
        self.home.publish("jobs", bodies, properties=persistent(headers=headers))

    def restart_home(self, how):
        getattr(self.home, how)()
        self.home.start()
        for node in [self.relay] if self.relay else [self.east, self.west]:
            node.wait_log("link to home is up", 2)


@pytest.fixture(params=["direct", "relayed"])
def regions(request, mesh):
    return Regions(mesh, relayed=request.param == "relayed")


restarts = pytest.mark.parametrize("how", ["stop", "kill"])


def all_bodies(workers):
    return sorted(body for worker in workers for body in worker.bodies)


def holder_of(workers, body, times=1):
    """Returns its latest delivery with its worker. Only a queue with a delivery limit numbers repeats."""

    def found():
        seen = [(worker, each) for worker in workers for each in worker.received if each.body == body]
        return len(seen) >= times and max(seen, key=lambda pair: delivery_count(pair[1]))

    return wait_until(found, f"delivery {times} of {body}")


def ack(worker, delivery):
    worker.call(lambda channel: channel.basic_ack(delivery.method.delivery_tag))


def requeue(worker, delivery):
    """Returns a time before the node heard of it."""
    began = time.monotonic()
    worker.call(lambda channel: channel.basic_nack(delivery.method.delivery_tag, requeue=True))
    return began


# Back-off


def test_a_requeued_message_waits_by_its_count_until_the_delivery_limit_ends_it(regions):
    regions.start({"x-retry-delays": [200, 600], "x-delivery-limit": 3, **dead_letter_to("failed")})
    workers = regions.workers(stuck=True)
    regions.publish([b"bad"])
    held = holder_of(workers, b"bad")
    for times, wait_s in enumerate([0.2, 0.6, 0.6], 2):
        began = requeue(*held)
        held = holder_of(workers, b"bad", times)
        assert time.monotonic() - began >= wait_s
    requeue(*held)
    [letter] = regions.home.collect("failed", 1)
    assert deaths(letter) == [("jobs", "delivery_limit", 1)]
    assert all_bodies(workers) == [b"bad"] * 4


@restarts
def test_a_back_off_outlasts_a_restart_of_the_home_and_others_pass_it(regions, how):
    regions.start(retry_delays_ms=[4000])
    workers = regions.workers(stuck=True)
    regions.publish([b"bad"])
    began = requeue(*holder_of(workers, b"bad"))
    regions.home.wait_ready_count("jobs", 1)
    regions.publish([b"good"])  # its confirm shows that the requeue is committed too
    ack(*holder_of(workers, b"good"))
    assert all_bodies(workers) == [b"bad", b"good"]
    regions.restart_home(how)
    wait_until(lambda: all_bodies(workers).count(b"bad") == 2, "the second attempt")
    assert time.monotonic() - began >= 4


def test_a_message_that_backs_off_holds_up_its_own_group_only(regions):
    regions.start(retry_delays_ms=[1500], group_by="account", delivery_limit=5)
    workers = regions.workers(stuck=True)
    regions.publish([b"a1", b"a2"], account="a")
    requeue(*holder_of(workers, b"a1"))
    regions.publish([b"b1"], account="b")
    ack(*holder_of(workers, b"b1"))
    assert all_bodies(workers) == [b"a1", b"b1"]
    again = holder_of(workers, b"a1", 2)
    assert b"a2" not in all_bodies(workers)
    ack(*again)
    holder_of(workers, b"a2")


# Groups


def test_groups_spread_over_regions_and_each_stays_in_order_with_one_worker(regions):
    regions.start({"x-group-by": "account"})
    workers = regions.workers(stuck=True, prefetch=100)
    sent = {account: batch(account, 5) for account in "abcdefgh"}
    for turn in range(5):
        for account, bodies in sent.items():
            regions.publish([bodies[turn]], account=account)
    wait_until(lambda: len(all_bodies(workers)) >= 40, "every message")
    for bodies in sent.values():
        shares = [[body for body in worker.bodies if body in bodies] for worker in workers]
        assert sorted(shares) == [[], bodies]
    assert all(worker.bodies for worker in workers)


def test_two_workers_in_one_region_do_not_share_a_group(regions):
    regions.start(group_by="account")
    workers = [regions.worker(regions.east, stuck=True) for _ in range(2)]
    regions.publish([b"a1", b"a2"], account="a")
    regions.publish([b"b1"], account="b")
    holder_of(workers, b"b1")
    first = holder_of(workers, b"a1")
    assert all_bodies(workers) == [b"a1", b"b1"]
    ack(*first)
    holder_of(workers, b"a2")


def test_a_group_moves_in_order_to_another_region_when_its_worker_dies(regions):
    regions.start(group_by="account")
    first = regions.worker(regions.east, stuck=True, prefetch=2)
    sent = batch("a", 6)
    regions.publish(sent, account="a")
    first.wait_for(2)
    second = regions.worker(regions.west)
    regions.publish([b"b"], account="b")
    assert second.wait_for(1) == [b"b"]
    first.crash()
    assert second.wait_for(7) == [b"b", *sent]


@restarts
def test_a_group_stays_with_its_worker_across_a_restart_of_the_home(regions, how):
    regions.start(group_by="account")
    first = regions.worker(regions.east, stuck=True)
    sent = batch("a", 40)  # more than a crash holds back
    regions.publish(sent, account="a")
    first.wait_for(1)
    second = regions.worker(regions.west)
    regions.restart_home(how)
    regions.publish([b"b"], account="b")
    assert second.wait_for(1) == [b"b"]
    assert first.bodies == sent[:1]
    first.call(lambda channel: channel.basic_cancel(channel.consumer_tags[0]))
    first.ack_all()
    assert second.wait_for(40) == [b"b", *sent[1:]]


@pytest.mark.parametrize("policy", [{}, {"retry_delays_ms": [20]}], ids=["at-once", "backing-off"])
def test_fast_workers_that_requeue_finish_each_group_in_order(regions, policy):
    regions.start(group_by="account", **policy)
    sent = {account: batch(account, 60) for account in "abcde"}
    for turn in range(60):
        for account, bodies in sent.items():
            regions.publish([bodies[turn]], account=account)
    failing = {body for bodies in sent.values() for body in bodies[5::7]}
    done = {account: [] for account in sent}

    def work(channel, method, properties, body):
        if body in failing:
            failing.remove(body)
            channel.basic_nack(method.delivery_tag, requeue=True)
        else:
            done[properties.headers["account"]].append(body)
            channel.basic_ack(method.delivery_tag)

    channels = [node.channel() for node in (regions.east, regions.east, regions.west)]
    for channel in channels:
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume("jobs", work)
    deadline = time.monotonic() + TIMEOUT_S
    while sum(map(len, done.values())) < 300 and time.monotonic() < deadline:
        for channel in channels:  # with no pause, so that the links borrow ahead
            channel.connection.process_data_events(0.001)
    assert done == sent


@restarts
def test_a_group_stays_with_its_worker_across_a_restart_of_the_relay(mesh, how):
    regions = Regions(mesh, relayed=True)
    regions.start(group_by="account")
    first = regions.worker(regions.east, stuck=True)
    regions.publish([b"a1", b"a2"], account="a")
    first.wait_for(1)
    second = regions.worker(regions.west)
    getattr(regions.relay, how)()
    regions.relay.start()
    regions.publish([b"b"], account="b")
    assert second.wait_for(1) == [b"b"]
    first.ack_all()
    holder_of([first, second], b"a2")
    assert all_bodies([first, second]) == [b"a1", b"a2", b"b"]


@restarts
def test_a_worker_that_has_acked_nothing_gets_more_of_its_group_after_the_home_restarts(regions, how):
    regions.start(group_by="account")
    first = regions.worker(regions.east, stuck=True, prefetch=10)
    regions.publish([b"a1"], account="a")
    first.wait_for(1)
    second = regions.worker(regions.west)
    regions.restart_home(how)
    regions.publish([b"a2"], account="a")
    assert (first.wait_for(2), second.bodies) == ([b"a1", b"a2"], [])


# Selectors


def test_a_relays_own_consumers_come_first_for_what_they_would_take(mesh):
    regions = Regions(mesh, relayed=True)
    regions.start()
    far = regions.worker(regions.east)
    regions.home.wait_demand(regions.east, "jobs")
    near = regions.relay.worker("jobs", arguments={"x-selector": "colour = 'red'"})
    regions.home.wait_demand(regions.relay, "jobs")
    regions.publish(batch("red", 10), colour="red")
    regions.publish([b"blue"], colour="blue")
    assert (near.finish(10), far.finish(1)) == (batch("red", 10), [b"blue"])


def test_only_matches_cross_a_link_and_the_rest_stay_in_order(regions):
    regions.start()
    east = regions.worker(regions.east, "colour = 'red'")
    west = regions.worker(regions.west, "colour = 'blue' AND size > 1")
    sent = {label: batch(label, 5) for label in ("unwanted", "for-east", "for-west")}
    for unwanted, red, blue in zip(*sent.values(), strict=True):
        regions.publish([unwanted], colour="blue")
        regions.publish([red], colour="red")
        regions.publish([blue], colour="blue", size=2)
    assert east.finish(5) == sent["for-east"]
    assert west.finish(5) == sent["for-west"]
    allowed = {"east": ["for-east"], "west": ["for-west"], "relay": ["for-east", "for-west"]}
    for node, link in regions.links.items():
        assert [label for label in sent if label.encode() in link.traffic] == allowed[node.name]
    assert regions.worker(regions.east).finish(5) == sent["unwanted"]


def test_local_consumers_come_first_only_for_what_they_would_take(regions):
    regions.start()
    local = regions.worker(regions.home, "colour = 'red'", stuck=True)
    workers = regions.workers()
    regions.publish([b"red1", b"red2"], colour="red")
    blue = batch("blue", 4)
    regions.publish(blue, colour="blue")
    wait_until(lambda: len(all_bodies(workers)) >= 4, "the blue ones")
    assert all_bodies(workers) == blue
    local.ack_all()
    assert local.wait_for(2) == [b"red1", b"red2"]


@restarts
def test_selectors_hold_across_a_restart_of_the_home(regions, how):
    regions.start()
    east = regions.worker(regions.east, "colour = 'red'", stuck=True)
    regions.publish([b"unwanted"], colour="green")
    regions.publish([b"blue1"], colour="blue")
    regions.publish([b"red1", b"red2"], colour="red")
    east.wait_for(1)
    west = regions.worker(regions.west, "colour = 'blue'", stuck=True)
    west.wait_for(1)
    regions.restart_home(how)
    regions.publish([b"blue2"], colour="blue")
    for worker in (east, west):
        worker.ack_all()
    assert east.wait_for(2) == [b"red1", b"red2"]
    assert west.wait_for(2) == [b"blue1", b"blue2"]
    assert not any(b"unwanted" in link.traffic for link in regions.links.values())
    assert regions.worker(regions.west, "colour = 'green'").finish(1) == [b"unwanted"]


@pytest.mark.usefixtures("linked")
def test_a_bad_selector_fails_the_consume_and_says_where(home, borrower):
    for node in (home, borrower):
        with refused(406, "invalid selector at column 8: found `!=`, expected <>"):
            node.channel().basic_consume("orders", print, arguments={"x-selector": "colour != 'red'"})
        assert node.consumer_count("orders") == 0


# Spill


def test_what_a_slow_home_has_left_waiting_goes_to_both_regions(regions):
    regions.start(overflow_after_ms=700)
    local = regions.worker(regions.home, stuck=True)
    workers = regions.workers(stuck=True)
    sent, began = batch("job", 3), time.monotonic()
    regions.publish(sent)
    wait_until(lambda: all_bodies(workers), "the first to spill")
    assert time.monotonic() - began >= 0.7
    wait_until(lambda: all_bodies(workers) == sent[1:], "the second to spill")
    assert local.bodies == sent[:1]


def test_a_home_that_keeps_up_keeps_its_work(regions):
    regions.start(overflow_after_ms=HOUR_MS)
    local = regions.worker(regions.home, work_s=0.02)
    regions.workers()
    sent = batch("job", 20)
    regions.publish(sent)
    assert local.finish(20) == sent
    assert not any(b"job-" in link.traffic for link in regions.links.values())


@restarts
def test_what_waited_before_a_restart_of_the_home_spills_after_it(regions, how):
    regions.start(overflow_after_ms=1000)
    sent = batch("job", 3)
    regions.publish(sent)
    regions.restart_home(how)
    local = regions.worker(regions.home, stuck=True)
    workers = regions.workers(stuck=True)
    wait_until(lambda: all_bodies(workers) == sent[1:], "both to spill")
    assert local.bodies == sent[:1]


def test_a_selector_at_one_of_two_relays_does_not_send_a_worker_its_messages_by_both(mesh):
    home, near, other, far = (
        mesh.node(name, federated=["jobs"]) for name in ("home", "near", "other", "far")
    )
    for relay, priority in ((near, 1), (other, 0)):
        mesh.link(relay, home, max_hops=2, priority=priority)
        mesh.link(far, relay, priority=priority)
    mesh.start()
    picky = near.worker("jobs", arguments={"x-selector": "colour = 'red'"}, stuck=True)
    home.wait_demand(near, "jobs")
    worker = far.worker("jobs")
    for relay in (near, other):
        home.wait_log(f"far wants queue 'jobs' through {relay.name}")
    home.publish("jobs", batch("red", 3), properties=persistent(headers={"colour": "red"}))
    home.publish("jobs", [b"blue"])
    assert worker.wait_for(1) == [b"blue"]
    assert picky.wait_for(1) == batch("red", 1)
