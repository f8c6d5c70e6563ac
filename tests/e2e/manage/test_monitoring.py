"""The log's settings, an operator's acts in it, and the figures for graphs and autoscalers."""

import json

from tests.support.api import path
from tests.support.waiting import wait_until


def figure(node, metric, queue="jobs"):
    return node.api.metrics()[f"meshbroker_queue_{metric}", queue, "/"]


def test_each_act_is_one_json_line_with_its_user_at_any_level(mesh):
    node = mesh.node("a").serve_http()
    node.config["log"] = {"level": "error", "format": "json"}
    node.environment |= {"OLD": "first-secret", "NEW": "second-secret"}
    rights = {"configure": ".*", "write": ".*", "read": ".*"}
    node.add("users", name="guest", password_env="GUEST", **rights)
    node.add("users", name="ops", password_env="OLD", tags=["administrator"], **rights)
    node.add("users", name="leaver", password_env="OLD", read=".*")
    node.environment["GUEST"] = "guest"
    node.add_upstream(mesh.node("far"))
    node.launch()
    wait_until((node.data_dir / "http.json").exists, "the node to start")
    api, odd = node.api.as_user("ops", "first-secret"), 'jobs "\x1b[2J'
    node.publish(node.declare(odd), [b"1", b"2"])
    channel = node.channel()
    channel.exchange_declare("events")
    channel.queue_bind(odd, "events", "key")
    channel.queue_purge(odd)
    for _ in range(2):  # the second time there is nothing to remove
        channel.queue_unbind(odd, "events", "key")
        channel.exchange_delete("events")
    api.do("DELETE", path("queues", "/", odd))
    api.do("POST", "/api/links/%2F/far/pause")
    node.config["users"][1] |= {"password_env": "NEW", "read": "^jobs"}
    node.config["users"][2]["name"] = "joiner"
    node.write_config()
    api.do("POST", "/api/reload")
    node.wait_log('"act": "reload"')

    lines = [json.loads(line) for line in node.log.splitlines()]
    assert {(line["node"], line["level"]) for line in lines} == {("a", "info")}
    acts = [line["audit"] for line in lines]
    assert [(each["user"], each["act"], each["kind"], each["name"]) for each in acts[:-1]] == [
        ("guest", "purge", "queue", odd),
        ("guest", "unbind", "queue", odd),
        ("guest", "delete", "exchange", "events"),
        ("ops", "delete", "queue", odd),
        ("ops", "pause", "link", "far"),
        ("ops", "change", "user", "ops"),
        ("ops", "add", "user", "joiner"),
        ("ops", "remove", "user", "leaver"),
    ]
    assert (acts[0]["messages"], acts[0]["vhost"]) == (2, "/")
    assert (acts[5]["changed"], acts[5]["permissions"][0]["read"]) == (["password", "read"], "^jobs")
    assert "-secret" not in node.log


def test_ages_redeliveries_and_dead_letters_count_at_the_home_and_the_borrower(mesh):
    home, east = (mesh.node(name).serve_http() for name in ("home", "east"))
    east.add_upstream(home, queues=["jobs"])
    mesh.start()
    home.declare("jobs", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": home.declare("dead")})
    assert figure(home, "oldest_ready_seconds") == figure(home, "oldest_unacked_seconds") == 0
    home.publish("jobs", [b""])
    assert figure(home, "oldest_ready_seconds") > 0
    worker = east.worker(east.declare("jobs"), stuck=True)
    worker.wait_for(1)
    assert figure(home, "oldest_ready_seconds") == 0
    for node in (home, east):
        assert 0 < figure(node, "oldest_unacked_seconds") < 3600
    worker.call(lambda channel: channel.basic_reject(1, requeue=True))
    worker.wait_for(2)
    worker.call(lambda channel: channel.basic_reject(2, requeue=False))
    home.wait_ready_count("dead", 1)
    assert [figure(node, "redelivered_total") for node in (home, east)] == [1, 1]
    assert [figure(node, "dead_lettered_total") for node in (home, east)] == [1, 0]
    assert figure(home, "oldest_unacked_seconds") == 0
    home.channel().basic_get("dead")
    assert 0 < figure(home, "oldest_unacked_seconds", "dead") < 3600
    home.api.do("DELETE", path("queues", "/", "jobs", "contents"))
    assert home.wait_log("purge queue").endswith(": purge queue 'jobs' in vhost '/', messages=0")


def test_three_regions_scale_for_each_message_once(mesh):
    nodes = home, east, west = [
        mesh.node(name, federated=["jobs"]).serve_http() for name in ("home", "east", "west")
    ]
    for node in nodes:
        for other in nodes:
            if other is not node:
                node.add_upstream(other)
    mesh.start()
    home.publish("jobs", [b""] * 28)

    def expect(*wanted):
        wait_until(
            lambda: tuple(figure(node, "workload") for node in nodes) == wanted, f"the workloads {wanted}"
        )

    expect(28, 0, 0)
    assert [node.api.queue("jobs")["messages_upstream"] for node in nodes] == [0, 28, 28]
    east.worker("jobs", stuck=True).wait_for(1)
    expect(0, 28, 0)
    west.worker("jobs", stuck=True).wait_for(1)
    expect(0, 14, 14)
    home.worker("jobs", stuck=True).wait_for(1)
    expect(26, 1, 1)
    assert home.api.queue("jobs")["workload"] == 26
