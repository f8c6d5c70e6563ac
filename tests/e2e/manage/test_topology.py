"""Queues, exchanges, bindings and definitions."""

from urllib.parse import urlencode

import pytest

from tests.support.api import path
from tests.support.waiting import wait_until


def test_a_put_creates_then_agrees_then_refuses_a_different_queue(api, node, name):
    target = path("queues", "/", name)
    wanted = {"durable": True, "arguments": {"x-max-length": 5}}
    assert [api.send("PUT", target, wanted).status for _ in range(2)] == [201, 204]
    node.declare(name, {"x-max-length": 5})
    refusal = api.send("PUT", target, {"durable": False})
    assert (refusal.status, refusal.json["error"]) == (400, "bad_request")
    assert "inequivalent arg 'durable'" in refusal.reason
    assert [api.send("DELETE", target).status for _ in range(2)] == [204, 404]
    assert not node.has_queue(name)


@pytest.mark.parametrize(
    "odd", ["a/b/contents", "100% ?#+", "..", "naïve", "\udcff\udc80", 'new\nline\x1b"\\']
)
def test_a_name_may_hold_any_bytes(api, odd):
    target = path("queues", "a/b", odd)
    api.do("PUT", target, {})
    assert [(each["vhost"], each["name"]) for each in api.get(path("queues", "a/b"))] == [("a/b", odd)]
    assert api.do(
        "POST", path("exchanges", "a/b", "amq.default", "publish"), {"routing_key": odd, "payload": ""}
    )["routed"]
    assert api.get(path("explain", "a/b", odd))["queue"] == odd
    label = odd.encode(errors="surrogateescape").decode(errors="backslashreplace")
    assert api.metrics()["meshbroker_queue_messages_ready", label, "a/b"] == 1
    api.do("DELETE", target)


def test_a_queue_has_the_counts_and_rates_that_flower_and_keda_read(api, node, queue):
    assert "idle_since" in api.queue(queue)
    node.publish(queue, [b"12"] * 5)
    channel = node.channel()
    channel.basic_get(queue, auto_ack=True)
    channel.basic_get(queue)
    row = api.queue(queue)
    counts = ("messages", "messages_ready", "messages_unacknowledged", "message_bytes_ready", "consumers")
    assert [row[key] for key in counts] == [4, 3, 1, 6, 0]
    stats = row["message_stats"]
    assert (stats["publish"], stats["deliver_get"], stats["ack"]) == (5, 2, 1)
    assert stats["publish_details"]["rate"] > stats["deliver_get_details"]["rate"] > 0
    assert "idle_since" not in row
    assert api.get("/api/overview")["queue_totals"]["messages_unacknowledged"] == 1
    metrics = api.metrics()
    names = ("messages_ready", "messages_unacked", "published_total", "delivered_total", "acked_total")
    assert [metrics[f"meshbroker_queue_{each}", queue, "/"] for each in names] == [3, 1, 5, 2, 1]
    wait_until(lambda: "idle_since" in api.queue(queue), "the queue to count as idle")
    assert api.queue(queue)["message_stats"]["publish_details"]["rate"] == 0


def test_a_list_is_filtered_sorted_paged_and_cut_to_columns(api, node, name):
    for index, depth in enumerate([2, 0, 3, 1, 4]):
        node.publish(node.declare(f"{name}.{index}"), [b""] * depth)

    def listed(**query):
        return api.send("GET", "/api/queues/%2F/?" + urlencode(query))

    query = {"name": f"^{name}\\.[0-3]$", "use_regex": "true", "page_size": 3}
    page = listed(
        **query, page=1, sort="messages", sort_reverse="true", columns="name,message_stats.publish"
    ).json
    assert page["items"] == [
        {"name": f"{name}.{index}", "message_stats": {"publish": depth}}
        for index, depth in [(2, 3), (0, 2), (3, 1)]
    ]
    assert [page[key] for key in ("page_count", "item_count", "filtered_count")] == [2, 3, 4]
    assert [each["name"] for each in listed(**query, page=2).json["items"]] == [f"{name}.3"]
    assert listed(**query, page=3).json["error"] == "page_out_of_range"
    assert len(listed(name=name.upper()).json) == 5
    assert listed(name="(", use_regex="true").status == listed(page="x").status == 400


def test_a_pattern_that_would_take_for_ever_is_refused(api, node):
    node.declare("a" * 200 + "!")
    refusal = api.send("GET", "/api/queues?" + urlencode({"name": "^(a|aa)+$", "use_regex": "true"}))
    assert "takes too long" in refusal.reason


def test_purging_and_deleting_respect_their_conditions(api, node, queue):
    node.publish(queue, [b"1"])
    target = path("queues", "/", queue)
    assert "not empty" in api.send("DELETE", target + "?if-empty=true").reason
    api.do("DELETE", target + "/contents")
    assert node.ready_count(queue) == 0
    node.channel().basic_consume(queue, print)
    assert "in use" in api.send("DELETE", target + "?if-unused=true").reason
    exclusive = node.channel().queue_declare("", exclusive=True).method.queue
    assert "exclusive" in api.send("DELETE", path("queues", "/", exclusive)).reason


def test_bindings_route_and_are_told_apart_by_their_properties_key(api, node, queue):
    exchange = path("exchanges", "/", queue)
    assert [api.send("PUT", exchange, {"type": "direct"}).status for _ in range(2)] == [201, 204]
    between = path("bindings", "/", "e", queue, "q", queue)
    locations = [
        api.send("POST", between, body).headers["location"]
        for body in ({}, {"routing_key": "a/b ~"}, {"routing_key": "a/b ~", "arguments": {"n": 1}})
    ]
    assert locations[:2] == [f"{queue}/~", f"{queue}/a%252Fb%2B%257E"]  # as RabbitMQ spells them
    api.do("POST", path("bindings", "/", "e", "amq.fanout", "e", queue), {})
    node.publish("", [b"1"], exchange="amq.fanout")
    assert node.ready_count(queue) == 1
    assert [each["source"] for each in api.get(path("queues", "/", queue, "bindings"))] == ["", *[queue] * 3]
    assert [each["source"] for each in api.get(exchange + "/bindings/destination")] == ["amq.fanout"]
    assert "in use" in api.send("DELETE", exchange + "?if-unused=true").reason
    for location in locations[:2]:
        api.do("DELETE", f"{between.rpartition('/')[0]}/{location}")
    assert [each["arguments"] for each in api.get(exchange + "/bindings/source")] == [{"n": 1}]
    api.do("DELETE", exchange)
    assert not node.has_exchange(queue)


@pytest.mark.parametrize(
    ("target", "body", "status", "reason"),
    [
        ("queues/%2F/q", b"{", 400, "not JSON"),
        ("queues/%2F/q", b"[" * 100_000, 400, "not JSON"),
        ("queues/%2F/q", b"7", 400, "must be a JSON object"),
        ("queues/%2F/q", {"durable": 1}, 400, "durable must be true or false"),
        ("queues/%2F/q", {"arguments": {"n": 2**64}}, 400, "arguments must be an AMQP table"),
        ("queues/%2F/q", {"arguments": {"\ud800": 1}}, 400, "arguments must be an AMQP table"),
        ("queues/%2F/q", b'{"arguments":' + b'{"a":' * 40 + b"1" + b"}" * 41, 400, "nested at most"),
        ("queues/%2F/q", {"arguments": {"x-max-length": "5"}}, 400, "invalid arg 'x-max-length'"),
        ("queues/%2F/q", b" " * (8 << 20), 413, "larger than"),
        ("queues/%2F/" + "q" * 256, {}, 400, "at most 255 bytes"),
        ("queues/%2F/amq.q", {}, 401, "reserved prefix"),
        ("queues/none/q", {}, 404, "no vhost 'none'"),
        ("exchanges/%2F/x", {}, 400, "type is missing"),
        ("exchanges/%2F/x", {"type": "odd"}, 400, "unknown exchange type"),
        ("users/someone", {}, 400, "tags is missing"),
        ("nothing", {}, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_with_its_cause(api, target, body, status, reason):
    refusal = api.send("PUT", f"/api/{target}", body)
    assert (refusal.status, reason in refusal.reason) == (status, True), refusal.body


def test_an_export_rebuilds_its_topology_elsewhere(api, name):
    wanted = {
        "exchanges": [
            {
                "name": name,
                "type": "topic",
                "durable": True,
                "auto_delete": False,
                "internal": False,
                "arguments": {},
            }
        ],
        "queues": [{"name": name, "durable": True, "auto_delete": False, "arguments": {"x-federated": True}}],
        "bindings": [
            {
                "source": name,
                "destination": name,
                "destination_type": "queue",
                "routing_key": "#",
                "arguments": {},
            }
        ],
    }
    result = api.do("POST", path("definitions", "a/b"), wanted | {"users": [{"name": "u"}]})
    assert result == {"imported": 3, "ignored": ["users"]}
    export = api.get(path("definitions", "a/b"))
    assert {key: export[key] for key in wanted} == wanted
    api.do("DELETE", path("queues", "a/b", name))
    api.do("DELETE", path("exchanges", "a/b", name))
    api.do("POST", path("definitions", "/"), export)
    whole = api.get("/api/definitions")
    assert wanted["bindings"][0] | {"vhost": "/"} in whole["bindings"]
    assert whole["policies"][0]["definition"] == {"max-length": 3}
    api.do("POST", "/api/definitions", whole)


def test_a_malformed_import_changes_nothing(api, node, name):
    queues = [{"name": name, "vhost": "/"}, {"name": name, "vhost": "none"}]
    assert api.send("POST", "/api/definitions", {"queues": queues}).reason.startswith("queues[1]: no vhost")
    assert not node.has_queue(name)


@pytest.mark.parametrize(
    "pattern", ["((a{60}){60}){60}", "(" * 16 + "a" + ")+" * 16, "(?x)(a{999}) {999}", "(?V0)(?V1)", "(?au)x"]
)
def test_a_pattern_that_cannot_be_compiled_cheaply_is_refused(api, pattern):
    assert api.send("GET", "/api/queues?" + urlencode({"name": pattern, "use_regex": "true"})).status == 400
