"""A client that sends requests in bulk and parses almost nothing, so that the node does the work."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from pamqp.commands import Basic, Confirm, Exchange, Queue

from tests.support.raw import (
    BODY,
    FRAME_MAX,
    FRAME_OVERHEAD,
    PERSISTENT_PROPERTIES,
    RawClient,
    content_header,
    frame,
    method,
)

PAYLOAD = b"<" + b"." * 98 + b">"
_CHUNK_BYTES = 1 << 20
_FENCE = Exchange.Declare(exchange="amq.direct", passive=True)


def message(key, exchange="", properties=PERSISTENT_PROPERTIES):
    publish = method(Basic.Publish(exchange=exchange, routing_key=key))
    return publish + content_header(len(PAYLOAD), properties) + frame(BODY, PAYLOAD)


def large_message(key, size_bytes, exchange="", properties=PERSISTENT_PROPERTIES):
    """Its body ends with PAYLOAD, within one frame."""
    filler, step = size_bytes - len(PAYLOAD), FRAME_MAX - FRAME_OVERHEAD
    sizes = [min(step, filler - at) for at in range(0, filler, step)]
    pieces = [bytes(size) for size in sizes]
    pieces[-1:] = [pieces[-1] + PAYLOAD] if sizes[-1] + len(PAYLOAD) <= step else [pieces[-1], PAYLOAD]
    publish = method(Basic.Publish(exchange=exchange, routing_key=key))
    header = content_header(size_bytes, properties)
    return b"".join([publish, header, *(frame(BODY, piece) for piece in pieces)])


def declare(queue, arguments=None):
    return method(Queue.Declare(queue=queue, durable=True, nowait=True, arguments=arguments))


def bind(queue, exchange, key="", arguments=None):
    return method(
        Queue.Bind(queue=queue, exchange=exchange, routing_key=key, nowait=True, arguments=arguments)
    )


def consume(queue, no_ack=True):
    return method(Basic.Consume(queue=queue, no_ack=no_ack, nowait=True))


class BulkClient(RawClient):
    def do(self, requests, deliveries=0):
        """Return once the node has handled the requests, and has sent this many messages."""
        sender = threading.Thread(target=self._send_all, args=[b"".join(requests)], daemon=True)
        sender.start()
        self.wait_for({method(Exchange.DeclareOk()): 1, PAYLOAD: deliveries})
        sender.join()

    def wait_for(self, counts):
        """Read until each string of bytes has come so many times."""
        tails = dict.fromkeys(counts, b"")
        while any(count > 0 for count in counts.values()):
            chunk = self._read_some(_CHUNK_BYTES)
            assert chunk, "the node dropped the connection"
            for marker, tail in tails.items():
                data = tail + chunk
                counts[marker] -= data.count(marker)
                tails[marker] = data[1 - len(marker) :]

    def commit(self):
        """Return once the store has all that came before."""
        self.call(Queue.Declare(queue="commit", durable=True), Queue.DeclareOk)
        self.call(Queue.Delete(queue="commit"), Queue.DeleteOk)

    def stall(self):
        """It is about to read nothing, so the kernel need not hold much for it."""
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)

    def be_patient(self, seconds):
        self._socket.settimeout(seconds)
        return self

    def depth(self, queue):
        return self.call(Queue.Declare(queue=queue, passive=True), Queue.DeclareOk).message_count

    def _send_all(self, data):
        for start in range(0, len(data), _CHUNK_BYTES):
            self.send(memoryview(data)[start : start + _CHUNK_BYTES])
        self.send(method(_FENCE))


@contextmanager
def bystander(node):
    """Yield a list of how long another client waits for the confirm of each persistent message."""
    waits = []
    done = threading.Event()

    def run():
        while not waits or not done.wait(0.02):
            began = time.monotonic()
            client.send(message("bystander"))
            client.expect(Basic.Ack)
            waits.append(time.monotonic() - began)

    with closing(BulkClient(node.port)) as client:
        client.open().do([declare("bystander")])
        client.call(Confirm.Select(), Confirm.SelectOk)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(run)
            try:
                yield waits
            finally:
                done.set()
            running.result()
