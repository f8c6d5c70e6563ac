"""Looks inside the nodes. Each function yields what is not yet as it should be."""

from tests.simulation.plan import JOBS


def _site(host):
    return host.node.agent.sites["/"]


def unhealed(world):
    for host in world.hosts.values():
        if not host.listening:
            yield f"{host.name} is not running"
            continue
        if host.node.broker.alarms.raised:
            yield f"{host.name} has an alarm"
        for link in host.node.agent.links.values():
            if not link.up:
                yield f"{host.name}'s {link.label} is down: {link.reason}"
        for lender in _site(host).lenders.values():
            if lender.endpoint is None:
                yield f"{host.name} waits for {lender.borrower} to resume"
    for link in world.network.links:
        if link.muted or link.peer.muted or not (link.open and link.peer.open):
            yield f"a dead connection {link.way} has not been noticed"


def overfull(world):
    for name, host in world.hosts.items():
        policy = world.plan.policies[name]
        if policy.max_length is not None and policy.overflow == "drop-head":
            for queue in set(world.plan.limited_queues) & set(world.plan.shared_queues):
                if _site(host).vhost.queues[queue].ready > policy.max_length:
                    yield f"{queue} at {name} is longer than its limit"


def unexpired(world):
    for name, host in world.hosts.items():
        jobs = [sent for sent in world.ledger.sent if (sent.origin, sent.key) == (name, JOBS)]
        if (count := _site(host).vhost.queues[JOBS].ready - world.ledger.limits.most_left(jobs)) > 0:
            yield f"{count} jobs stay at {name} though they have expired"


def undrained(world, worker):
    """What a consumer of a federated queue should have had."""
    node, queue = worker.node, worker.queue
    for name in world.plan.within_reach(node) if worker.active else ():
        if count := _site(world.hosts[name]).vhost.queues[queue].ready:
            yield f"{count} messages of {queue} wait at {name}, though {node} has a consumer"


def unfinished(world):
    for host in world.hosts.values():
        site = _site(host)
        for queue in site.vhost.queues.values():
            if queue.ready:
                yield f"{queue.ready} messages wait in {queue.name} at {host.name}"
            if queue.unacked:
                yield f"{queue.unacked} messages of {queue.name} at {host.name} are not settled"
        for lender in site.lenders.values():
            if lender.loans:
                yield f"{host.name} has {len(lender.loans)} loans out to {lender.borrower}"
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
        (host.name, buffer.borrower, tap.interest.key, tap.interest.twin, tap.interest.owner, tap.hops)
        for host in world.hosts.values()
        for buffer in _site(host).buffers.by_name.values()
        for tap in buffer.taps.values()
    }


def leaks(world):
    """For a mesh with no client and no message."""
    for host in world.hosts.values():
        site = _site(host)
        links = site.links.values()
        queues = site.vhost.queues.values()
        supplies = [queue.supply for queue in queues if queue.supply is not None]
        buffers = site.buffers.by_name
        borrowers = [each for each in world.plan.upstreams.values() if host.name in [u.name for u in each]]
        routes = [*site.replies.routes.table.values(), *site.replies.lent.table.values()]
        held = {
            "sessions": len(site.lenders) - len(borrowers),
            "connections": len(host.node.connections.all) - len(borrowers),
            "demands": sum(len(each) for name, each in site.demands.items() if name not in buffers),
            "loans": sum(queue.lending.loans for queue in queues if queue.lending is not None),
            "relays": sum(len(supply.relays) for supply in supplies),
            "gets": sum(len(supply.gets) for supply in supplies),
            "subscriptions": sum(
                each.borrowing is not link.copies and (each.open or each.borrowing.ended)
                for link in links
                for each in link.subscriptions
            ),
            "bytes of loans": sum(link.held_bytes for link in links),
            "bytes of replies": sum(link.reply_bytes for link in links),
            "open reply routes": sum(route.open != 0 for route in routes),
            "bytes of pages": host.node.broker.journal.resident_bytes,
            "stored pages": len(host.store.states) + len(host.store.batches),
        }
        for what, count in held.items():
            if count:
                yield f"{host.name} leaks {what}: {count}"
