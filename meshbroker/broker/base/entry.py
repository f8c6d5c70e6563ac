"""A message's entry in one queue."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.base.message import Message

if TYPE_CHECKING:
    from meshbroker.broker.queues.consumers import Consumer

DURABLE: Final = 1  # set in the identity of a message that its home's restart would keep


class Entry:
    """A message's place in a queue: at home, or on loan from there."""

    def __init__(self, message: Message) -> None:
        self.message: Message | None = message  # None while it is only in the store, or elsewhere
        self.body_bytes = len(message.body)
        self.redelivered = message.redelivered
        self.expires_at = NEVER
        self.returns = 0  # how often consumers have requeued it
        self.holder: Consumer | None = None
        self.ack_by = NEVER  # while a client holds it

    @property
    def borrowed(self) -> bool:
        return False

    @property
    def lane_id(self) -> int:
        """With `identity`, this names the message in the whole mesh and across boots. 0 if nothing does."""
        return 0

    @property
    def identity(self) -> int:
        """Those of one lane rise in its order."""
        return 0

    @property
    def ack_timeout_s(self) -> float:
        """What the nodes that it came through allow a consumer."""
        return NEVER

    def settle(self, outcome: int) -> None:
        raise NotImplementedError
