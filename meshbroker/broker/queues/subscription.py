"""A queue that is a subscription to a topic. It takes only what is wanted, or the rest would pile up."""

from typing import Final

from meshbroker.broker.base.clock import Clock
from meshbroker.broker.base.message import Message
from meshbroker.broker.base.selector.fields import Fields
from meshbroker.broker.base.selector.parsing import selector_of
from meshbroker.wire.values.errors import AmqpError
from meshbroker.wire.values.tables import Table

SUBSCRIPTION: Final = "x-subscription"  # an argument


class Terms:
    def __init__(self, topic: str, selector: str, no_local: bool, shared: bool) -> None:
        self.topic = topic
        self.selector = selector
        self.no_local = no_local
        self.shared = shared

    def as_table(self) -> Table:
        return {
            "topic": self.topic,
            "selector": self.selector,
            "no_local": self.no_local,
            "shared": self.shared,
        }


class Subscription:
    def __init__(self, terms: Terms, clock: Clock) -> None:
        self.terms = terms
        self.subscriber = 0  # the last one's connection
        self._selector = selector_of(terms.selector)
        self._clock = clock

    def takes(self, message: Message) -> bool:
        if self.terms.no_local and self.subscriber and message.publisher == self.subscriber:
            return False
        if self._selector is None:
            return True
        self._clock.steps += self._selector.steps_for(message)
        return self._selector.matches(Fields(message))


def subscription_in(arguments: Table, clock: Clock) -> Subscription | None:
    """An argument of that name that the node would not have written is some client's own."""
    table = arguments.get(SUBSCRIPTION)
    if not isinstance(table, dict):
        return None
    terms = Terms(
        str(table.get("topic")),
        str(table.get("selector")),
        bool(table.get("no_local")),
        bool(table.get("shared")),
    )
    try:
        return Subscription(terms, clock) if terms.as_table() == table else None
    except AmqpError:
        return None
