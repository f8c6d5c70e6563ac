"""The part of an explanation about back-off, groups, selectors and spill."""

from collections import Counter

from meshbroker.broker.queues.consumers import Consumer
from meshbroker.broker.queues.kinds import Kind
from meshbroker.broker.queues.looking import Waits
from meshbroker.broker.queues.queue import Queue
from meshbroker.manage.api.connections import may_see
from meshbroker.manage.explain.phrases import INFO, PROBLEM, Line, count, span
from meshbroker.manage.requests.calls import Call
from meshbroker.manage.requests.logins import MONITORING
from meshbroker.operations.clients import ClientConsumer

_MOST_SELECTORS = 20
_LONGEST_SELECTOR = 200  # characters
_MOST_DELAYS = 5


def all_waiting(queue: Queue, waits: Waits) -> str:
    """The verdict, if a newcomer's room alone would move none of the ready messages."""
    if not queue.ready or waits.messages < queue.ready:
        return ""
    causes = (
        (waits.backing_off, "backing off"),
        (waits.held_for_group, "held for a group"),
        (waits.unmatched, "matched by no selector"),
    )
    return (
        f"Every ready message waits: {', '.join(f'{number} {cause}' for number, cause in causes if number)}."
    )


def by_selectors(queue: Queue, restriction: str) -> str:
    """What becomes of the next message, if that depends on which selectors match it."""
    local = [each for each in queue.consumers.active() if each.may_have(0, restriction)]
    if any(each.selector is None and each.has_credit() for each in local):
        return ""
    remote = [] if queue.consumers.claim(Kind(queue.lend_to, 0, ())) else queue.remote_consumers
    if not any(each.selector is not None and each.may_have(0, restriction) for each in (*local, *remote)):
        return ""
    if queue.ready:
        return "waits until a consumer that would take it has room for it"
    order = ", a local one first" if local and remote else ""
    return f"goes to a consumer that would take it{order}; selectors decide which would"


def spills_after(queue: Queue) -> str:
    """How long a message waits before local consumers stop keeping it here, if they ever do."""
    after_ms = queue.options.overflow_after_ms
    alone = queue.options.single_active or queue.consumers.sole is not None
    return "" if after_ms is None or alone else span(after_ms)


def selector_of(call: Call, consumer: Consumer) -> str:
    """Its text is for those who may see the consumer."""
    if isinstance(consumer, ClientConsumer):
        visible = may_see(call, consumer.channel.client)
    else:
        visible = call.caller.is_at_least(MONITORING)
    text = consumer.selector_text
    shown = text if len(text) <= _LONGEST_SELECTOR else f"{text[:_LONGEST_SELECTOR]}..."
    return f"the selector {shown!r}" if visible else "a selector"


def waiting_lines(queue: Queue, waits: Waits) -> list[Line]:
    options = queue.options
    lines = []
    if waits.backing_off or options.retry_delays_ms:
        text = f"{count(waits.backing_off, 'message')} backing off after a requeue"
        if delays_ms := options.retry_delays_ms:
            more = ", ..." if len(delays_ms) > _MOST_DELAYS else ""
            text += f"; the retry delays are {', '.join(map(span, delays_ms[:_MOST_DELAYS]))}{more}"
        lines.append(Line(text, INFO))
    if waits.groups or options.group_by:
        text = count(waits.groups, "live group")
        if options.group_by:
            text += f", by the header {options.group_by!r}"
        if waits.held_for_group:
            text += f"; {count(waits.held_for_group, 'message')} held until the group can go on"
        lines.append(Line(text, INFO))
    if waits.unmatched:
        lines.append(Line(f"no consumer's selector matches {count(waits.unmatched, 'message')}", PROBLEM))
    if after := spills_after(queue):
        lines.append(Line(f"what has waited {after} may be lent although there are local consumers", INFO))
    elif options.overflow_after_ms is not None:
        lines.append(
            Line("overflow_after_ms has no effect, as the queue is for one consumer at a time", INFO)
        )
    return lines


def selector_lines(call: Call, queue: Queue) -> list[Line]:
    used = Counter(selector_of(call, each) for each in queue.consumers.all if each.selector is not None)
    return [
        Line(f"{count(number, 'local consumer')} with {selector}", INFO)
        for selector, number in used.most_common(_MOST_SELECTORS)
    ]
