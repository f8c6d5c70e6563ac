"""A virtual host of RabbitMQ that one test has to itself."""

import base64
import json
from contextlib import ExitStack
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.clients import PERSISTENT, Delivery, close_quietly, connect, exists
from tests.support.node import amqp_url
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT_S, wait_until

_LOGIN = "Basic " + base64.b64encode(b"guest:guest").decode()


class Neighbour(ExitStack):
    name = "rabbit"

    def __init__(self, rabbitmq, vhost):
        super().__init__()
        self.port = rabbitmq.port
        self.url = amqp_url(rabbitmq.port) + vhost
        self.vhost = vhost
        self._http_port = rabbitmq.http_port
        self._own_channel = None
        self.api("PUT", "vhosts")
        self.callback(self.api, "DELETE", "vhosts")
        self.permit(read=".*")

    def api(self, verb, kind, *path, **body):
        parts = "/".join(quote(part, safe="") for part in (self.vhost, *path))
        request = Request(
            f"http://{HOST}:{self._http_port}/api/{kind}/{parts}",
            json.dumps(body).encode() if body else None,
            {"Authorization": _LOGIN, "Content-Type": "application/json"},
            method=verb,
        )
        with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_S) as response:
            return json.loads(response.read() or "null")

    def permit(self, read):
        self.api("PUT", "permissions", "guest", configure=".*", write=".*", read=read)

    def add_user(self, **permissions):
        """Its name is that of the virtual host, and its password is "secret"."""
        self.api("PUT", "users", password="secret", tags="")
        self.callback(self.api, "DELETE", "users")
        self.api("PUT", "permissions", self.vhost, **permissions)

    def federate_from(self, node, pattern):
        """Have RabbitMQ's plugin use the node as its upstream."""
        upstream = {"uri": node.url + "%2F", "reconnect-delay": 1}
        self.api("PUT", "parameters/federation-upstream", node.name, value=upstream)
        self.api(
            "PUT", "policies", "federate", pattern=pattern, definition={"federation-upstream": node.name}
        )

    def keys_bound_to(self, exchange):
        return sorted(
            each["routing_key"] for each in self.api("GET", "exchanges", exchange, "bindings", "source")
        )

    def channel(self):
        connection = connect(self.port, virtual_host=self.vhost)
        self.callback(close_quietly, connection)
        return connection.channel()

    @property
    def own(self):
        """A confirming channel."""
        if not (self._own_channel and self._own_channel.is_open):
            self._own_channel = self.channel()
            self._own_channel.confirm_delivery()
        return self._own_channel

    def declare(self, queue, kind="classic", **arguments):
        self.own.queue_declare(queue, durable=True, arguments={"x-queue-type": kind, **arguments})

    def publish(self, routing_key, bodies, *, exchange="", properties=PERSISTENT):
        """Only the last is confirmed, which is quicker, and a queue takes them in order."""
        channel = self.channel()
        for body in bodies[:-1]:
            channel.basic_publish(exchange, routing_key, body, properties)
        channel.confirm_delivery()
        channel.basic_publish(exchange, routing_key, bodies[-1], properties)

    def has_queue(self, queue):
        return exists(lambda: self.own.queue_declare(queue, passive=True))

    def ready_count(self, queue):
        return self.own.queue_declare(queue, passive=True).method.message_count

    def consumer_count(self, queue):
        return self.own.queue_declare(queue, passive=True).method.consumer_count

    def wait_ready_count(self, queue, count):
        wait_until(lambda: self.ready_count(queue) == count, f"{count} ready at RabbitMQ")

    def collect(self, queue, count):
        self.wait_ready_count(queue, count)
        return [Delivery(*self.own.basic_get(queue, auto_ack=True)) for _ in range(count)]
