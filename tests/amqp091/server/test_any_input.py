"""Whatever a client sends, and however it is split, it gets an answer or a protocol error.

SEEDS=1000-9000 plays those seeds in place of the usual ones, and SEEDS=7 that one.
"""

from contextlib import contextmanager
from random import Random

import pytest
from pika.spec import Basic

from tests.amqp091.server.conversations import damaged, noise, split, well_formed
from tests.amqp091.server.seeds import seeds
from tests.support.rig import running_rig

pytestmark = pytest.mark.parametrize("make", [noise, damaged, well_formed])

SEEDS = seeds(1, 300)


@contextmanager
def seeded(seed):
    try:
        yield Random(seed)
    except Exception as error:
        error.add_note(f"Repeat with SEEDS={seed}")
        raise


def outcome(pieces):
    """The store waits for the last piece, or its speed would decide which channel gets ahead."""
    with running_rig() as rig:
        wire = rig.connect()
        rig.store_stalled = True
        for piece in pieces:
            wire.send(piece)
        rig.store_stalled = False
        rig.run()
        answers = {channel: in_streams(events) for channel, events in wire.answers().items()}
        return answers, wire.endpoint.finished


def in_streams(events):
    """The confirms of one read are sent together at its end, so only what they cover can be compared."""
    others, confirms, last = [], [], 0
    for method, properties, body in events:
        if isinstance(method, Basic.Ack | Basic.Nack):
            first = last + 1 if method.multiple else method.delivery_tag
            last = method.delivery_tag
            confirms.extend((method.NAME, tag) for tag in range(first, last + 1))
        else:
            others.append((method.NAME, vars(method), properties, body))
            last = 0 if method.NAME == "Channel.OpenOk" else last
    return others, confirms


def test_splitting_the_input_never_changes_the_answers(make):
    for seed in SEEDS:
        with seeded(seed) as random:
            data = b"".join(make(random))
            assert outcome(split(random, data)) == outcome([data])


def test_clients_that_stall_and_vanish_harm_nobody_and_leave_nothing_behind(make):
    for seed in SEEDS:
        with seeded(seed) as random, running_rig() as rig:
            scripts = {rig.connect(): split(random, b"".join(make(random))) for _ in range(2)}
            wires = list(scripts)
            while busy := [wire for wire in wires if scripts[wire]]:
                wire = random.choice(busy)
                wire.send(scripts[wire].pop(0))
                if random.random() < 0.1:
                    rig.store_stalled = random.random() < 0.3
                    rig.wait(random.choice([0, 0, 0.01, 0.6]))
                if random.random() < 0.002:
                    scripts[wire] = []
                    rig.disconnect(wire)
                if random.random() < 0.002:
                    wire.stalled = True
            rig.store_stalled = False
            rig.run()

            for wire in wires:
                wire.answers()
            rig.check_another_client_is_served()
            rig.check_connections_are_freed()
