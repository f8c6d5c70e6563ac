"""A consumer on a connection and a thread of its own."""

import socket
import threading
from concurrent.futures import Future
from contextlib import suppress

from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker

from tests.support.clients import Delivery, bodies, close_quietly, connect, round_trip
from tests.support.waiting import TIMEOUT_S, wait_until


class Worker:
    """Acks each delivery after `work_s`, or never if it is `stuck`. It is consuming once constructed."""

    def __init__(
        self, port, queue, *, prefetch=1, work_s=0, stuck=False, auto_ack=False, vhost="/", **options
    ):
        self.received = []
        self.acked = []
        self.is_evicted = False  # whether the node has closed its channel
        self._work_s = work_s
        self._acks = not (stuck or auto_ack)
        self._closing = False
        self._connection = connect(port, virtual_host=vhost)
        self._channel = self._connection.channel()
        self._channel.basic_qos(prefetch_count=prefetch)
        self._channel.basic_consume(queue, self._on_delivery, auto_ack=auto_ack, **options)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def bodies(self):
        return bodies(self.received)

    def ack_all(self):
        self.call(lambda channel: channel.basic_ack(0, multiple=True))

    def wait_for(self, count):
        """Wait for at least `count` deliveries in all, and return every body so far."""
        wait_until(lambda: len(self.received) >= count, f"{count} deliveries")
        return self.bodies

    def finish(self, count):
        """Close once `count` deliveries are acked, and return every body."""
        wait_until(lambda: len(self.acked) >= count, f"{count} acks")
        self.close()
        return self.bodies

    def call(self, action):
        """Run `action(channel)` on the worker's thread, and wait until the node has handled it."""
        done = Future()

        def run():
            action(self._channel)
            if self._channel.is_open:
                round_trip(self._channel)
            done.set_result(None)

        self._connection.add_callback_threadsafe(run)
        done.result(TIMEOUT_S)

    def close(self):
        self._closing = True
        self._thread.join(TIMEOUT_S)
        assert not self._thread.is_alive(), "the worker's connection did not close"

    def crash(self):
        """Drop the socket. Unlike `close`, this ends the consumer and requeues its messages in one step."""
        self._connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)
        self.close()

    def _run(self):
        with suppress(AMQPConnectionError):  # Tests kill nodes under their workers.
            while not self._closing:
                try:
                    self._connection.process_data_events(0.05)
                except ChannelClosedByBroker:
                    self.is_evicted = True
        close_quietly(self._connection)

    def _on_delivery(self, _channel, *parts):
        delivery = Delivery(*parts)
        self.received.append(delivery)
        if self._acks:
            self._connection.call_later(self._work_s, lambda: self._ack(delivery))

    def _ack(self, delivery):
        self._channel.basic_ack(delivery.method.delivery_tag)
        self.acked.append(delivery.body)
