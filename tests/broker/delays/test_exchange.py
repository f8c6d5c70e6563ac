"""The exchange type x-delayed-message, as its clients see it."""

from dataclasses import replace
from decimal import Decimal

import pytest
from pika.spec import Basic, Channel, Confirm, Exchange, Queue, Tx

from meshbroker.broker.delays.header import MOST_DELAY_MS, as_delayed, delay_ms
from meshbroker.config.errors import ConfigError
from meshbroker.config.settings import Settings
from meshbroker.config.topology import ExchangeSettings, PolicySettings
from meshbroker.wire.values import properties as props
from tests.broker.delays.helpers import (
    answers,
    bind,
    bodies,
    delayed_exchange,
    later,
    reader,
    schedule,
    set_up,
)
from tests.support.requests import consume, declare, publish, queue
from tests.support.rig import Rig, encode, running_rig

CONFIRMS = encode(1, Confirm.Select())


@pytest.fixture
def rig():
    with running_rig() as rig:
        yield rig


def refusal(wire):
    [(close, _, _)] = answers(wire, Channel.Close)
    return close.reply_code, close.reply_text


def test_a_message_is_routed_when_due_with_its_header_negated(rig):
    set_up(rig, later(1000, b"a"))
    wire = reader(rig)
    rig.wait(0.999)
    assert not bodies(wire)
    rig.wait(0.002)
    [(method, properties, _)] = answers(wire, Basic.Deliver)
    assert (method.exchange, method.routing_key, method.redelivered) == ("later", "jobs", False)
    assert props.headers(properties) == {"x-delay": -1000}
    assert not rig.store.states


@pytest.mark.parametrize("delay", ["1000", "+1000", Decimal("1000.5"), 1 << 40])
def test_a_delay_may_be_text_a_fraction_or_very_long(rig, delay):
    set_up(rig, later(delay))
    assert schedule(rig).next_due == pytest.approx(rig.now + int(delay) / 1000, abs=1e-4)


@pytest.mark.parametrize(
    ("delay", "expected"), [(2.9, 2), (float("nan"), 0), (1e300, MOST_DELAY_MS), ("9" * 9999, MOST_DELAY_MS)]
)
def test_odd_numbers_are_cut_down(delay, expected):
    assert delay_ms(props.with_headers(b"\0\0", {"x-delay": delay})) == expected


def test_a_header_with_no_room_to_be_negated_is_left_out():
    headers = {"x-delay": "1", "filler": ""}
    room = props.MOST_BYTES - len(props.with_headers(b"\0\0", headers))
    full = props.with_headers(b"\0\0", headers | {"filler": "." * room})
    assert list(props.headers(as_delayed(full, 1 << 40))) == ["filler"]


@pytest.mark.parametrize("delay", [0, -5, "-5", "soon", "", True, None, [1000]])
def test_any_other_header_delays_nothing(rig, delay):
    set_up(rig, later(delay), publish("jobs", exchange="later"))
    assert queue(rig, "jobs").ready == 2


@pytest.mark.parametrize("kind", [None, 5, "", "odd", "x-delayed-message", "x-federation-upstream"])
def test_a_declare_must_name_a_type_that_routes(rig, kind):
    code, text = refusal(rig.open(delayed_exchange(kind=kind)))
    assert code == 406 and "x-delayed-type" in text


def test_a_redeclare_must_name_the_same_type(rig):
    wire = set_up(rig, later(10), delayed_exchange(), delayed_exchange(kind="topic"))
    assert "inequivalent arg 'x-delayed-type'" in refusal(wire)[1]
    assert schedule(rig).count == 1


def test_the_file_may_declare_one_but_not_change_its_type():
    exchange = ExchangeSettings("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    rig = Rig(Settings(exchanges=(exchange,)))
    set_up(rig, later(10))
    rig.restart()
    assert schedule(rig).count == 1
    with pytest.raises(ConfigError, match="topic"):
        rig.node.check(Settings(exchanges=(replace(exchange, arguments={"x-delayed-type": "topic"}),)))


def test_the_confirm_waits_for_the_store_and_nothing_is_returned(rig):
    wire = set_up(rig, CONFIRMS)
    rig.store.full = True
    mandatory = encode(1, Basic.Publish(exchange="later", routing_key="nowhere", mandatory=True))
    wire.ask(mandatory + later(5000, delivery_mode=1)[1:])
    assert not answers(wire, Basic.Ack)
    rig.store.full = False
    rig.wait(1)
    assert answers(wire, Basic.Ack) and not answers(wire, Basic.Return)


def test_the_bindings_of_the_due_time_count_and_so_do_copy_keys(rig):
    wire = set_up(rig, later(1000, headers={"CC": ["cc"], "BCC": ["bcc"]}))
    wire.ask(declare("cc"), bind("cc"), declare("bcc"), bind("bcc"))
    wire.ask(encode(1, Queue.Unbind(queue="jobs", exchange="later", routing_key="jobs")))
    rig.restart()
    rig.wait(1.01)
    assert [queue(rig, name).ready for name in ("jobs", "cc", "bcc")] == [0, 1, 1]


def test_what_matches_nothing_when_due_takes_the_alternate_exchange(rig):
    exchange = delayed_exchange(**{"alternate-exchange": "amq.fanout"})
    rig.open(exchange, declare("rest"), bind("rest", "amq.fanout"), later(1000))
    assert queue(rig, "rest").ready == 0
    rig.wait(1.01)
    assert queue(rig, "rest").ready == 1


@pytest.mark.parametrize("way", ["binding", "alternate", "dead letter", "transaction", "large transaction"])
def test_every_way_in_is_delayed_once(rig, way):
    chain = encode(1, Exchange.Bind(destination="again", source="later", routing_key="jobs"))
    wire = rig.open(
        delayed_exchange(), delayed_exchange("again"), chain, declare("jobs"), bind("jobs", "again")
    )
    if way == "binding":
        wire.ask(encode(1, Exchange.Bind(destination="later", source="amq.fanout")))
        wire.ask(later(1000, exchange="amq.fanout"))
    elif way == "alternate":
        wire.ask(encode(1, Exchange.Declare(exchange="front", arguments={"alternate-exchange": "later"})))
        wire.ask(later(1000, exchange="front"))
    elif way == "dead letter":
        wire.ask(declare("front", max_length=0, dead_letter_exchange="later", dead_letter_routing_key="jobs"))
        wire.ask(later(1000, key="front", exchange=""))
    else:
        rig.node.clock.steps_per_turn = 1 if way == "large transaction" else 1000
        wire.ask(encode(1, Tx.Select()), later(1000))
        rig.wait(5)
        wire.ask(encode(1, Tx.Commit()))
    rig.wait(0.99)
    assert (schedule(rig).count, queue(rig, "jobs").ready) == (1, 0)
    rig.wait(0.02)
    assert (schedule(rig).count, queue(rig, "jobs").ready) == (0, 1)


def test_expiration_and_priority_begin_when_it_is_routed(rig):
    set_up(rig, later(5000, b"low", expiration="1000"), later(5001, b"high", priority=1), max_priority=1)
    rig.restart()
    rig.wait(5.01)
    rig.wait(0.9)
    assert queue(rig, "jobs").ready == 2
    assert queue(rig, "jobs").backlog.lanes[0].count == 1
    rig.wait(0.2)
    assert bodies(reader(rig)) == [b"high"]


def test_a_restriction_on_the_way_in_outlasts_the_wait():
    rig = Rig(Settings(policies=(PolicySettings("eu", "^amq.fanout$", lend_to=("eu-*",)),)))
    chain = encode(1, Exchange.Bind(destination="later", source="amq.fanout"))
    set_up(rig, chain, later(1000, exchange="amq.fanout"))
    rig.restart()
    rig.wait(1.01)
    assert queue(rig, "jobs").backlog.peek().message.lend_to == "eu-*\n"


def test_a_large_body_waits_through_a_restart(rig):
    body = bytes(range(256)) * 2000
    set_up(rig, later(1000, body))
    rig.restart()
    wire = reader(rig)
    rig.wait(1.01)
    assert bodies(wire) == [body]


def test_a_full_queue_makes_due_messages_wait_and_none_is_placed_twice(rig):
    sent = [b"%d" % number for number in range(3)]
    wire = set_up(rig, declare("audit"), bind("audit", key="jobs"), max_length=1, overflow="reject-publish")
    wire.ask(*[later(10, body) for body in sent])
    rig.wait(1)
    assert (schedule(rig).count, schedule(rig).obstacle) == (2, "queue 'jobs' is full")
    wire.ask(consume("jobs", no_ack=True))
    rig.wait(1)
    assert bodies(wire) == bodies(reader(rig, "audit")) == sent
    assert not schedule(rig).obstacle


@pytest.mark.parametrize("restart", [False, True])
def test_a_full_queue_holds_up_only_those_that_share_a_queue_with_its_messages(rig, restart):
    wire = set_up(rig, later(0, b"filler"), max_length=1, overflow="reject-publish")
    wire.ask(declare("shared"), bind("shared"), declare("apart"), bind("apart"))
    wire.ask(
        later(10, b"both", headers={"CC": ["shared"]}), later(20, b"next", "shared"), later(30, key="apart")
    )
    rig.wait(1)
    if restart:
        rig.restart()
    assert [queue(rig, name).ready for name in ("shared", "apart")] == [0, 1]
    jobs, shared = reader(rig), reader(rig, "shared")
    rig.wait(1)
    assert (bodies(jobs), bodies(shared)) == ([b"filler", b"both"], [b"both", b"next"])
    assert not schedule(rig).count and len(rig.store.states) == 1


def test_each_of_many_full_queues_gets_its_messages_in_order(rig):
    names = [f"q{number}" for number in range(40)]
    wire = set_up(
        rig, *[declare(name, max_length=1, overflow="reject-publish") + bind(name) for name in names]
    )
    wire.ask(*[later(delay, b"%d" % delay, name) for delay in (3, 2, 1) for name in names])
    rig.wait(1)
    readers = [reader(rig, name) for name in names]
    rig.wait(1)
    assert [bodies(each) for each in readers] == [[b"1", b"2", b"3"]] * len(names)


def test_a_dead_letter_that_must_be_kept_waits_for_a_binding(rig):
    arguments = {"dead_letter_strategy": "at-least-once", "overflow": "reject-publish", "message_ttl": 0}
    wire = set_up(rig, declare("front", dead_letter_exchange="later", **arguments))
    wire.ask(later(10, key="front", exchange=""))
    rig.wait(0.001)
    rig.wait(1)
    assert schedule(rig).count == 1
    wire.ask(bind("jobs", key="front"))
    rig.wait(1)
    assert queue(rig, "jobs").ready == 1


def test_a_full_disk_holds_nothing_back_and_a_repeat_after_a_crash_is_flagged(rig):
    set_up(rig, later(1000, b"a"))
    wire = reader(rig)
    rig.store.full = True
    rig.wait(1.01)
    assert bodies(wire) == [b"a"]
    rig.store.full = False
    rig.restart()
    assert [method.redelivered for method, *_ in answers(reader(rig), Basic.Deliver)] == [True]


def test_deleting_the_exchange_drops_its_messages_unless_it_must_be_unused(rig):
    wire = rig.open(
        delayed_exchange(), later(1000), encode(1, Exchange.Delete(exchange="later", if_unused=True))
    )
    assert "holds delayed messages" in refusal(wire)[1]
    rig.open(encode(1, Exchange.Delete(exchange="later")))
    assert not rig.store.states and len(rig.store.definitions) == 1
    set_up(rig)
    rig.wait(2)
    assert queue(rig, "jobs").ready == 0


def test_a_transient_exchange_leaves_nothing_to_a_restart(rig):
    rig.node.context.journal.cache_bytes = 1
    rig.open(delayed_exchange(durable=False), later(1000))
    rig.restart()
    assert not rig.store.states and len(rig.store.definitions) == 1
