"""Which region should add workers for a queue's ready messages. The home decides, so each counts once."""

from meshbroker.broker.queues.kinds import Kind
from meshbroker.broker.queues.looking import ready_by_restriction
from meshbroker.broker.queues.queue import Queue


def share_of(queue: Queue, origin: str) -> int:
    """They are split evenly among the regions whose consumers may have them next, or else count here."""
    here, region, lending = _region(queue.vhost.origin), _region(origin), queue.lending
    if lending is None or not lending.consumers:
        return queue.ready if region == here else 0
    by_restriction = ready_by_restriction(queue)
    share = queue.ready - sum(by_restriction.values()) if region == here else 0  # no newcomer could have them
    for restriction, count in by_restriction.items():
        kind = Kind(restriction)
        regions = {_region(remote.origin) for remote in lending.entitled(kind)}
        if not regions or queue.consumers.claim(kind):
            regions.add(here)
        if region in regions:
            share += count // len(regions) + (
                1 if sorted(regions).index(region) < count % len(regions) else 0
            )
    return share


def _region(origin: str) -> str:
    return origin.partition("/")[0]
