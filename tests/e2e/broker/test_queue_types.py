"""A vhost's default queue type, and what follows from a queue's type."""

from tests.support.clients import bodies, dead_letter_to, persistent, refused, take

QUORUM, CLASSIC = ({"x-queue-type": kind} for kind in ("quorum", "classic"))


def types(node):
    return {each["name"]: each["type"] for each in node.api.get("/api/queues")}


def test_the_default_goes_into_declares_and_changing_it_leaves_queues_as_they_are(solo):
    solo.add_queue("old in file", arguments={"x-max-length": 5})
    solo.serve_http().start().declare("old")
    solo.add("vhosts", name="/", default_queue_type="quorum")
    solo.add_queue("in file", arguments={"x-max-length": 5})
    for queue in ("open", "open to classic"):
        solo.add_queue(queue)
    solo.reload()
    for queue, arguments in [("old", {}), ("new", {}), ("new", QUORUM), ("named", QUORUM), ("named", {})]:
        solo.declare(queue, arguments)
    solo.declare("open", {"x-max-length": 5})
    solo.declare("open to classic", CLASSIC | {"x-max-length": 5})
    solo.api.do("PUT", "/api/queues/%2F/by-http", {"durable": True})
    for queue, arguments in [("new", CLASSIC), ("open", {})]:
        with refused(406, "inequivalent arg"):
            solo.declare(queue, arguments)
    expected = dict.fromkeys(["new", "named", "in file", "open", "by-http"], "quorum")
    expected |= dict.fromkeys(["old", "old in file", "open to classic"], "classic")
    assert types(solo) == expected

    channel = solo.channel()
    for name, flags in [
        ("transient", {}),
        ("exclusive", {"durable": True, "exclusive": True}),
        ("auto-delete", {"durable": True, "auto_delete": True}),
        ("", {"durable": True}),
    ]:
        name = channel.queue_declare(name, **flags).method.queue
        assert types(solo)[name] == "classic"
        channel.queue_delete(name)

    solo.stop()
    del solo.config["vhosts"]
    solo.start().declare("new")
    solo.declare("open", {"x-max-length": 5})
    assert types(solo) == expected
    with refused(406, "x-queue-type"):
        solo.declare("named")


def test_a_delivery_limit_is_the_least_that_is_given_for_the_type_or_else_the_vhosts(solo):
    solo.add("vhosts", name="/", default_delivery_limit=1)
    solo.add("policies", name="q", pattern="^ruled", apply_to="quorum_queues", delivery_limit=2, priority=1)
    solo.add("policies", name="c", pattern="^ruled", apply_to="classic_queues", delivery_limit=3)
    solo.add("policies", name="free", pattern="^free", delivery_limit=-1)
    channel = solo.start().channel()
    most = 6
    for queue, arguments, deliveries in [
        ("plain quorum", QUORUM, 2),
        ("plain classic", {}, most),
        ("own", QUORUM | {"x-delivery-limit": -1}, most),
        ("ruled quorum", QUORUM | {"x-delivery-limit": -1}, 3),
        ("ruled classic", {}, 4),
        ("free", QUORUM, most),
        ("free but own", QUORUM | {"x-delivery-limit": 2}, 3),
    ]:
        solo.publish(solo.declare(queue, arguments), [b"poison"])
        count = 0
        while count < most and (method := channel.basic_get(queue)[0]):
            count += 1
            channel.basic_reject(method.delivery_tag)
        assert count == deliveries, queue


def test_a_policys_consumer_timeout_takes_back_only_what_its_type_of_queue_delivered(solo):
    solo.add("policies", name="p", pattern="", apply_to="quorum_queues", consumer_timeout_ms=100)
    solo.start()
    for queue, arguments in [("classic", {}), ("quorum", QUORUM)]:
        solo.publish(solo.declare(queue, arguments), [b"slow"])
        take(solo.channel(), queue)
    solo.wait_ready_count("quorum", 1)
    assert solo.ready_count("classic") == 0


def test_a_quorum_queue_puts_priorities_above_4_first_for_a_remote_consumer_after_a_restart(mesh):
    home, away = (mesh.node(name, federated=["jobs"]) for name in ("home", "away"))
    away.add_upstream(home)
    home.add("vhosts", name="/", default_queue_type="quorum")  # its twin is classic
    home.start()
    for priority in (1, None, 5, 4, 31, 0, 9, 200):
        home.publish("jobs", [str(priority).encode()], properties=persistent(priority=priority))
    home.stop()
    mesh.start()
    assert away.worker("jobs", prefetch=1).finish(8) == b"31 200 9 5 1 None 4 0".split()


def test_a_dead_letter_names_its_first_and_its_last_death(node, channel, name, dead):
    middle = node.declare(f"{name}-middle", dead_letter_to(dead) | {"x-message-ttl": 0})
    node.publish(node.declare(name, QUORUM | dead_letter_to(middle)), [b"hello"])
    channel.basic_reject(take(channel, name).method.delivery_tag, requeue=False)
    letters = node.collect(dead, 1)
    headers = letters[0].properties.headers
    assert bodies(letters) == [b"hello"]
    assert (headers["x-first-death-queue"], headers["x-first-death-reason"]) == (name, "rejected")
    assert (headers["x-last-death-queue"], headers["x-last-death-reason"]) == (middle, "expired")
