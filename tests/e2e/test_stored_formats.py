"""Every released format of the store opens whole. Add a dump for each new one, and never change the old."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from meshbroker.store.sqlite import FILE_NAME, FORMAT
from tests.support.clients import bodies, flagged


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_whole(mesh, version):
    node = mesh.node("home")
    node.data_dir.mkdir()
    with closing(sqlite3.connect(node.data_dir / FILE_NAME)) as db:
        db.executescript((Path(__file__).parent / "formats" / f"{version}.sql").read_text())
    node.start().publish("order.new", [b"new"], exchange="events")
    node.publish("far.away", [b"second copy"], exchange="events")

    orders = node.drain("orders")
    assert bodies(orders) == [b"requeued", b"low", b"last", b"new"]
    assert flagged(orders) == [b"requeued"]
    assert orders[0].properties.headers == {"n": 1, "x-delivery-count": 1}
    assert bodies(node.drain("amq.link.far")) == [b"copy", b"second copy"]
