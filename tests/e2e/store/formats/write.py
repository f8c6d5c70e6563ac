"""Writes the dumps of a format, from real nodes: NAME.sql for the embedded store, and NAME.postgres.sql.

    python -m tests.e2e.store.formats.write NAME [CHECKOUT]

The nodes run this checkout's code, or that of another. A released format's dumps are never written again.
"""

import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from meshbroker.store.payloads import take_in
from meshbroker.store.sqlite import FILE_NAME
from tests.e2e.store.formats.amqp10 import leave_amqp10
from tests.e2e.store.formats.catalog import leave_catalog
from tests.e2e.store.formats.scene import DAY_MS, DECADE_MS, LARGE, QUEUES, SHARING, build, in_red
from tests.support.clients import PERSISTENT, persistent, round_trip, take
from tests.support.mesh import Mesh
from tests.support.postgres import running_server
from tests.support.waiting import wait_until


def play(mesh, name, checkout, database=None):
    """`home` crashes and later stops cleanly. `far` ends in a crash."""
    home, far, proxy = build(mesh, database)
    for node in mesh.nodes:
        node.environment = {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
    if not name.startswith("1"):
        home.serve_http().add("policies", name="near", pattern=r"^amq\.topic$", lend_to=["near"])
    home.start()
    for queue, arguments in QUEUES.items():
        home.declare(queue, arguments)
    home.publish("crashed", [b"before the crash"])
    home.kill()
    fill_queues(home.start())
    if not name.startswith("1"):
        for queue in SHARING:
            home.bind(home.declare(queue), "amq.direct", "large")
        home.publish("large", [LARGE], exchange="amq.direct")
        leave_waiting(home)
        leave_amqp10(home)
        leave_catalog(home)
    use_links(home, far.start(), proxy)
    # Last, so that they are stored alive.
    home.publish("timed", [b"lasting"], properties=persistent(expiration=str(DECADE_MS)))
    home.publish("delayed", [b"due"])
    assert home.ready_count("delayed") == 1
    home.close_clients()
    home.stop()


def fill_queues(home):
    channel = home.channel()
    for number, priority in enumerate((0, 5, 2, 5)):
        home.publish("ranked", [b"%d" % number], properties=persistent(priority=priority))
    home.publish("retried", [b"acked", b"rejected", b"twice", b"fresh"])
    channel.basic_ack(take(channel, "retried").method.delivery_tag)
    for requeue in (False, True, True):
        channel.basic_reject(take(channel, "retried").method.delivery_tag, requeue=requeue)
        round_trip(channel)
    home.bind("blind-dead", "amq.direct", "blind")
    home.publish("nowhere", [b"blind"], properties=persistent(headers={"BCC": ["blind"], "n": 1}))
    channel.exchange_declare("inner", "headers", durable=True, internal=True)
    channel.exchange_bind("inner", "amq.fanout")
    channel.queue_bind("matched", "inner", arguments={"colour": "green"})
    home.bind("private", "amq.topic", "#")
    home.publish("", [b"restricted"], exchange="amq.topic")
    home.publish("private", [b"free"])
    red = in_red(home)
    red.queue_declare("ranked", durable=True)
    red.basic_publish("", "ranked", b"red", PERSISTENT)


def leave_waiting(home):
    """One backs off, and two are delayed. Only the last outlasts the date at which the dumps are opened."""
    channel = home.channel()
    home.publish(home.declare("patient", {"x-retry-delays": [DAY_MS]}), [b"backed off"])
    channel.basic_reject(take(channel, "patient").method.delivery_tag, requeue=True)
    channel.exchange_declare(
        "later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"}
    )
    channel.queue_bind("patient", "later")
    for body, delay_ms in ((b"in a day", DAY_MS), (b"in a decade", DECADE_MS)):
        home.publish("", [body], exchange="later", properties=persistent(headers={"x-delay": delay_ms}))


def use_links(home, far, proxy):
    """`far` dies with a loan. Each buffer keeps a copy that it has stored, and one that it has not."""
    here, red = far.channel(), in_red(far)
    for channel in (home.channel(), here, red):
        channel.exchange_declare("events", "topic", durable=True)
    far.wait_log("is up", 2)
    for channel in (here, red):
        channel.queue_declare("news", durable=True)
        channel.queue_bind("news", "events", "news")
    here.queue_bind("work", "events", "work")
    home.publish("lent", [b"request"], properties=persistent(reply_to="answers"))
    take(here, "lent")
    proxy.swallow_requests()
    home.publish("news", [b"seen"], exchange="events")
    for channel in (here, red):
        wait_until(lambda c=channel: c.queue_declare("news", passive=True).method.message_count, "the copy")
    far.declare("committed")
    far.kill()
    proxy.cut()
    home.publish(
        "elsewhere", [b"unseen"], exchange="events", properties=persistent(headers={"BCC": ["news"]})
    )
    home.publish("work", [b"for the twin"], exchange="events")


def dump_embedded(node):
    with closing(sqlite3.connect(node.data_dir / FILE_NAME)) as db:
        take_in(db, node.data_dir / FILE_NAME, lambda: None)
        [(version,)] = db.execute("PRAGMA user_version")
        head = [
            f"-- node {node.name}",
            "PRAGMA auto_vacuum = INCREMENTAL;",
            f"PRAGMA user_version = {version};",
        ]
        return "\n".join([*head, *db.iterdump(), ""])


def dump_postgres(url):
    """Plain statements, without psql's commands or the settings of this server's version."""
    command = ["pg_dump", "--schema=meshbroker", "--no-owner", "--column-inserts", url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET ")))


def main(name, checkout="."):
    here, checkout = Path(__file__).parent, Path(checkout).resolve()
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        play(mesh, name, checkout)
        (here / f"{name}.sql").write_text("".join(map(dump_embedded, mesh.nodes)))
    with running_server() as server, tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        database = server.empty_database()
        play(mesh, name, checkout, database)
        (here / f"{name}.postgres.sql").write_text(dump_postgres(database))


if __name__ == "__main__":
    main(*sys.argv[1:])
