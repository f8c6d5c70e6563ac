"""A place in the mesh is a node and a virtual host: loans, questions and replies may pass a node twice."""

import pytest

from tests.support.clients import Delivery, batch, persistent
from tests.support.waiting import wait_until


def add_place(node, vhost):
    node.add("vhosts", name=vhost)
    node.add_queue("orders", vhost=vhost, federated=True)


def assert_request_and_reply_cross(node):
    caller, worker = (node.channel(virtual_host=vhost) for vhost in ("x", "z"))
    caller.queue_declare("replies")
    caller.basic_publish("", "orders", b"request", persistent(reply_to="replies"))
    wait_until(
        lambda: node.api.queue("orders", "z")["messages_upstream"] == 1, "z to see what it could borrow"
    )
    request = Delivery(*worker.basic_get("orders", auto_ack=True))
    worker.confirm_delivery()
    worker.basic_publish("", request.properties.reply_to, b"reply", mandatory=True)
    assert caller.basic_get("replies")[2] == b"reply"


def test_a_request_leaves_a_node_and_comes_back_to_another_of_its_vhosts(mesh):
    a, b = mesh.node("a").serve_http(), mesh.node("b")
    for node, vhost in ((a, "x"), (b, "y"), (a, "z")):
        add_place(node, vhost)
    b.add_upstream(a, vhost="y", url=f"{a.url}x", max_hops=2)
    a.add_upstream(b, vhost="z", url=f"{b.url}y")
    mesh.start()
    assert_request_and_reply_cross(a)


def test_one_vhost_borrows_from_another_of_the_same_node(mesh):
    node = mesh.node("a").serve_http()
    for vhost in "xz":
        add_place(node, vhost)
    node.add_upstream(node, vhost="z", url=f"{node.url}x")
    mesh.start()
    assert_request_and_reply_cross(node)
    node.stop()


@pytest.fixture(params=["direct", "relayed"])
def two_vhosts(request, mesh, home):
    """A node whose vhosts x and z both borrow from the home."""
    upstream = home
    if request.param == "relayed":
        upstream = mesh.node("relay", federated=["orders"])
        upstream.add_upstream(home, max_hops=2)
    node = mesh.node("a")
    for vhost in "xz":
        add_place(node, vhost)
        node.add_upstream(upstream, vhost=vhost)
    mesh.start()
    return node


def test_two_vhosts_of_one_node_share_the_work(home, two_vhosts):
    workers = [two_vhosts.worker("orders", vhost=vhost, work_s=0.02) for vhost in "xz"]
    for vhost in "xz":
        home.wait_log(f"a in {vhost} wants queue 'orders'")
    home.publish("orders", batch("order", 100))
    wait_until(lambda: sum(len(each.acked) for each in workers) == 100, "all the work")
    assert min(len(each.acked) for each in workers) > 10


def test_a_hung_worker_does_not_starve_another_vhost_of_its_node(home, two_vhosts):
    home.publish("orders", batch("order", 100))
    two_vhosts.worker("orders", vhost="x", stuck=True).wait_for(1)
    two_vhosts.worker("orders", vhost="z").wait_for(99)
