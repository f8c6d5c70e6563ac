"""Every released format of the store opens whole. formats/write.py makes the dumps; never change the old."""

import re
import sqlite3
import struct
import time
import zlib
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from pika.exceptions import ChannelClosedByBroker

from meshbroker.broker.storage.bodies import FIRST_PIECE
from meshbroker.runtime.salvage import salvage
from meshbroker.store.formats import FORMAT
from meshbroker.store.sqlite import FILE_NAME, SqliteStore
from tests.e2e.store.formats.amqp10 import check_amqp10
from tests.e2e.store.formats.catalog import check_catalog
from tests.e2e.store.formats.scene import LARGE, QUEUES, SHARING, build, in_red
from tests.support.clients import bodies, deaths, delivery_count, flagged, persistent, take
from tests.support.postgres import sql
from tests.support.waiting import wait_until

DUMPS = Path(__file__).parent / "formats"
OPENED_AT = 1_900_000_000  # in 2030, before the dumps' longest time to live is over
NAMES = ["1-mesh", *map(str, range(2, FORMAT + 1))]


def restore(node, script):
    node.data_dir.mkdir()
    with closing(sqlite3.connect(node.data_dir / FILE_NAME)) as db:
        db.executescript(script)


def restored(mesh, request, name, kind):
    if kind == "postgres":
        database = request.getfixturevalue("database")
        sql(database, (DUMPS / f"{name}.postgres.sql").read_text())
        return build(mesh, database)[:2]
    scripts = re.split(r"^-- node .*", (DUMPS / f"{name}.sql").read_text(), flags=re.MULTILINE)[1:]
    nodes = build(mesh)[:2]
    for node, script in zip(nodes, scripts, strict=True):
        restore(node, script)
    return nodes


def test_a_single_nodes_store_of_format_1_opens_whole(mesh):
    node = mesh.node("home")
    restore(node, (DUMPS / "1.sql").read_text())
    node.start().publish("order.new", [b"new"], exchange="events")
    node.publish("far.away", [b"second copy"], exchange="events")

    orders = node.drain("orders")
    assert bodies(orders) == [b"requeued", b"low", b"last", b"new"]
    assert flagged(orders) == [b"requeued"]
    assert orders[0].properties.headers == {"n": 1, "x-delivery-count": 1}
    assert bodies(node.drain("amq.link.far")) == [b"copy", b"second copy"]


def add_as_format_1(node, queue_id, name, contents):
    """A page of persistent messages, packed here so that no change to the package can alter it."""
    address, properties = b"\0%c%b" % (len(name), name.encode()), b"\x10\x00\x02"
    payload = b"".join(
        struct.pack(">IBHIIIQQ", slot, 1, len(address), len(properties), len(body), 0, 0, 0)
        + (address + properties + body)
        for slot, body in enumerate(contents)
    )
    count, page = len(contents), 4
    state = (
        struct.pack(">QBBHQQ", queue_id, 0, 0, count, sum(map(len, contents)), len(payload)) + b"\1" * count
    )
    with closing(sqlite3.connect(node.data_dir / FILE_NAME)) as db, db:
        db.execute(
            "INSERT INTO batches VALUES (?, ?, ?, ?)", (page << 16, count - 1, zlib.crc32(payload), payload)
        )
        db.execute("INSERT INTO pages VALUES (?, ?, ?)", (page, zlib.crc32(state), state))


def test_large_bodies_that_format_1_kept_in_their_page_come_whole_here_and_over_a_link(mesh):
    home, far = mesh.node("home"), mesh.node("far", federated=["orders"])
    home.add("policies", name="lend", pattern="^orders$", federated=True)
    restore(home, (DUMPS / "1.sql").read_text())
    here, there = Random(1).randbytes(200_000), Random(2).randbytes(3 << 20)
    add_as_format_1(home, 2, "orders", [here, there])
    mesh.link(far, home)
    channel = home.start().channel()
    assert bodies([take(channel, "orders") for _ in range(4)]) == [b"requeued", b"low", b"last", here]
    far.start().wait_log("is up")
    assert bodies(wait_until(lambda: far.drain("orders"), "the loan")) == [there]


@pytest.mark.parametrize("name", NAMES)
def test_salvage_finds_no_fault_in_the_stores_of_a_mesh(mesh, request, name):
    for node in restored(mesh, request, name, "embedded"):
        report = salvage(node.data_dir, node.data_dir.with_name("salvaged"), "/")
        assert (report.lost.total(), report.notes) == (0, [])


def test_the_dump_of_format_2_holds_its_shared_body_once(mesh, request):
    home, _ = restored(mesh, request, "2", "embedded")
    with closing(SqliteStore(home.data_dir)) as store:
        pieces = [store.read(page).payloads[0] for page, _ in store.load().states if page >= FIRST_PIECE]
    assert (len(pieces), b"".join(pieces) == LARGE) == (2, True)


@pytest.mark.parametrize("kind", ["embedded", "postgres"])
@pytest.mark.parametrize("name", NAMES)
def test_the_stores_of_a_mesh_open_whole(mesh, request, name, kind):
    home, far = restored(mesh, request, name, kind)
    home.set_clock_error(OPENED_AT - time.time())
    home.start().stop()  # what the first run rewrites must be whole too
    check_queues(home.start())
    if not name.startswith("1"):
        assert [bodies(home.drain(queue)) == [LARGE] for queue in SHARING] == [True, True]
        assert bodies(home.collect("patient", 2)) == [b"backed off", b"in a day"]
        assert home.drain("patient") == []
        with pytest.raises(ChannelClosedByBroker, match="406"):  # the other one still waits
            home.channel().exchange_delete("later", if_unused=True)
        assert bodies(home.collect("scheduled", 1)) == [b"in a day"]
    check_copies(home, far)
    assert flagged(home.collect("lent", 1)) == [b"request"]
    # Format 1 had no restrictions. The policy that set this one is gone.
    assert bodies(far.drain("private")) == [b"restricted"] * name.startswith("1") + [b"free"]
    if not name.startswith("1"):
        check_amqp10(home)
        check_catalog(home)


def check_queues(home):
    channel = home.channel()
    for queue, arguments in QUEUES.items():
        channel.queue_declare(queue, durable=True, arguments=arguments)
    assert flagged(home.drain("crashed")) == [b"before the crash"]
    ranked = home.drain("ranked")
    assert (bodies(ranked), flagged(ranked)) == ([b"1", b"3", b"2", b"0"], [])
    assert in_red(home).basic_get("ranked")[2] == b"red"

    twice = take(channel, "retried")
    assert (flagged([twice]), delivery_count(twice)) == ([b"twice"], 2)
    channel.basic_reject(twice.method.delivery_tag, requeue=True)
    assert [(each.body, deaths(each)) for each in home.collect("dead", 2)] == [
        (b"rejected", [("retried", "rejected", 1)]),
        (b"twice", [("retried", "delivery_limit", 1)]),
    ]
    assert bodies(home.drain("retried")) == [b"fresh"]

    assert bodies(home.collect("expired", 1)) == [b"due"]
    assert bodies(home.drain("timed")) == [b"lasting"]

    blind = take(channel, "blind")
    assert (blind.body, blind.properties.headers) == (b"blind", {"n": 1})
    channel.basic_reject(blind.method.delivery_tag, requeue=False)
    assert bodies(home.collect("blind-dead", 1)) == [b"blind"]  # by its BCC key

    for colour in ("green", "blue"):
        properties = persistent(headers={"colour": colour})
        home.publish("", [colour.encode()], exchange="amq.fanout", properties=properties)
    assert bodies(home.drain("matched")) == [b"green"]


def check_copies(home, far):
    buffers = {"amq.link.far": 3, "amq.link.far for red": 2}
    assert {name: home.ready_count(name) for name in buffers} == buffers
    for key in ("work", "news"):  # only the stored bindings can route these
        home.publish(key, [b"new"], exchange="events")
    red = in_red(far.start())
    assert bodies(far.collect("work", 2)) == [b"for the twin", b"new"]
    news = far.collect("news", 3)
    assert (bodies(news), flagged(news)) == ([b"seen", b"unseen", b"new"], [b"seen"])
    wait_until(lambda: red.queue_declare("news", passive=True).method.message_count >= 3, "the copies in red")
    assert list(iter(lambda: red.basic_get("news")[2], None)) == [b"seen", b"unseen", b"new"]
