"""Looks inside the nodes. Each function yields what is not yet as it should be."""

from meshbroker.broker.base.names import SHARES_PREFIX
from meshbroker.config.remotes import LOCAL, PULL
from tests.simulation import reach
from tests.simulation.plan import EVENTS, JOBS, TWIN


def _federations(world):
    """Each region that is running, with its host and its part of the node."""
    for region, host in world.hosts.items():
        if host.listening:
            yield region, host, host.node.agent.vhosts[world.plan.vhost_of(region)]


def _ready(world, region, queue):
    return world.hosts[region].node.broker.vhosts[world.plan.vhost_of(region)].queues[queue].ready


def _has_no_heir(world, region, federation, queue):
    """Whether it holds shares of a twin that a reload has put out of reach."""
    return (
        queue.name.startswith(SHARES_PREFIX)
        and world.ledger.reshaped
        and (region, TWIN) not in world.plan.bindings
        and not any(tap.lives for tap in federation.exchanges.twins.taps.get(TWIN, ()))
    )


def unhealed(world):
    """Beside a dead node, no link can be expected to work."""
    for host in world.hosts.values():
        if not (host.listening or host.dead):
            yield f"{host.name} is not running"
    if any(host.dead for host in world.hosts.values()):
        return
    for region, host, federation in _federations(world):
        if host.node.context.alarms.raised:
            yield f"{region} has an alarm"
        for each in [*host.node.agent.links.values(), *host.node.routes.by_key.values()]:
            if not each.up:
                yield f"{host.name}'s {each.label} is down: {each.reason}"
        for session in federation.home.sessions.values():
            if session.endpoint is None:
                yield f"{region} waits for {session.borrower} to resume"
    for link in world.network.links:
        if link.muted or link.peer.muted or not (link.open and link.peer.open):
            yield f"a dead connection {link.way} has not been noticed"


def overfull(world):
    for region in world.hosts:
        policy = world.plan.policies[region]
        if policy.max_length is not None and policy.overflow == "drop-head":
            for queue in world.plan.limited_queues:
                if queue in world.plan.shared_queues and _ready(world, region, queue) > policy.max_length:
                    yield f"{queue} at {region} is longer than its limit"


def unexpired(world):
    for region in world.hosts:
        if count := _ready(world, region, JOBS):
            jobs = [sent for sent in world.ledger.sent if (sent.origin, sent.key) == (region, JOBS)]
            if (count := count - world.ledger.limits.most_left(jobs)) > 0:
                yield f"{count} jobs stay at {region} though they have expired"


def undrained(world, worker):
    """What a consumer of a federated queue should have had."""
    region, queue = worker.region, worker.queue
    # An event takes its exchange's restriction into the queue.
    if worker.active and not (queue == TWIN and any(name == EVENTS for _, name in world.plan.lend_to)):
        for home in reach.homes(world.plan, region, queue):
            if count := _ready(world, home, queue):
                yield f"{count} messages of {queue} wait at {home}, though {region} has a consumer"


def backlogs(world):
    """The region and name of each durable queue of ours with messages, and whether it has a consumer."""
    for region, _, federation in _federations(world):
        for name, queue in federation.vhost.queues.items():
            if queue.ready and queue.spec.durable and not name.startswith("amq."):
                yield region, name, bool(queue.consumers.all)


def unfinished(world):
    for region, _, federation in _federations(world):
        for queue in federation.vhost.queues.values():
            if queue.ready and not _has_no_heir(world, region, federation, queue):
                yield f"{queue.ready} messages wait in {queue.name} at {region}"
            if queue.kept.ready:
                yield f"{queue.kept.ready} dead letters wait in {queue.name} at {region}"
            if queue.unacked:
                yield f"{queue.unacked} messages of {queue.name} at {region} are not settled"
        for session in federation.home.sessions.values():
            if session.loans:
                yield f"{region} has {len(session.loans)} loans out to {session.borrower}"
    if world.owed_replies:
        yield "a worker has yet to reply"
    for client in world.clients:
        if client.unacked:
            yield f"{client.name} is still at work"
        for sent in client.unconfirmed.values():
            yield f"{client.name} has no answer to {sent}"


def talking(world, quiet_s):
    if world.timeline.now < world.network.talked_at + quiet_s:
        yield "the links have not gone quiet"


def interests(world):
    return {
        (region, buffer.borrower, tap.interest.key, tap.interest.twin, tap.interest.owner, tap.hops)
        for region, _, federation in _federations(world)
        for buffer in federation.exchanges.buffers.by_name.values()
        for tap in buffer.taps.values()
    }


def _unexplained_bytes(host, plan):
    heartbeats = sum(endpoint.outbox.unsent_bytes for endpoint in host.pumps)
    return host.node.context.memory.held_bytes - heartbeats - plan.stalled_bytes


def leaks(world):
    """For a mesh with no client, and no message but shares that have no heir."""
    plan = world.plan
    for region, host, federation in _federations(world):
        links = federation.links.by_name.values()
        queues = federation.vhost.queues.values()
        supplies = [queue.supply for queue in queues if queue.supply is not None]
        sorters = [queue.dispatcher.sorter for queue in queues if queue.dispatcher.sorter is not None]
        buffers = federation.exchanges.buffers.by_name
        homes = [each.name for upstreams in plan.upstreams.values() for each in upstreams]
        dialled = homes + [
            each.source if each.direction == PULL else each.target
            for each in plan.routes.values()
            if each.direction != LOCAL
        ]
        routes = [
            *federation.links.replies.routes.table.values(),
            *federation.links.replies.lent.table.values(),
        ]
        held = {
            "sessions": len(federation.home.sessions) - homes.count(region),
            "connections": len(host.node.clients.all) - sum(map(dialled.count, host.regions)),
            "wants": sum(len(each) for name, each in federation.home.wants.items() if name not in buffers),
            "loans": sum(queue.lending.loans for queue in queues if queue.lending is not None),
            "books of deleted queues": len(federation.home.deleted.books),
            "relays": sum(len(supply.relays) for supply in supplies),
            "audiences": sum(len(supply.own) + len(supply.stirred) for supply in supplies),
            "groups": sum(len(each.groups.by_key) + len(each.groups.held) for each in sorters),
            "selectors": sum(len(each.selectors.users) for each in sorters),
            "gets": sum(len(supply.gets) for supply in supplies),
            "wants sent": sum(
                each.audience is not link.copies and (each.open or each.audience.ended)
                for link in links
                for each in link.wants
            ),
            "bytes of loans": sum(link.held_bytes for link in links),
            "bytes of replies": sum(link.reply_bytes for link in links),
            "bytes of its memory account": _unexplained_bytes(host, plan),
            "open reply routes": sum(route.open != 0 for route in routes),
        }
        if not any(
            each.ready for vhost in host.node.broker.vhosts.values() for each in vhost.queues.values()
        ):
            held["bytes of pages"] = host.node.context.journal.resident_bytes
            held["stored pages"] = len(host.store.states) + len(host.store.batches)
        for what, count in held.items():
            if count:
                yield f"{region} leaks {what}: {count}"
