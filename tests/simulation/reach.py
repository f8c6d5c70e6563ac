"""Where the settings let a message go. A *way* is the regions that it passes, from the last to its home."""

from itertools import pairwise

from tests.simulation.plan import AUDIT, BY_PATTERNS, EVENTS, JOBS, NOT_AT_ALL, TWIN, place_of


def ways(plan, region, name, without=(), allows=None):
    """Those by which the queue or exchange of that name must serve the region."""
    allows = allows or _allows
    found = [] if region in without else [[region]]
    for way in found:
        if name != JOBS or plan.federated.get((way[-1], JOBS)) != NOT_AT_ALL:
            for upstream in plan.upstreams[way[-1]]:
                home, longer = upstream.name, [*way, upstream.name]
                if home not in way and home not in without and len(way) <= upstream.max_hops:
                    neighbours = [each.name for each in plan.upstreams[home]]
                    if consents(plan, home, way[-1], name, neighbours) and allows(plan, longer, name):
                        found.append(longer)
    return found


def homes(plan, region, name, without=()):
    """The region's own included."""
    return list(dict.fromkeys(way[-1] for way in ways(plan, region, name, without)))


def places_of_event(plan, origin, key, without=()):
    takers = [
        (region, queue)
        for (region, queue), pattern in plan.bindings.items()
        if pattern in ("#", key) and origin in homes(plan, region, EVENTS, without)
    ]
    places = [place_of(region, AUDIT) for region, queue in takers if queue == AUDIT]
    return places + [TWIN] * any(queue == TWIN for _, queue in takers)


def is_share_barred_on_its_way(plan, origin, key):
    """Its twin may have it, but a relay may not. The share then goes to any other twin."""
    allowed = plan.lend_to.get((origin, EVENTS), ())
    return any(
        way[-1] == origin and not _allows(plan, way, EVENTS)
        for (region, queue), pattern in plan.bindings.items()
        if queue == TWIN and pattern in ("#", key) and plan.node_of(region) in allowed
        for way in ways(plan, region, EVENTS, allows=lambda *_: True)
    )


def consents(plan, home, borrower, name, upstreams):
    """`upstreams` are the home's own, which it knows by their nodes."""
    how = plan.federated.get((home, name))
    if plan.node_of(home) not in plan.secured or how not in (BY_PATTERNS, NOT_AT_ALL):
        return True
    return how == BY_PATTERNS and plan.node_of(borrower) in map(plan.node_of, upstreams)


def _allows(plan, way, name):
    nodes = plan.lend_to.get((way[-1], name))
    return nodes is None or all(
        plan.node_of(borrower) in nodes and (borrower, home) not in plan.unvouched
        for borrower, home in pairwise(way)
    )
