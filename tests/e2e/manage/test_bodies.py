"""What request bodies may cost a node, over all its connections."""

import json
import socket
from contextlib import ExitStack, suppress

from meshbroker.runtime.http.connections import MOST_CONNECTIONS
from tests.support.api import basic, path
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT_S, wait_until

DEFINITIONS = "/api/definitions"
MIB = 1 << 20


def padded(size):
    return json.dumps({"queues": []}).ljust(size).encode()


def request(method, target, body, *headers):
    lines = [f"{method} {target} HTTP/1.1", f"Host: {HOST}", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "Content-Type: application/json", "", ""]).encode() + body


def test_bodies_share_a_budget_that_spares_small_ones_and_one_that_is_alone(mesh):
    node = mesh.node("solo").serve_http()
    node.config["limits"] = {"memory_bytes": 4 * MIB}
    api = node.start().api
    upload = request("POST", DEFINITIONS, padded(2 * MIB), f"Authorization: {basic('guest', 'guest')}")
    assert api.send("POST", DEFINITIONS, padded(2 * MIB)).status == 200

    def refusal():
        """An upload that arrives during the probe is refused in its place, so each try brings another."""
        uploads.enter_context(socket.create_connection((HOST, api.port), TIMEOUT_S)).sendall(upload[:-1])
        reply = api.send("POST", DEFINITIONS, padded(MIB // 4))
        return reply.status == 503 and reply.reason

    with ExitStack() as uploads:
        assert "limits.memory_bytes" in wait_until(refusal, "the budget to fill")
        assert api.send("POST", DEFINITIONS, padded(1000)).status == 200
    wait_until(lambda: api.send("POST", DEFINITIONS, padded(2 * MIB)).status == 200, "the room to come back")


def test_a_body_that_nobody_reads_keeps_no_place(mesh):
    api = mesh.node("solo").serve_http().start().api
    for _ in range(MOST_CONNECTIONS + 20):
        with socket.create_connection((HOST, api.port), TIMEOUT_S) as client, suppress(ConnectionError):
            client.sendall(request("GET", "/health", bytes(MIB)))
            client.recv(1)
    assert api.send("GET", "/health").status == 200
    assert "refused an HTTP connection" not in mesh.nodes[0].log


def test_a_body_that_has_left_memory_is_peeked_held_and_taken_whole(mesh):
    node = mesh.node("alone").serve_http()
    node.config["limits"] = {"memory_bytes": 4 * MIB}
    node.start().declare("large")
    sent = [f"{number}{'.' * 3 * MIB}" for number in range(3)]
    assert node.api.publish("large", sent[0])
    node.publish("large", [each.encode() for each in sent[1:]])
    peeked = node.api.messages("large")[0]["payload"]
    held = node.api.do("POST", path("queues", "/", "large", "hold"), {})["messages"][0]["payload"]
    taken = node.api.do("POST", path("queues", "/", "large", "get"), {"ackmode": "ack_requeue_false"})[0][
        "payload"
    ]
    [left] = node.drain("large")
    are_whole = [peeked, held, taken, left.body.decode()] == [sent[0], *sent]
    assert are_whole
