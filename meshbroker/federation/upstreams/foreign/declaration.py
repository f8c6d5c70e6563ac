"""How a buffer is declared at another kind of broker, which may have it already, with other arguments."""

import re
from typing import Final

from meshbroker.amqp091.client.channel import Channel
from meshbroker.broker.queues.options import REJECT_PUBLISH
from meshbroker.federation.protocol.methods import Status
from meshbroker.wire.amqp091 import methods as m
from meshbroker.wire.values.errors import Code
from meshbroker.wire.values.tables import Table

_LEAST_MESSAGE_BYTES: Final = 64  # a byte limit counts only bodies, so there is one on the count too
_OTHER_TYPE: Final = "inequivalent arg 'x-queue-type'"
_OTHER_LIMIT: Final = re.compile(r"inequivalent arg '(x-max-length(?:-bytes)?)'.* current is .*?'(\d{1,18})'")


class Declaration:
    """A buffer is a classic queue whatever the default is there, as a quorum queue has a delivery limit."""

    def __init__(self, name: str, limit_bytes: int) -> None:
        self.name = name
        self.limit_bytes = limit_bytes
        self.misfit = False  # it exists, and is of another type
        self._passive = False
        self._own_limits: Table = {}  # those that it was made with

    def method(self) -> m.QueueDeclare:
        arguments: Table = {
            "x-max-length-bytes": self.limit_bytes,
            "x-max-length": max(1, self.limit_bytes // _LEAST_MESSAGE_BYTES),
            "x-overflow": REJECT_PUBLISH,
            "x-queue-type": "classic",
        }
        return m.QueueDeclare(
            queue=self.name, passive=self._passive, durable=True, arguments=arguments | self._own_limits
        )

    def accepted(self) -> bool:
        """Returns whether it has just turned out to keep other limits."""
        differs = len(self._own_limits) > 0
        self._own_limits = {}
        self._passive = self._passive or differs  # so that one which is deleted is made with today's
        return differs and not self.misfit

    def conflicts(self, text: str) -> bool:
        """Returns whether to try again. A refusal names one argument, so other limits may hide the type."""
        if self._passive:
            return False
        limit = _OTHER_LIMIT.search(text)
        if limit is not None and limit[1] not in self._own_limits:
            self._own_limits[limit[1]] = int(limit[2])
        else:
            self._passive = True
            self.misfit = _OTHER_TYPE in text
        return True

    def forget(self) -> None:
        """It is gone."""
        self.misfit = self._passive = False
        self._own_limits = {}


def declare_fanout(channel: Channel, name: str, arguments: Table) -> None:
    channel.call(
        m.ExchangeDeclare(exchange=name, type="fanout", durable=True, internal=True, arguments=arguments)
    )


def status_for(refusal: int) -> Status:
    return Status.MISSING if refusal == Code.NOT_FOUND else Status.NOT_LENT
