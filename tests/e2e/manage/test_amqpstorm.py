"""AMQPStorm's management client, unchanged."""

import json

import amqpstorm
import pytest
from amqpstorm.management import ApiError, ManagementApi

from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT_S

# It has no methods for these two kinds, so they go through its HTTP client.
POLICY = "policies/shop/short"
TOPICS = "topic-permissions/shop/app"


def manage(node):
    return ManagementApi(f"http://{HOST}:{node.api.port}", "guest", "guest", timeout=TIMEOUT_S)


def is_missing(read, *arguments):
    with pytest.raises(ApiError) as refusal:
        read(*arguments)
    return refusal.value.error_code == 404


def test_it_creates_and_removes_each_kind_of_object_and_both_survive_a_kill(mesh):
    node = mesh.node("managed").serve_http().start()
    with manage(node) as api:
        api.virtual_host.create("shop")
        api.user.create("app", "s3cret", tags="monitoring")
        api.user.set_permission("app", "shop", configure_regex="^$")
        api.http_client.put(TOPICS, json.dumps({"exchange": "events", "write": r"^eu\.", "read": ".*"}))
        api.http_client.put(POLICY, json.dumps({"pattern": "^orders$", "definition": {"max-length": 2}}))
        api.exchange.declare("events", "topic", "shop", durable=True)
        api.queue.declare("orders", "shop", durable=True)
        api.queue.bind("orders", "events", "eu.order", "shop")
    node.kill()
    node.start()

    with amqpstorm.Connection(HOST, "app", "s3cret", node.port, virtual_host="shop") as connection:
        channel = connection.channel()
        channel.confirm_deliveries()
        for body in "123":
            channel.basic.publish(body, "eu.order", "events")
        with pytest.raises(amqpstorm.AMQPChannelError, match="ACCESS_REFUSED"):
            channel.basic.publish("4", "us.order", "events")
    with manage(node) as api:
        assert [each.body for each in api.basic.get("orders", "shop", count=9)] == ["2", "3"]
        assert api.user.get("app")["tags"] == ["monitoring"]
        assert api.user.get_permission("app", "shop")["configure"] == "^$"
        api.queue.unbind("orders", "events", "eu.order", "shop")
        assert api.exchange.bindings("events", "shop") == []
        api.queue.delete("orders", "shop")
        api.exchange.delete("events", "shop")
        api.http_client.delete(POLICY)
        api.http_client.delete(TOPICS)
        api.user.delete_permission("app", "shop")
    node.kill()
    node.start()

    with manage(node) as api:
        assert is_missing(api.queue.get, "orders", "shop") and is_missing(api.exchange.get, "events", "shop")
        assert api.http_client.get("policies") == api.http_client.get("topic-permissions") == []
        assert api.user.get_permissions("app") == []
        api.user.delete("app")
        api.virtual_host.delete("shop")
    node.kill()
    node.start()

    with manage(node) as api:
        assert is_missing(api.user.get, "app") and is_missing(api.virtual_host.get, "shop")
