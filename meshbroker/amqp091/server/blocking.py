"""Holds a connection's publishing channels while the node has an alarm."""

from typing import TYPE_CHECKING

from meshbroker.wire.amqp091 import methods as m

if TYPE_CHECKING:
    from meshbroker.amqp091.server.channel import Channel
    from meshbroker.amqp091.server.connection import Connection


class Blocking:
    def __init__(self, connection: "Connection") -> None:
        self.channels: dict[Channel, None] = {}
        self._connection = connection
        self._alarms = connection.context.alarms
        self._told = False

    def block(self, channel: "Channel") -> None:
        connection = self._connection
        self.channels[channel] = None
        self._alarms.wait(connection.id, self._unblock)
        if not self._told and connection.handshake.client_can("connection.blocked"):
            self._told = True
            connection.writer.method(0, m.ConnectionBlocked(reason=self._alarms.reason))

    def release(self) -> None:
        self._alarms.forget(self._connection.id)
        self.channels = {}

    def _unblock(self) -> None:
        if self._told:
            self._told = False
            self._connection.writer.method(0, m.ConnectionUnblocked())
        channels, self.channels = self.channels, {}
        for channel in channels:
            channel.unblock()
