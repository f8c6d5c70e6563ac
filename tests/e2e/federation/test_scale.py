"""Many virtual hosts, many queues, and queues that come and go."""

import os
import signal
from pathlib import Path
from random import Random

from pamqp.commands import Basic, Channel, Queue

from tests import support
from tests.support import raw
from tests.support.clients import bodies, consume, pump, take
from tests.support.waiting import stays_true, wait_quiet, wait_until


def test_each_virtual_host_has_links_of_its_own(mesh, home, borrower):
    for node, vhosts in ((home, ["shop"]), (borrower, ["shop", "renamed"])):
        for vhost in vhosts:
            node.add("vhosts", name=vhost)
            node.add_queue("orders", vhost=vhost, federated=True)
            node.add_queue("inbox", vhost=vhost)
    for vhost in ("shop", "renamed"):
        borrower.add_upstream(home, vhost=vhost, url=home.url + "shop", exchanges=["amq.fanout"])
    mesh.start()
    home.publish("orders", [b"in the default vhost"])
    at_home = home.channel(virtual_host="shop")
    at_home.confirm_delivery()
    channels = [borrower.channel(virtual_host=vhost) for vhost in ("shop", "renamed")]
    for channel in channels:
        at_home.basic_publish("", "orders", b"in the shop")
        assert borrower.drain("orders") == []
        assert take(channel, "orders").body == b"in the shop"
        assert channel.basic_get("orders") == (None, None, None)
        channel.queue_bind("inbox", "amq.fanout")
    home.publish("", [b"in the default vhost"], exchange="amq.fanout")
    at_home.basic_publish("amq.fanout", "", b"to both")
    for channel in channels:
        assert bodies(wait_until(pump(channel, consume(channel, "inbox").copy), "a copy")) == [b"to both"]
    assert home.ready_count("orders") == 1


def test_a_thousand_queues_share_one_connection_which_is_silent_while_they_are_idle(mesh):
    names = [f"queue-{number:04}" for number in range(1000)]
    home, borrower = (mesh.node(name, federated=names) for name in ("home", "borrower"))
    proxy = mesh.link(borrower, home)
    mesh.start()
    publisher, channel = home.channel(), borrower.channel()
    inboxes = [consume(channel, name, auto_ack=True) for name in names]
    for name in names:
        publisher.basic_publish("", name, name.encode())
    wait_until(pump(channel, lambda: all(inboxes)), "a message from each queue")
    assert list(map(bodies, inboxes)) == [[name.encode()] for name in names]
    wait_quiet([proxy])
    size = len(proxy.traffic)
    assert stays_true(lambda: len(proxy.traffic) == size, 2)
    assert proxy.connection_count == 1


def blocks_once_queues_are_freed(node, remaining):
    """A deleted queue may stay in memory until its last timer was due."""

    def census():
        reports = node.log.count("census")
        node.process.send_signal(signal.SIGUSR1)
        queues, unfinished, blocks = map(int, node.wait_log("census", reports + 1).split()[-3:])
        return queues == remaining and not unfinished and blocks

    return wait_until(census, f"{node.name} to free its deleted queues and finish its work")


def test_creating_and_deleting_queues_leaks_nothing_at_either_end(mesh, home, borrower):
    count = 500
    paths = [str(Path(support.__file__).parent / "census"), os.environ.get("PYTHONPATH")]
    for node in (home, borrower):
        node.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    borrower.add_upstream(home, queues=["#"], exchanges=["amq.topic"], max_hops=2)
    mesh.start()
    at_home, at_borrower = home.raw().open(), borrower.raw().open()

    def blocks_after_churn(label):
        names = [f"{label}.{number}" for number in range(count)]
        for name in names:
            for client in (at_home, at_borrower):
                client.send(raw.method(Queue.Declare(queue=name, nowait=True)))
            at_borrower.send(raw.method(Queue.Bind(0, name, "amq.topic", name, nowait=True)))
            at_borrower.send(raw.method(Basic.Consume(queue=name, consumer_tag=name, nowait=True)))
            at_home.publish(name, b"loan")
        for _ in names:
            at_borrower.receive_message()
        for client, some in ((at_home, names[::2]), (at_borrower, names), (at_home, names[1::2])):
            client.send(b"".join(raw.method(Queue.Delete(queue=name, nowait=True)) for name in some))
            client.call(Basic.Qos(), Basic.QosOk)
        # A link confirms arrivals every 16 KiB. This loan has it confirm all, so the home drops its notes.
        at_home.publish("orders", Random(0).randbytes(32 << 10))  # does not compress
        at_borrower.call(Basic.Consume(queue="orders", no_ack=True), Basic.ConsumeOk)
        at_borrower.receive_message()
        at_borrower.call(Channel.Close(200, "", 0, 0), Channel.CloseOk)
        at_borrower.call(Channel.Open(), Channel.OpenOk)
        # "orders" stays at both, and the link's buffer at the home.
        return blocks_once_queues_are_freed(home, 2), blocks_once_queues_are_freed(borrower, 1)

    for before, after in zip(blocks_after_churn("warm-up"), blocks_after_churn("measured"), strict=True):
        assert after - before < count * 0.8  # less than one object for each queue
