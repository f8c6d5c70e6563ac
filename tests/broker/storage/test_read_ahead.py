"""A backlog is read ahead as far as the cache will keep it. These count what the store is asked for."""

import pytest
from pika.spec import Basic

from meshbroker.config.settings import LimitSettings, Settings
from tests.support.requests import consume, declare, delivered, publish
from tests.support.rig import encode, running_rig

SETTINGS = Settings(limits=LimitSettings(memory_bytes=32 << 20))
pytestmark = pytest.mark.parametrize("size", [60_000, 250_000], ids=["pages", "pieces"])


def consumer_of_backlogs(rig, names, size, count):
    """It has one unacked message of each, and the rest are in the store."""
    wire = rig.open(*map(declare, names))
    for name in names:
        frames = publish(name, bytes(size), delivery_mode=2)
        for _ in range(count):
            wire.ask(frames)
    rig.restart()
    return rig.open(encode(1, Basic.Qos(prefetch_count=1)), *map(consume, names))


def test_a_lone_backlog_is_read_ahead_of_its_consumer_and_only_once(size):
    with running_rig(SETTINGS) as rig:
        count = 12_000_000 // size
        wire = consumer_of_backlogs(rig, ["q"], size, count)
        journal = rig.node.context.journal
        for tag in range(1, count):
            wire.ask(encode(1, Basic.Ack(tag)))
            if tag == count // 2:
                ahead_bytes = rig.store.read_bytes - (tag + 1) * size
                assert (
                    journal.cache_bytes // 8
                    < ahead_bytes
                    <= journal.resident_bytes
                    < journal.cache_bytes // 2
                )
        assert len(delivered(wire)) == count
        assert rig.store.read_bytes < 1.01 * count * size


def test_backlogs_that_are_read_in_turns_do_not_push_each_other_out(size):
    with running_rig(SETTINGS) as rig:
        count, names = 2_500_000 // size, [f"q{number}" for number in range(10)]
        wire = consumer_of_backlogs(rig, names, size, count)
        for turn in range(1, count):
            wire.ask(encode(1, Basic.Ack(turn * len(names), multiple=True)))
        assert len(delivered(wire)) == count * len(names)
        assert rig.store.read_bytes < 1.05 * count * len(names) * size


def test_a_slow_consumer_beside_a_busy_publisher_reads_little_twice(size):
    with running_rig(SETTINGS) as rig:
        wire = consumer_of_backlogs(rig, ["q"], size, 5_000_000 // size)
        publisher, frames = rig.open(declare("busy")), publish("busy", bytes(250_000))
        count = 4_000_000 // size
        for tag in range(1, count):
            wire.ask(encode(1, Basic.Ack(tag)))
            for _ in range(size // 20_000):
                publisher.ask(frames)
        assert len(delivered(wire)) == count
        assert rig.store.read_bytes < 1.5 * count * size
