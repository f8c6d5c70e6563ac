"""A link's incoming transfers, put together into deliveries."""

from meshbroker.amqp10.messages.assembly import Assembly, Reader
from meshbroker.broker.base.message import Message
from meshbroker.broker.context import Context
from meshbroker.wire.amqp10 import performatives as p
from meshbroker.wire.amqp10.errors import MESSAGE_SIZE_EXCEEDED, Fault
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values.descriptors import Composite
from meshbroker.wire.values.errors import AmqpError, Code


class Arrivals:
    """Once `add` returns True, the attributes describe a delivery. An aborted one has no message or flaw."""

    def __init__(self, context: Context) -> None:
        self.reader = Reader(context)
        self.in_progress = False
        self.id = 0
        self.settled = False
        self.state: Composite | None = None
        self.message: Message | None = None
        self.flaw: AmqpError | None = None  # why it is no message
        self.size_bytes = 0  # so far
        self._context = context
        self._most_bytes: int = context.limits.max_message_bytes
        self._assembly: Assembly | None = None

    @property
    def unpaged_bytes(self) -> int:
        return 0 if self._assembly is None else self._assembly.unpaged_bytes

    def add(self, transfer: Composite, stop: int) -> bool:
        """Its payload goes on to `stop`. An error from here ends the link."""
        first = not self.in_progress
        if first:
            self._begin(transfer)
        elif transfer.number(p.TRANSFER_ID, self.id) != self.id:
            raise AmqpError(Code.NOT_ALLOWED, f"a delivery begins before delivery {self.id} is whole")
        if transfer.flag(p.TRANSFER_ABORTED):
            self.drop()
            return True
        self.settled = self.settled or transfer.flag(p.TRANSFER_SETTLED)
        if transfer.has(p.TRANSFER_STATE):
            self.state = d.composite_of(transfer.raw(p.TRANSFER_STATE))
        self.in_progress = transfer.flag(p.TRANSFER_MORE)
        self.size_bytes += stop - transfer.stop
        if self.size_bytes > self._most_bytes:
            raise Fault(
                MESSAGE_SIZE_EXCEEDED,
                f"a message is larger than limits.max_message_bytes, {self._most_bytes}",
            )
        if self.flaw is None:
            try:
                self._read(transfer.data, transfer.stop, stop, first)
            except AmqpError as error:
                self.flaw, self._assembly = error.with_traceback(None), None
        return not self.in_progress

    def drop(self) -> None:
        self.in_progress = False
        self._assembly = self.message = self.flaw = None

    def _begin(self, transfer: Composite) -> None:
        self.id = p.required(transfer, p.TRANSFER_ID, "delivery-id")
        self.settled = False
        self.state = self.message = self.flaw = None
        self.size_bytes = 0
        if message_format := transfer.number(p.TRANSFER_FORMAT, 0):
            self.flaw = AmqpError(
                Code.NOT_IMPLEMENTED, f"message-format {message_format:#x} is not supported"
            )

    def _read(self, data: bytes, at: int, stop: int, first: bool) -> None:
        if first and not self.in_progress:
            self.message = self.reader.read(data, at, stop)
            return
        assembly = self._assembly = self._assembly or Assembly(self._context)
        assembly.add(data, at, stop)
        if not self.in_progress:
            self._assembly = None
            self.message = self.reader.finish(assembly)
