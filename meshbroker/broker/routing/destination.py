"""What a binding can deliver to, other than an exchange."""

from typing import TYPE_CHECKING, Final

from meshbroker.broker.base.message import Message

if TYPE_CHECKING:
    from meshbroker.broker.routing.exchange import Binding

# What became of a publish. Several destinations' answers can be or-ed together.
NEEDS_COMMIT: Final = 1
REFUSED: Final = 2
UNROUTABLE: Final = 4
FOR_UPSTREAM: Final = 8  # it is a reply for a queue at another node: nothing is done until `Mesh.send_reply`


class Destination:
    """A queue, or federation's stand-in for one on another node."""

    def __init__(self, name: str, stored: bool, remote: bool) -> None:
        self.name = name
        self.stored = stored
        self.remote = remote
        self.deleted = False
        self.incoming: dict[Binding, None] = {}
        self.visit = 0  # the last routing that reached it

    def publish(self, message: Message) -> int:
        raise NotImplementedError

    def would_lose(self, message: Message) -> bool:
        raise NotImplementedError

    def describe_full(self) -> str:
        return f"queue {self.name!r} is full"

    def may_dead_letter(self) -> bool:
        return False

    def takes_at_once(self, message: Message) -> bool:
        """Whether a local consumer would be handed this message now."""
        return False
