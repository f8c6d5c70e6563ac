"""A client of the HTTP API that sends paths exactly as they are given."""

import base64
import http.client
import json
from dataclasses import dataclass
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT_S


def path(*parts):
    """Under /api, with each part escaped."""
    return "/api/" + "/".join(quote(part, safe="", errors="surrogateescape") for part in parts)


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def reason(self):
        return self.json.get("cause") or self.json["reason"]


class Api:
    def __init__(self, port, authorization, tls=None):
        self.port = port
        self._authorization = authorization
        self._tls = tls

    def as_user(self, user, password):
        return Api(self.port, basic(user, password), self._tls)

    def send(self, method, target, body=None, **headers):
        """A header that is None is left out."""
        headers = {"Authorization": self._authorization, "Content_Type": "application/json"} | headers
        headers = {name.replace("_", "-"): value for name, value in headers.items() if value is not None}
        if self._tls:
            connection = http.client.HTTPSConnection(HOST, self.port, timeout=TIMEOUT_S, context=self._tls)
        else:
            connection = http.client.HTTPConnection(HOST, self.port, timeout=TIMEOUT_S)
        try:
            connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def do(self, method, target, body=None):
        reply = self.send(method, target, body)
        assert reply.status < 300, (reply.status, reply.body)
        return reply.json if reply.body else None

    def get(self, target):
        return self.do("GET", target)

    def queue(self, name, vhost="/"):
        return self.get(path("queues", vhost, name))

    def publish(self, queue, payload, **properties):
        body = {"routing_key": queue, "payload": payload, "properties": properties}
        return self.do("POST", path("exchanges", "/", "amq.default", "publish"), body)["routed"]

    def messages(self, queue, count=100, ackmode="ack_requeue_true", **more):
        return self.do(
            "POST", path("queues", "/", queue, "get"), {"count": count, "ackmode": ackmode, **more}
        )

    def metrics(self):
        """Each sample's value, by its name and its labels' values in the order of the labels' names."""
        families = text_string_to_metric_families(self.send("GET", "/metrics").body.decode())
        return {
            (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
            for family in families
            for sample in family.samples
        }
