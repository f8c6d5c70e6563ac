"""A worker that acks first and replies later, and the check that every reply finds its way home."""

from meshbroker.broker.base.clock import NEVER
from meshbroker.wire.amqp091 import methods as m
from tests.simulation.client import Client
from tests.simulation.ledger import CONFIRMED
from tests.simulation.roles import Worker
from tests.simulation.timeline import Violation


class Optimist(Worker):
    """Its reply may come after it has lost its connection, and then on a new one."""

    def work(self, delivery):
        if delivery.tag in self.unacked:
            self.settle(m.BasicAck(tag=delivery.tag))
        if delivery.reply_to:
            self.world.owed_replies += 1
            delay_s = self.random.uniform(0, self.random.choice([0.3, 2, 8]))
            self.world.timeline.after(delay_s, self._reply, delivery)

    def _reply(self, delivery):
        if self.host.listening:
            self.world.owed_replies -= 1
            (self if self.connected else Client(self.world, self.region)).reply(delivery)
        elif self.host.dead:
            self.world.owed_replies -= 1
        else:
            self.world.timeline.after(0.3, self._reply, delivery)


def audit(world):
    # A link holds no more replies than the cache's size, and a reload may have removed it.
    if world.plan.cache_bytes is None and not world.ledger.reshaped:
        for sent in world.ledger.sent:
            if sent.request and sent.answer not in (None, CONFIRMED) and not _has_excuse(world, sent):
                raise Violation(f"a reply found no way home: {sent}")


def _has_excuse(world, reply):
    request = reply.request
    links = world.absences.links_between(reply.origin, request.sent.origin)
    caller = request.sent.publisher
    return (
        (caller.owns_queue and min(caller.ended_at, caller.boot.ended_at) <= reply.answered_at)
        or reply.publisher.boot.ended_at <= reply.answered_at
        or any(world.hosts[region].burnt_at != -NEVER for link in links for region in link)
        or any(
            world.hosts[region].left_unsaved_since(request.sent.published_at)
            for link in links
            for region in link
        )
        or _was_never_stored(world, request, links)
        or world.absences.longest_s(links, reply.published_at) > world.plan.grace_s
    )


def _was_never_stored(world, request, links):
    """Whether a crash took the request, and with it the record of its way, before either was committed."""
    boots = [boot for _, home in links for boot in world.hosts[home].boots]
    crashed = any(
        boot.began_at < request.at
        and boot.saved_until < request.at
        and boot.exited_at != NEVER
        and boot.exited_at > request.sent.published_at
        for boot in boots
    )
    return crashed and not (request.sent.persistent and request.sent.answer == CONFIRMED)
