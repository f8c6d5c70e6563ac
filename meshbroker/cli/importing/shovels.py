"""Shovels, from an export, as routes and the queues that those need."""

from dataclasses import dataclass, replace

from meshbroker.amqp10.addresses import parse_address
from meshbroker.cli.importing.draft import Draft, label
from meshbroker.cli.importing.export import Binding, Exchange, Export, Parameter, Queue, Table
from meshbroker.cli.importing.remotes import (
    Unfit,
    add_named,
    add_remote,
    as_list,
    names_no_host,
    note_idle_keys,
    urls_of,
    value_of,
)
from meshbroker.cli.importing.topology import TYPE, add_binding, add_queue
from meshbroker.config.addresses import AMQP_PORT, Address
from meshbroker.config.remotes import AMQP_10, LOCAL, PULL, PUSH
from meshbroker.config.sharing import GUEST
from meshbroker.config.topology import STANDARD_EXCHANGES
from meshbroker.wire.values.errors import AmqpError


@dataclass
class _End:
    uris: list[str]
    vhost: str | None  # if it is on this broker
    speaks_10: bool
    queue: str | None = None
    exchange: str | None = None
    key: str | None = None
    declares: Table | None = None  # the arguments with which the shovel would make its queue here


def add_shovels(export: Export, draft: Draft) -> None:
    for shovel in export.parameters_of("shovel"):
        what = label("shovel", shovel.name, shovel.vhost)
        try:
            _add_shovel(shovel, what, export, draft)
        except Unfit as error:
            draft.leave_out(what, str(error))


def _add_shovel(shovel: Parameter, what: str, export: Export, draft: Draft) -> None:
    value = value_of(shovel)
    if value.pop("src-delete-after", value.pop("delete-after", "never")) != "never":
        raise Unfit("it deletes itself when it is done, and a route stays")
    source, target = _take_end(value, "src"), _take_end(value, "dest")
    vhost = source.vhost or target.vhost
    if vhost is None:
        raise Unfit("a route has an end on this node, so one of the URIs must name no host")
    taps = _taps(source, export, draft)
    queue = source.queue if taps is None else draft.unused("queues", vhost, f"shovel.{shovel.name}")
    item: Table = {"vhost": vhost, "queue": queue} | _destination(source, target, export, draft)
    if source.vhost and target.vhost:
        item |= {"direction": LOCAL} | ({} if target.vhost == vhost else {"to_vhost": target.vhost})
        added = add_named("routes", what, shovel.name, item, draft)
    else:
        far = target if source.vhost else source
        item |= {"direction": PUSH if source.vhost else PULL} | (
            {"protocol": AMQP_10} if far.speaks_10 else {}
        )
        added = add_remote("routes", what, shovel.name, far.uris, item, draft)
    if not added:
        return
    if taps is not None and source.vhost is None:
        draft.note(
            what,
            f"it waits until you make a durable queue {queue!r} at the other broker, "
            f"and bind that to {source.exchange!r} with the key {source.key or ''!r}",
        )
    elif taps is not None:
        own = {"name": queue, "vhost": vhost, "federated": False, "arguments": {TYPE: "classic"}}
        draft.add("queues", what, own)
        for binding in taps:
            add_binding(replace(binding, destination=str(queue)), draft)
        like = ", bound as the stream was, which gets nothing that is sent to the stream by name"
        draft.note(what, f"it empties a new durable queue, {queue!r}{like if source.queue else ''}")
    for end in (source, target):
        _declare(end, export, draft)
        if end.vhost and not names_no_host(end.uris):
            draft.note(what, "its URI for localhost is taken to mean this node")
        if end.vhost and (user := urls_of(end.uris)[0].user) != GUEST:
            draft.note(what, f"a route has no login on this node, so the rights of {user!r} do not limit it")
    if "to_exchange" in item:
        draft.note(
            "shovels to exchanges",
            "they dropped what was routed to no queue, and a route holds it back; see that none is",
        )
    note_idle_keys(what, value, draft)


def _take_end(value: Table, side: str) -> _End:
    """Takes the keys that it uses out of `value`."""

    def text(key: str) -> str | None:
        found = value.pop(f"{side}-{key}", None)
        if found is not None and not isinstance(found, str):
            raise Unfit(f"its {side}-{key} is not a string")
        return found

    uris = as_list(value.pop(f"{side}-uri", None))
    protocol = text("protocol") or "amqp091"
    if protocol not in ("amqp091", "amqp10", "local"):
        raise Unfit(f"its {side}-protocol is not amqp091, amqp10 or local")
    url = urls_of(uris)[0]
    is_own_listener = Address(url.host, url.port).is_loopback and url.port == AMQP_PORT
    here = protocol == "local" or names_no_host(uris) or is_own_listener
    end = _End(uris, url.vhost if here else None, protocol == "amqp10")
    if end.speaks_10:
        if any("hostname=" in uri for uri in uris):
            raise Unfit("its URI sets a hostname; add a route with that virtual host in its url")
        return _at_address(end, text("address") or "")
    end.queue = text("queue")
    if not end.queue:
        end.exchange, end.key = text("exchange"), text("exchange-key")
    predeclared = value.pop(f"{side}-predeclared", False)
    if here and end.queue and not predeclared:
        arguments = value.pop(f"{side}-queue-args", None) or {}
        if not isinstance(arguments, dict):
            raise Unfit(f"its {side}-queue-args is not an object")
        end.declares = arguments
    return end


def _at_address(end: _End, text: str) -> _End:
    if not text.startswith("/"):
        return replace(end, queue=text)
    try:
        address = parse_address(text, [])
    except AmqpError as error:
        raise Unfit(error.reason) from None
    if not address.exchange:
        return replace(end, queue=address.key)
    return replace(end, exchange=address.exchange, key=None if address.by_subject else address.key)


def _taps(source: _End, export: Export, draft: Draft) -> list[Binding] | None:
    """The bindings for a queue of the route's own, if the shovel took copies and emptied no queue."""
    if source.queue:
        queue = _exported(source, export)
        if not isinstance(queue, Queue) or export.type_of(queue) != "stream":
            _check_kept(source, export, draft)
            return None
        place = (source.vhost, "queue", source.queue)
        taps = [
            each for each in export.bindings if (each.vhost, each.destination_type, each.destination) == place
        ]
        if not taps:
            raise Unfit("it reads a stream that is bound to no exchange")
        return taps
    if not source.exchange:
        raise Unfit("it names no queue or exchange to take from")
    if source.vhost is None:
        return []  # only that broker's operator can make them
    if source.exchange not in (*STANDARD_EXCHANGES, *draft.names["exchanges", source.vhost]):
        raise Unfit(f"its exchange {source.exchange!r} is left out, or is not in the export")
    return [Binding(source.exchange, source.vhost, "", "queue", source.key or "")]


def _destination(source: _End, target: _End, export: Export, draft: Draft) -> Table:
    if target.vhost is not None and not draft.has_vhost(target.vhost):
        raise Unfit(f"there is no vhost {target.vhost!r}")
    if target.exchange == "" and target.key:
        target = replace(target, queue=target.key)
    elif target.exchange is None and not target.queue:  # each message keeps its exchange
        target = replace(target, exchange=source.exchange)
    _check_kept(target, export, draft)
    if target.queue:
        return {"to_queue": target.queue}
    if not target.exchange:
        raise Unfit("a route needs a queue or an exchange to publish to")
    return {"to_exchange": target.exchange} | ({} if target.key is None else {"routing_key": target.key})


def _exported(end: _End, export: Export) -> Queue | Exchange | None:
    items: list[Queue | Exchange] = [*export.queues] if end.queue else [*export.exchanges]
    return next(
        (each for each in items if (each.vhost, each.name) == (end.vhost, end.queue or end.exchange)), None
    )


def _check_kept(end: _End, export: Export, draft: Draft) -> None:
    """A route would wait for ever for what a node cannot have. What is transient, its clients declare."""
    item = _exported(end, export)
    if item is None or item.auto_delete or not item.durable or item.name in STANDARD_EXCHANGES:
        return
    if item.name not in draft.names["queues" if end.queue else "exchanges", item.vhost]:
        raise Unfit(f"{item.name!r} is left out")


def _declare(end: _End, export: Export, draft: Draft) -> None:
    """A shovel declares its queues, and a route does not."""
    if end.declares is None or not end.queue or not end.vhost:
        return
    if _exported(end, export) is None and end.queue not in draft.names["queues", end.vhost]:
        add_queue(Queue(end.queue, end.vhost, arguments=end.declares), export, draft)
