"""What only a route over AMQP 1.0 has to get right, between two nodes."""

from tests.support.clients import bodies


def test_a_push_with_more_keys_than_links_keeps_each_key_and_the_order(mesh):
    node = mesh.node("node")
    for queue, exchange in (("out", "amq.fanout"), ("in", "amq.topic")):
        node.add_queue(queue)
        node.add("bindings", source=exchange, queue=queue, routing_key="#")
    node.add("routes", name="out", url=node.url, protocol="1.0", direction="push", to_exchange="amq.topic")
    channel = node.start().channel()
    keys = [f"key/{number % 200}" for number in range(400)] + [""]
    for key in keys:
        channel.basic_publish("amq.fanout", key, key.encode())
    received = node.collect("in", len(keys))
    assert [each.method.routing_key for each in received] == keys
    assert bodies(received) == [key.encode() for key in keys]


def test_routes_reach_the_virtual_host_in_their_url_and_say_if_there_is_none(mesh):
    node = mesh.node("node")
    node.add("vhosts", name="shop")
    node.add_queue("jobs")
    node.add_queue("done")
    node.add_queue("jobs", vhost="shop")
    shop = {"url": f"{node.url}shop", "protocol": "1.0", "queue": "jobs"}
    node.add("routes", name="there", direction="push", **shop)
    node.add("routes", name="back", to_queue="done", **shop)
    node.add("routes", name="astray", url=f"{node.url}absent", protocol="1.0")
    node.serve_http().start().publish("jobs", [b"hello"])
    assert bodies(node.collect("done", 1)) == [b"hello"]
    assert "vhost absent not found" in node.wait_log("route astray is down: it closed the connection")
    assert {each["protocol"] for each in node.api.get("/api/mesh")["routes"]} == {"1.0"}
