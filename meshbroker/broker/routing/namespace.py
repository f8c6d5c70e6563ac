"""As much of a virtual host as routing and queues may know."""

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.policies import Policies
from meshbroker.broker.context import Context
from meshbroker.broker.routing.exchange import Destination, Exchange
from meshbroker.wire.values.errors import AmqpError, Code


class Namespace:
    def __init__(self, context: Context, name: str) -> None:
        self.context = context
        self.clock = context.clock
        self.journal = context.journal
        self.name = name
        self.origin = context.token()  # stands for its consumers in the mesh, until the node stops
        self.stopping = False
        self.policies = Policies(context.settings, name)
        self.exchanges: dict[str, Exchange] = {}

    def describe(self, kind: str, name: str) -> str:
        return f"{kind} '{name}' in vhost '{self.name}'"

    def new_identity(self) -> str:
        """For a holder of loans here, or a question. Nothing else in the mesh has it."""
        return f"{self.origin}/{self.context.next_number()}"

    def exchange(self, name: str) -> Exchange:
        exchange = self.exchanges.get(name)
        if exchange is None:
            raise AmqpError(Code.NOT_FOUND, f"no {self.describe('exchange', name)}")
        return exchange

    def addressed(self, key: str) -> Destination | None:
        """The queue that the default exchange leads to."""
        raise NotImplementedError

    def copies(self, message: Message, destinations: list[Destination]) -> list[tuple[Destination, Message]]:
        """The copies for those of the destinations that are remote, and the buffer for each."""
        raise NotImplementedError
