"""A node's settings, as the plan has them now."""

from dataclasses import replace

from meshbroker.config.addresses import Url
from meshbroker.config.remotes import LOCAL, PULL, RouteSettings
from meshbroker.config.settings import LimitSettings, NodeSettings, Settings
from meshbroker.config.topology import (
    BindingSettings,
    ExchangeSettings,
    PolicySettings,
    QueueSettings,
    VhostSettings,
)
from meshbroker.config.users import PermissionSettings, UserSettings
from tests.simulation.plan import (
    AUDIT,
    BY_PATTERNS,
    BY_POLICY,
    BY_SETTING,
    DEAD,
    DELAY_MS,
    DELAYS,
    EVENTS,
    INBOX,
    JOBS,
    LATER,
    OBITUARIES,
    OUTBOX,
    PARKED,
    RECEIPTS,
    REPLAYED,
    REPLIES,
    RETRIES,
)

_SHORT = {"x-max-length": 2, "x-overflow": "reject-publish"}


def settings(plan, node):
    regions = plan.regions_at(node)
    tables = {
        table: tuple(
            replace(each, vhost=plan.vhost_of(region)) for region in regions for each in make(plan, region)
        )
        for table, make in _TABLES.items()
    }
    vhosts = [plan.vhost_of(region) for region in regions]
    limits = LimitSettings(
        grace_s=plan.grace_s,
        buffer_bytes=plan.buffer_bytes,
        ack_timeout_s=plan.ack_timeouts_s.get(node),
        compress_bytes_per_s=plan.compress_bytes_per_s.get(node, 1 << 30),
    )
    return Settings(
        node=NodeSettings(node),
        limits=limits,
        vhosts=tuple(map(VhostSettings, vhosts)),
        users=_users(vhosts) if node in plan.secured else (),
        **tables,
    )


def ends_of(url):
    """The region that dials, the region that it reaches, and whether that is for a link."""
    there, purpose, here = url.host.split(".")
    return here, there, purpose == "link"


def _url(plan, here, there, purpose, port):
    """Its host names both ends, which is how the network tells one link from another."""
    user = "guest"
    if purpose == "link" and plan.node_of(there) in plan.secured:
        user = "stranger" if (here, there) in plan.unvouched else "neighbour"
    host = f"{there}.{purpose}.{here}"
    return (Url(host=host, port=port, user=user, password="guest", vhost=plan.vhost_of(there)),)


def _users(vhosts):
    everything = tuple(PermissionSettings(vhost, ".*", ".*", ".*") for vhost in vhosts)
    guest = UserSettings("guest", tags=("administrator",), permissions=everything, secret="guest")
    stranger = replace(guest, name="stranger", tags=("link",))
    return guest, stranger, replace(stranger, name="neighbour", nodes=("*",))


def _by_setting(plan, region, name):
    return True if plan.federated.get((region, name), BY_SETTING) == BY_SETTING else None


def _queues(plan, region):
    for name in plan.shared_queues:
        yield QueueSettings(name, _by_setting(plan, region, name), arguments=plan.arguments_at(region))
    yield from map(QueueSettings, [AUDIT, RECEIPTS, f"{REPLIES}.{region}"])
    yield QueueSettings(DEAD, arguments=_SHORT if region in plan.careful else None)
    if plan.delays:
        yield QueueSettings(LATER)
    if plan.moves:
        yield QueueSettings(PARKED)
        back = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": PARKED}
        yield QueueSettings(REPLAYED, arguments=back | {"x-max-length": 10})
    if plan.tasks:
        yield from plan.tasks[region].queues()
    if plan.routes:
        yield QueueSettings(OUTBOX)
        yield QueueSettings(INBOX, arguments=_SHORT if plan.short_inboxes else None)
    if plan.retries:
        yield QueueSettings(RETRIES)
        for name, following in zip(DELAYS, [*DELAYS[1:], RETRIES], strict=True):
            onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": following}
            yield QueueSettings(name, arguments={"x-message-ttl": DELAY_MS, **onward})
    if plan.has_obituaries:
        yield QueueSettings(OBITUARIES, arguments={"x-max-length": 0})


def _exchanges(plan, region):
    yield ExchangeSettings(EVENTS, "topic", federated=_by_setting(plan, region, EVENTS))
    yield ExchangeSettings(DEAD, "fanout")
    if plan.delays:
        yield ExchangeSettings(
            LATER, "x-delayed-message", federated=True, arguments={"x-delayed-type": "direct"}
        )
    if plan.has_obituaries:
        yield ExchangeSettings(OBITUARIES, "fanout", federated=True)


def _bindings(plan, region):
    for (at, queue), pattern in plan.bindings.items():
        if at == region:
            yield BindingSettings(EVENTS, queue, routing_key=pattern)
    yield BindingSettings(DEAD, DEAD)
    if plan.delays:
        yield BindingSettings(LATER, LATER, routing_key=LATER)
    if plan.has_obituaries:
        yield BindingSettings(DEAD, exchange=OBITUARIES)
        yield BindingSettings(OBITUARIES, OBITUARIES)


def _policies(plan, region):
    strategy = "at-least-once" if region in plan.careful else None
    pattern = f"^({'|'.join(plan.limited_queues)})$"
    yield replace(plan.policies[region], pattern=pattern, dead_letter_strategy=strategy)
    if plan.tasks:
        yield plan.tasks[region].policy()
    for (at, name), how in plan.federated.items():
        if (at, how) == (region, BY_POLICY):
            yield PolicySettings(f"share {name}", f"^{name}$", priority=1, federated=True)
    for (at, name), nodes in plan.lend_to.items():
        if at == region:
            yield PolicySettings(f"restrict {name}", f"^{name}$", priority=-1, lend_to=nodes)


def _upstreams(plan, region):
    jobs = (JOBS,) * (plan.federated.get((region, JOBS)) == BY_PATTERNS)
    for each in plan.upstreams[region]:
        yield replace(
            each,
            name=plan.node_of(each.name),
            url=_url(plan, region, each.name, "link", each.url[0].port),
            queues=each.queues + jobs,
            exchanges=each.exchanges + (OBITUARIES,) * plan.has_obituaries + (LATER,) * bool(plan.delays),
        )


def _routes(plan, region):
    for route in plan.routes.values():
        here, there = (
            (route.target, route.source) if route.direction == PULL else (route.source, route.target)
        )
        if here == region:
            to = {"to_exchange": EVENTS, "routing_key": route.key} if route.key else {"to_queue": INBOX}
            if route.direction == LOCAL:
                to |= {"to_vhost": "/"} if route.edited else {}
                yield RouteSettings(f"from-{route.source}", direction=LOCAL, queue=OUTBOX, **to)
                continue
            url = _url(plan, here, there, "route", route.port)
            url += (replace(url[0], user="nobody"),) * route.edited
            yield RouteSettings(f"from-{route.source}", url, direction=route.direction, queue=OUTBOX, **to)


_TABLES = {
    "queues": _queues,
    "exchanges": _exchanges,
    "bindings": _bindings,
    "policies": _policies,
    "upstreams": _upstreams,
    "routes": _routes,
}
