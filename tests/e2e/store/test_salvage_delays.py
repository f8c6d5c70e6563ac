"""Salvage of a store in which delayed messages wait."""

import sqlite3
from contextlib import closing

import pytest

from meshbroker.store.sqlite import FILE_NAME
from tests.e2e.store.test_damage import start_on_salvaged
from tests.support.clients import batch, bodies, persistent

SENT = batch("job", 3)


@pytest.fixture
def node(mesh):
    node = mesh.node("solo").serve_http().start()
    arguments = {"x-delayed-type": "direct"}
    node.channel().exchange_declare("later", "x-delayed-message", durable=True, arguments=arguments)
    node.publish("jobs", SENT, exchange="later", properties=persistent(headers={"x-delay": 3_600_000}))
    node.stop()
    return node


def test_they_go_on_waiting(node):
    assert "delayed exchange 'later' in vhost '/'" in start_on_salvaged(node)
    assert node.api.get("/api/exchanges/%2F/later")["messages_delayed"] == len(SENT)


def test_they_get_a_queue_if_their_exchange_is_lost(node):
    with closing(sqlite3.connect(node.data_dir / FILE_NAME)) as db, db:
        db.execute("UPDATE definitions SET value = x'02' WHERE instr(key, ?)", (b"exchange",))
    assert "'salvaged-1' holds messages of a lost delayed exchange" in start_on_salvaged(node)
    assert bodies(node.drain("salvaged-1")) == SENT
