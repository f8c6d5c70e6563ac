"""A place in the mesh is a node and a virtual host: loans, questions and replies may pass a node twice."""

from tests.support.clients import Delivery, persistent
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
