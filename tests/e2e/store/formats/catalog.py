"""One entry of each kind that is made over HTTP, and the check that they still hold."""

import pika

from tests.support.clients import refused

ENTRIES = {
    "vhosts/blue": {"default_queue_type": "quorum"},
    "users/app": {"password": "stored", "tags": []},
    "permissions/blue/app": dict.fromkeys(("configure", "write", "read"), ".*"),
    "topic-permissions/blue/app": {"exchange": "amq.topic", "write": "^mine", "read": ""},
    "policies/blue/none": {"pattern": "", "definition": {"message-ttl": 0}},
}


def leave_catalog(node):
    for target, body in ENTRIES.items():
        node.api.do("PUT", f"/api/{target}", body)


def check_catalog(node):
    channel = node.channel(virtual_host="blue", credentials=pika.PlainCredentials("app", "stored"))
    channel.confirm_delivery()
    channel.queue_declare("brief", durable=True)
    channel.basic_publish("", "brief", b"expires at once")
    assert channel.basic_get("brief")[0] is None
    channel.queue_declare("brief", durable=True, arguments={"x-queue-type": "quorum"})
    with refused(403):
        channel.basic_publish("amq.topic", "theirs", b"")
