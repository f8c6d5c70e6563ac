"""As much of a virtual host as routing and queues may know."""

from collections.abc import Callable

from meshbroker.broker.base.message import Message
from meshbroker.broker.base.names import DELAY_PREFIX
from meshbroker.broker.base.policies import Policies
from meshbroker.broker.context import Context
from meshbroker.broker.routing.exchange import Binding, Destination, Exchange, Placement
from meshbroker.wire.values.errors import AmqpError, Code


class ExchangeMesh:
    """What routing tells federation, and asks of it. This base class is a node with no neighbours."""

    def exchange_changed(self, exchange: Exchange) -> None:
        """It is new, gone, or declared otherwise."""

    def bound(self, binding: Binding) -> None:
        pass

    def unbound(self, binding: Binding) -> None:
        pass

    def when_bound_upstream(self, binding: Binding, callback: Callable[[], None]) -> bool:
        """Returns whether there is anything to wait for. If so, calls back within a bounded time."""
        return False

    def remote(self, name: str, key: bytes) -> Destination | None:
        return None

    def copies(self, message: Message, destinations: list[Destination]) -> list[Placement]:
        """The copies for those of the destinations that are remote, and the buffer for each."""
        return []


class Namespace:
    def __init__(self, context: Context, name: str) -> None:
        self.context = context
        self.clock = context.clock
        self.journal = context.journal
        self.name = name
        self.origin = context.token()  # stands for its consumers in the mesh, until the node stops
        self.stopping = False
        self.policies = Policies(context.settings, name)
        self.exchange_mesh = ExchangeMesh()
        self.exchanges: dict[str, Exchange] = {}
        self.transactions: set[bytes] = set()  # the keys of those that are committed, and not yet placed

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

    def named(self, name: str) -> Destination | None:
        """The queue or delay that now has the name of one that a message was routed to."""
        exchange = (
            self.exchanges.get(name.removeprefix(DELAY_PREFIX)) if name.startswith(DELAY_PREFIX) else None
        )
        return self.addressed(name) if exchange is None else exchange.delay

    def amend_queue(self, queue: Destination) -> None:
        raise NotImplementedError

    def addressed(self, key: str) -> Destination | None:
        """The queue that the default exchange leads to."""
        raise NotImplementedError
