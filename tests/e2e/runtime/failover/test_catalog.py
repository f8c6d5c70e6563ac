"""What is made over HTTP is in the database, and so with whichever process leads."""

import pika

from tests.e2e.runtime.failover.helpers import start


def test_what_was_made_over_http_outlasts_a_failover(pair):
    first, second = (each.serve_http() for each in pair)
    start(first, second)
    for target, body in {
        "vhosts/shop": {"description": "sales"},
        "users/app": {"password": "pw", "tags": []},
        "permissions/shop/app": dict.fromkeys(("configure", "write", "read"), ".*"),
        "topic-permissions/shop/app": {"exchange": "amq.topic", "write": "^a", "read": "^b"},
        "policies/shop/short": {"pattern": "", "definition": {"max-length": 1}},
    }.items():
        first.api.do("PUT", f"/api/{target}", body)
    export = first.api.get("/api/definitions")
    first.kill()
    second.wait_ready()
    assert second.api.get("/api/definitions") == export
    second.channel(virtual_host="shop", credentials=pika.PlainCredentials("app", "pw")).queue_declare("q")
    assert second.api.queue("q", "shop")["policy"] == "short"
