"""What a receiver asks for in its source and its link's properties."""

from typing import Final

from meshbroker.amqp10.addresses import parse_address
from meshbroker.amqp10.server.deliveries import NO_OUTCOME, outcome_of
from meshbroker.amqp10.server.link import Link
from meshbroker.amqp10.server.nodes import create_if_missing, dynamic_node
from meshbroker.broker.base.message import REQUEUE
from meshbroker.broker.base.selector.expressions import Selector
from meshbroker.broker.base.selector.parsing import selector_of
from meshbroker.broker.queues.queue import Queue
from meshbroker.operations.consuming import readable_queue, require_readable
from meshbroker.wire.amqp10.errors import INVALID_FIELD, Fault
from meshbroker.wire.amqp10.performatives import Attach, Terminus
from meshbroker.wire.values import descriptors as d
from meshbroker.wire.values import typed
from meshbroker.wire.values.errors import AmqpError

COPY: Final = "copy"
_PRIORITIES: Final = ("priority", "rabbitmq:priority")
_MOST_PRIORITY: Final = (1 << 31) - 1


class Filters:
    """Only those that are applied stay in the source, which is echoed. Their keys vary between clients."""

    def __init__(self, source: Terminus) -> None:
        self.selector: Selector | None = None
        self.no_local = False
        applied: dict[str, bytes] = {}
        for key, raw in source.filters.items():
            kind = d.descriptor_at(raw, 0, len(raw)) if raw[0] == typed.DESCRIBED else d.UNKNOWN
            if kind == d.SELECTOR_FILTER and self.selector is None:
                self.selector = _selector_in(typed.decode(raw[d.value_at(raw, 0, len(raw)) :]))
            elif kind == d.NO_LOCAL_FILTER:
                self.no_local = True
            else:
                continue
            applied[key] = raw
        source.filters = applied


def filters_of(selector: str, no_local: bool) -> dict[str, bytes]:
    """By the keys that Qpid JMS uses."""
    filters = (
        {"jms-selector": typed.descriptor(d.SELECTOR_FILTER) + typed.string(selector)} if selector else {}
    )
    return filters | ({"no-local": typed.composite(d.NO_LOCAL_FILTER, [])} if no_local else {})


def _selector_in(text: object) -> Selector | None:
    if not isinstance(text, str):
        raise Fault(INVALID_FIELD, "a selector filter must hold a string")
    try:
        return selector_of(text)
    except AmqpError as error:
        raise Fault(INVALID_FIELD, error.reason) from None


def is_for_browsing(source: Terminus) -> bool:
    return source.distribution == COPY and not source.dynamic


def queue_for(link: Link, source: Terminus) -> Queue:
    actor = link.session.actor
    if source.dynamic:
        source.address = dynamic_node(link, source)
    address = parse_address(source.address or "", source.capabilities)
    require_readable(actor, address.key)  # before anything is made
    create_if_missing(actor, address)
    return readable_queue(actor, address.key)


def default_outcome_of(source: Terminus) -> int:
    outcome = (
        NO_OUTCOME
        if source.default_outcome == typed.NULL
        else outcome_of(d.composite_of(source.default_outcome))
    )
    return REQUEUE if outcome == NO_OUTCOME else outcome


def priority_of(request: Attach) -> int:
    for name in _PRIORITIES:
        priority = typed.decode(request.properties.get(name, typed.NULL))
        if isinstance(priority, int) and abs(priority) <= _MOST_PRIORITY:
            return priority
        if priority is not None:
            raise Fault(INVALID_FIELD, f"the link's property {name} must be an integer of 32 bits")
    return 0
