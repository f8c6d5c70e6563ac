"""Plays the same steps to a node and to RabbitMQ, and compares what each shows after every one."""

import copy
import time
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import Any, NamedTuple

from pika.spec import Channel, Confirm, Connection, Exchange, Queue

from tests.e2e.compatibility.client import Client, describe
from tests.support.waiting import POLL_S

# How long two brokers get to agree. Only a real difference waits this long.
AGREE_S = 10
_FIRST_PROBE_CHANNEL = 100
_LAST_DEATH = ("x-last-death-queue", "x-last-death-reason", "x-last-death-exchange")


class Place(NamedTuple):
    connection: str
    channel: int

    def __str__(self):
        return f"{self.connection}{self.channel}"


@dataclass(frozen=True)
class Step:
    place: Place
    method: Any
    properties: Any = None
    body: bytes = b""

    def __str__(self):
        return f"{self.place} {_line(self.method, self.properties, self.body)}"


class Difference(AssertionError):
    pass


class Player:
    """One broker's side of the comparison."""

    def __init__(self, port, ignored, counts_consumers):
        self.heard = {}  # since the step began, by place and stream
        self.queues = {}  # the answer to a passive declare, for each queue that exists
        self._port = port
        self._counts_consumers = counts_consumers
        self._ignored = ignored  # headers of dead letters
        self._clients = {}
        self._probes = {}  # a channel for each queue, on a connection that may use it
        self._probe_channels = count(_FIRST_PROBE_CHANNEL)

    def close(self):
        for client in self._clients.values():
            client.close()

    def play(self, step):
        self.heard = {}
        method, (name, channel) = step.method, step.place
        client = self._client(name)
        if channel:
            client.open_channels([channel])
        if method.synchronous and not getattr(method, "nowait", False):
            self.heard[step.place, "reply"] = [client.call({channel: method})[channel]]
        else:
            client.send(channel, method, step.properties, step.body)
        self._flush(name)
        if channel not in client.channels:
            return
        if isinstance(method, Confirm.Select):
            client.count_confirms(channel)
        if isinstance(method, Queue.Declare) and method.queue and not method.passive:
            self._probes[method.queue] = Place(name, next(self._probe_channels))

    def look(self):
        """Make a round trip through every queue and then every channel. Returns all seen in this step."""
        for name in self._clients:
            self._probe(name)
        for name in self._clients:
            self._flush(name)
        for events in self.heard.values():
            for method, properties, _ in events:
                if properties:
                    properties.headers = _without(properties.headers or {}, self._ignored)
                if isinstance(method, Queue.DeclareOk) and not self._counts_consumers:
                    method.consumer_count = 0
        lines = [
            f"{place} {_line(*event)}"
            for (place, _), events in sorted(self.heard.items())
            for event in events
        ]
        return lines, {
            queue: _counts(reply, self._counts_consumers) for queue, reply in sorted(self.queues.items())
        }

    def _client(self, name):
        if name not in self._clients or not self._clients[name].is_open:
            self._clients[name] = Client(self._port)
        return self._clients[name]

    def _probe(self, name):
        queues = {place.channel: queue for queue, place in self._probes.items() if place.connection == name}
        client = self._client(name)
        client.open_channels(queues)
        replies = client.call({each: Queue.Declare(queue=queues[each], passive=True) for each in queues})
        for channel, (reply, _, _) in replies.items():
            self.queues[queues[channel]] = reply
            if getattr(reply, "reply_code", 0) == 404:
                del self.queues[queues[channel]], self._probes[queues[channel]]

    def _flush(self, name):
        client = self._clients[name]
        if client.is_open:
            harmless = Exchange.Declare(exchange="amq.direct", passive=True)
            replies = client.call({each: harmless for each in client.channels if each < _FIRST_PROBE_CHANNEL})
            for channel, reply in replies.items():
                if not isinstance(reply[0], Exchange.DeclareOk):
                    self.heard.setdefault((Place(name, channel), "reply"), []).append(reply)
            client.wait_confirms()
        while client.heard:
            (channel, stream), events = client.heard.popitem()
            self.heard.setdefault((Place(name, channel), stream), []).extend(events)


class Comparison:
    def __init__(self, node_port, rabbitmq, title, quorum=False):
        # RabbitMQ 4 leaves CC on a letter that gets a new routing key, though it no longer routes by it.
        ignored = _LAST_DEATH if rabbitmq.version < (4,) else ["CC"]
        self.node = Player(node_port, ignored, not quorum)
        self.rabbitmq = Player(rabbitmq.port, ignored, not quorum)
        self._trace = [title]

    def close(self):
        self.node.close()
        self.rabbitmq.close()

    def play(self, step):
        """Returns what both brokers sent, as (place, method), or raises Difference."""
        self._trace.append(str(step))
        try:
            self.node.play(step)
            self.rabbitmq.play(step)
            ours, theirs = self._settle()
        except (AssertionError, OSError) as error:
            error.add_note("\n".join(self._trace))
            raise
        if ours != theirs:
            ending = ["The node:", *_show(*ours), "RabbitMQ:", *_show(*theirs)]
            raise Difference("\n".join(self._trace + ending))
        self._trace.extend(f"      -> {line}" for line in ours[0])
        return [(place, event[0]) for (place, _), events in self.node.heard.items() for event in events]

    def _settle(self):
        """RabbitMQ answers before its queues have acted, so look until both agree and nothing moves."""
        deadline = time.monotonic() + AGREE_S
        before = None
        while True:
            views = self.node.look(), self.rabbitmq.look()
            if views == before:
                if views[0] == views[1] or time.monotonic() > deadline:
                    return views
                time.sleep(POLL_S)
            before = views


def _line(method, properties, body):
    """Leaves out an error's wording, a death's time, and the order of its keys and of earlier deaths."""
    if isinstance(method, Channel.Close | Connection.Close):
        method = copy.copy(method)
        method.reply_text = method.reply_text.partition(" - ")[0]
    if properties is None:
        return describe(method)
    deaths = (properties.headers or {}).get("x-death", [])
    deaths[1:] = sorted(deaths[1:], key=lambda death: (death["queue"], death["reason"]))
    for death in deaths:
        death["routing-keys"] = sorted(set(death["routing-keys"]))
        if isinstance(death.get("time"), datetime):
            death["time"] = "a timestamp"
    return f"{describe(method)} {describe(properties)} {body!r}"


def _without(headers, ignored):
    """RabbitMQ 3.10 gives a get from a quorum queue a count of 0, where version 4 and a node give none."""
    names = ignored if "x-death" in headers else ()
    return {
        name: value
        for name, value in headers.items()
        if name not in names and (name, value) != ("x-delivery-count", 0)
    } or None


def _counts(reply, with_consumers):
    """A quorum queue of RabbitMQ's counts as a consumer whoever has an unacked message."""
    if isinstance(reply, Queue.DeclareOk):
        return f"{reply.message_count} ready" + (
            f", {reply.consumer_count} consumers" if with_consumers else ""
        )
    return f"error {reply.reply_code}"


def _show(lines, queues):
    return [f"      -> {line}" for line in lines] + [f"      {name}: {queues[name]}" for name in queues]
