"""The delayed messages that may yet reach a queue."""

import math

from meshbroker.broker.base.clock import NEVER
from meshbroker.broker.delays.exchange import ExchangeDelay
from meshbroker.broker.queues.queue import Queue
from meshbroker.manage.explain.phrases import INFO, PROBLEM, Line, count


def delayed_lines(queue: Queue) -> list[Line]:
    """For each exchange that leads to it, directly or through others. Which will match is not known yet."""
    exchanges = list(dict.fromkeys(binding.source for binding in queue.incoming))
    exchanges.append(queue.vhost.exchange(""))
    seen = set(exchanges)
    lines = []
    for exchange in exchanges:
        for binding in exchange.incoming:
            if binding.source not in seen:
                seen.add(binding.source)
                exchanges.append(binding.source)
        if isinstance(exchange.delay, ExchangeDelay) and exchange.delay.schedule.count:
            lines.append(_line(exchange.delay, queue.context.clock.now))
    return lines


def _line(delay: ExchangeDelay, now: float) -> Line:
    schedule = delay.schedule
    waiting = count(schedule.count, "delayed message")
    name = f"exchange {delay.exchange.name!r}" if delay.exchange.name else "the default exchange"
    text = f"{name}, which leads here, holds {waiting}"
    if schedule.obstacle:
        return Line(f"{text}; some are due, but {schedule.obstacle}", PROBLEM)
    due = schedule.next_due
    if due == NEVER:
        return Line(text, INFO)
    return Line(f"{text}; the next is due {f'in {math.ceil(due - now)} s' if due > now else 'now'}", INFO)
