"""Many delayed messages: their order, and what they cost."""

from random import Random

import pytest

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.delays.parts import Run
from meshbroker.config.settings import LimitSettings, Settings
from tests.broker.delays.helpers import bodies, later, reader, schedule, set_up
from tests.support.requests import queue
from tests.support.rig import Rig, running_rig


def send(wire, delays_ms, first=0):
    for start in range(0, len(delays_ms), 200):
        some = enumerate(delays_ms[start : start + 200], first + start)
        wire.ask(*[later(delay_ms, b"%d" % number) for number, delay_ms in some])


def in_due_order(dues):
    return [b"%d" % number for number in sorted(range(len(dues)), key=dues.__getitem__)]


@pytest.mark.parametrize("seed", range(6))
def test_the_order_is_that_of_due_time_and_then_of_publishing_through_any_crash(seed):
    random, dues = Random(seed), []
    with running_rig() as rig:
        set_up(rig)
        for second in range(8):
            rig.node.context.journal.cache_bytes = random.choice([1, 20_000, 100_000])
            rig.node.clock.steps_per_turn = random.choice([1, 20, 10_000])
            delays_ms = [1000 * random.randint(1, 9) + 500 for _ in range(random.randrange(60))]
            send(rig.open(), delays_ms, len(dues))
            dues += [1000 * second + each for each in delays_ms]
            rig.store_stalled = random.random() < 0.5
            rig.wait(1)
            if rig.store_stalled:
                rig.restart()
            assert queue(rig, "jobs").ready == sum(due <= 1000 * second + 1000 for due in dues)
        rig.wait(10)
        assert bodies(reader(rig)) == in_due_order(dues)
        rig.wait(0.1)  # settlements gather while a backlog is read
        assert not rig.store.states


def test_a_crash_in_the_middle_of_sorting_loses_and_repeats_nothing():
    rig, delays_ms = Rig(Settings()), Random(1).choices(range(1000, 1020), k=100)
    rig.node.context.journal.cache_bytes, rig.node.clock.steps_per_turn = 50_000, 1
    wire, store, crashes = set_up(rig), rig.store, []
    rig.after_turn = lambda: crashes.append(
        (
            dict(store.definitions),
            dict(store.states),
            {page: dict(each) for page, each in store.batches.items()},
        )
    )
    send(wire, delays_ms)
    rig.after_turn, began = lambda: None, rig.now
    for crash in crashes[:: len(crashes) // 15]:
        store.definitions, store.states, store.batches = crash
        rig.now = began
        rig.restart()
        stored = schedule(rig).count
        rig.wait(2)
        assert bodies(reader(rig)) == in_due_order(delays_ms[:stored])


def test_a_deep_schedule_is_paged_rests_while_idle_and_is_read_by_the_page():
    rig = Rig(Settings(limits=LimitSettings(memory_bytes=16 << 20)))
    rig.node.context.journal.cache_bytes = 1 << 20
    delays_ms = Random(1).choices(range(1000, 9000), k=6000)
    wire = set_up(rig)
    send(wire, delays_ms)
    rig.disconnect(wire)
    assert not rig.node.context.journal.over_budget and len(schedule(rig).timetable.parts) <= 6
    assert schedule(rig).next_due == pytest.approx(rig.now + min(delays_ms) / 1000, abs=1e-4)
    assert rig.node.deadline >= rig.now + 1
    for _ in range(100):
        rig.wait(0.1)
    assert rig.store.reads < len(delays_ms) // 40
    assert schedule(rig).next_due == NEVER
    assert bodies(reader(rig)) == in_due_order(delays_ms)


def test_one_delay_for_all_needs_no_merging():
    rig = Rig(Settings())
    rig.node.context.journal.cache_bytes = 100_000
    send(set_up(rig), [1000] * 300)
    assert sum(isinstance(part, Run) for part in schedule(rig).timetable.parts) == 1


def test_many_that_fall_due_at_once_take_many_turns():
    rig, counts = Rig(Settings()), []
    send(set_up(rig), [1000] * 300)
    rig.node.clock.steps_per_turn = 100
    rig.after_turn = lambda: counts.append(queue(rig, "jobs").ready)
    rig.wait(2)
    assert counts[0] <= 50 and counts[-1] == 300


@pytest.mark.parametrize("step_s", [-7200, 7200])
def test_a_step_of_the_wall_clock_moves_no_due_time_even_after_a_restart(step_s):
    rig = Rig(Settings())
    set_up(rig, later(10_000))
    rig.run(rig.node.set_wall_clock, rig.now + step_s)
    rig.now += step_s
    rig.restart()
    rig.wait(9.9)
    assert queue(rig, "jobs").ready == 0
    rig.wait(0.2)
    assert queue(rig, "jobs").ready == 1
