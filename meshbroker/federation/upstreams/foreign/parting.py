"""A link's connection from before its URL changed.

Another kind of broker has no session to resume, and takes every loan back with the connection. So this one
takes no more, and stays until its loans are settled and its replies confirmed.
"""

import logging
from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.dialing.dials import Caller, Ending
from meshbroker.federation.upstreams.foreign.source import ForeignSource
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Code

_CHECK_EVERY_S: Final = 0.25


class Parting(Caller):
    def __init__(self, source: ForeignSource, gone: Callable[["Parting"], None]) -> None:
        self.source = source
        self.reply_names = source.reply_names()  # the new URL may lead to another broker
        self._connection = source.connection
        self._gone = gone
        self._timer = Timer(source.link.clock, self._check)
        self._timer.after(_CHECK_EVERY_S)
        source.connection.caller = self
        log.info(
            "%s stays at %s until its loans are settled", source.link.label, source.connection.endpoint.url
        )

    def close(self, reason: str) -> None:
        self._connection.close(AmqpError(Code.CONNECTION_FORCED, reason))

    def ended(self, ending: Ending) -> None:
        link = self.source.link
        level = logging.WARNING if self.source.busy else logging.INFO
        log.log(level, "%s has left %s: %s", link.label, self._connection.endpoint.url, ending.reason)
        self._timer.cancel()
        self._gone(self)
        self.source.disconnected(ending.goodbye, True)

    def _check(self) -> None:
        if self.source.busy:
            self._timer.after(_CHECK_EVERY_S)
        else:
            self.close("its loans are settled")
