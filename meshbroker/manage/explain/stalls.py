"""The part of an explanation about local consumers that hold all they may and ack none of it."""

from meshbroker.broker.base.message import Holder
from meshbroker.broker.queues.consumers import LocalConsumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.manage.api.connections import may_see
from meshbroker.manage.explain.phrases import PROBLEM, Line, count
from meshbroker.manage.requests.calls import Call
from meshbroker.operations.clients import ClientConsumer

STALLED_AFTER_S = 30
_MOST_LINES = 20

# For how many seconds each has held even its newest message.
Stalls = dict[ClientConsumer, int]


def stalls_in(queue: Queue, after_s: int) -> Stalls:
    full = [
        each for each in queue.consumers.all if isinstance(each, ClientConsumer) and not each.has_credit()
    ]
    newest: dict[Holder | None, float] = {}
    for channel in {each.channel for each in full}:
        for entry in channel.unacked():
            newest[entry.holder] = max(newest.get(entry.holder, 0.0), entry.handed_at)
    now = queue.context.clock.now
    return {
        each: int(now - newest[each]) for each in full if each in newest and now - newest[each] >= after_s
    }


def all_stalled(consumers: list[LocalConsumer], stalls: Stalls) -> str:
    """The cause, if none of them is getting on."""
    spans_s = [stalls[each] for each in consumers if isinstance(each, ClientConsumer) and each in stalls]
    if len(spans_s) < len(consumers):
        return ""
    who = "the consumer here has" if len(consumers) == 1 else f"all {len(consumers)} consumers here have"
    return f"{who} stalled, with no room and no ack for {min(spans_s)} s"


def stall_lines(call: Call, stalls: Stalls) -> list[Line]:
    lines = []
    for consumer in sorted(stalls, key=stalls.__getitem__, reverse=True)[:_MOST_LINES]:
        client = consumer.channel.client
        who = (
            f"consumer {consumer.tag!r} at {client.endpoint.address}"
            if may_see(call, client)
            else "a consumer"
        )
        held = f"{count(consumer.unsettled, 'message')} unacknowledged for at least {stalls[consumer]} s"
        lines.append(Line(f"{who} has stalled: it has no room, and has held {held}", PROBLEM))
    return lines
