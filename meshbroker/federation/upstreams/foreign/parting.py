"""A link's connection from before its URL changed.

Another kind of broker has no session to resume, and takes every loan back with the connection. So this one
takes no more, and stays until its loans are settled and its replies confirmed.
"""

import logging
from typing import Final

from meshbroker.amqp091.client.connection import Caller, Outbound
from meshbroker.broker.base.clock import Timer
from meshbroker.federation.upstreams.foreign.source import PlainSource
from meshbroker.wire.amqp091.methods import Method
from meshbroker.wire.values.errors import AmqpError, Code

log: Final = logging.getLogger("meshbroker")

_CHECK_EVERY_S: Final = 0.25


class Parting(Caller):
    def __init__(self, source: PlainSource, connection: Outbound) -> None:
        self.source = source
        self.reply_names = source.reply_names()  # the new URL may lead to another broker
        self._connection = connection
        self._timer = Timer(source.link.clock, self._check)
        self._timer.after(_CHECK_EVERY_S)
        connection.hand_over(self)
        log.info("%s stays at %s until its loans are settled", source.link.label, connection.url)

    def close(self, reason: str) -> None:
        self._connection.close(AmqpError(Code.CONNECTION_FORCED, reason))

    def handle(self, method: Method) -> None:
        self.source.handle(method)

    def ended(self, reason: str, goodbye: bool) -> None:
        link = self.source.link
        level = logging.WARNING if self.source.busy else logging.INFO
        log.log(level, "%s has left %s: %s", link.label, self._connection.url, reason)
        self._timer.cancel()
        link.partings.remove(self)
        self.source.disconnected(goodbye, True)

    def _check(self) -> None:
        if self.source.busy:
            self._timer.after(_CHECK_EVERY_S)
        else:
            self.close("its loans are settled")
