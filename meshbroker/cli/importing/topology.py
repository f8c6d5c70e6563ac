"""Virtual hosts, exchanges, queues and bindings, from an export."""

from meshbroker.broker.broker import trial_broker
from meshbroker.broker.queues.options import QueueSpec, compared, options_for, unmet_safeguards
from meshbroker.broker.routing.exchange import ExchangeSpec
from meshbroker.broker.vhost import VirtualHost
from meshbroker.cli.importing.draft import Draft, if_set, label
from meshbroker.cli.importing.export import Binding, Exchange, Export, Queue, Table, Vhost
from meshbroker.cli.importing.leftovers import note_limits
from meshbroker.config.settings import Settings
from meshbroker.config.topology import BUILT_IN_TYPES, DELAYED_TYPE, STANDARD_EXCHANGES
from meshbroker.wire.values.errors import AmqpError

PLUGIN_PREFIX = "federation: "
TYPE = "x-queue-type"

_DEFAULT_DELIVERY_LIMIT = 20  # of a quorum queue, since RabbitMQ 4.0
_FOR_QUORUM_ONLY = ("x-delivery-limit", "x-dead-letter-strategy")


def add_topology(export: Export, draft: Draft) -> None:
    _add_vhosts(export, draft)
    broker = trial_broker(Settings())  # only a broker can judge arguments
    for exchange in export.exchanges:
        _add_exchange(exchange, draft, broker.vhost(exchange.vhost))
    for queue in export.queues:
        add_queue(queue, export, draft, broker.vhost(queue.vhost))
    for binding in export.bindings:
        add_binding(binding, draft)


def _add_vhosts(export: Export, draft: Draft) -> None:
    vhosts = export.vhosts
    if not vhosts:  # an export of one vhost may not list it
        sections = (export.queues, export.exchanges, export.bindings, export.policies, export.parameters)
        vhosts = [Vhost(name) for name in dict.fromkeys(each.vhost for items in sections for each in items)]
    if all(vhost.name != "/" for vhost in vhosts):
        vhosts = [*vhosts, Vhost("/")]
    has_limit = not export.from_a_node and (export.major_version or 0) >= 4
    for vhost in vhosts:
        what = label("vhost", vhost.name)
        item = if_set(description=vhost.description, tags=vhost.tags)
        if vhost.default_queue_type == "quorum":
            item["default_queue_type"] = "quorum"
        elif vhost.default_queue_type not in ("classic", "undefined"):
            draft.note(what, f"a new queue is classic, as a node has no type {vhost.default_queue_type!r}")
        if vhost.default_delivery_limit is not None:
            item["default_delivery_limit"] = vhost.default_delivery_limit
        elif has_limit:
            item["default_delivery_limit"] = _DEFAULT_DELIVERY_LIMIT
        if vhost.name != "/" or item:
            draft.add("vhosts", what, {"name": vhost.name} | item)
        note_limits(what, vhost.limits, draft)
    types = {each.default_queue_type for each in vhosts} | {export.type_of(each) for each in export.queues}
    if "quorum" in types and not export.from_a_node:
        draft.note("quorum queues", "a node stores their messages, but does not replicate them")
        limit = f"default_delivery_limit = {_DEFAULT_DELIVERY_LIMIT}"
        if has_limit:
            draft.note("quorum queues", f"as at RabbitMQ 4, each vhost's {limit} drops what keeps failing")
        elif export.major_version is None:
            draft.note("quorum queues", f"the file names no version; for RabbitMQ 4's, give a vhost {limit}")


def _lasts(item: Queue | Exchange, what: str, draft: Draft) -> bool:
    if item.name.startswith(PLUGIN_PREFIX):
        draft.leave_out(what, "it belongs to RabbitMQ's federation plugin")
    elif item.auto_delete or not item.durable:
        kind = "auto-delete" if item.auto_delete else "not durable"
        draft.leave_out(what, f"it is {kind}, so its clients must declare it")
    else:
        return True
    return False


def _add_exchange(exchange: Exchange, draft: Draft, trial: VirtualHost) -> None:
    what = label("exchange", exchange.name, exchange.vhost)
    if exchange.name in ("", *STANDARD_EXCHANGES):
        _note_idle_arguments(what, set(exchange.arguments), draft)
        return
    if not _lasts(exchange, what, draft):
        return
    kind = ExchangeSpec(exchange.name, exchange.type, True, False, False, exchange.arguments).router_kind
    if exchange.type == DELAYED_TYPE and not kind:
        draft.leave_out(what, f"its type, {DELAYED_TYPE!r}, needs the argument x-delayed-type")
        return
    if kind not in (*BUILT_IN_TYPES, "x-consistent-hash", "x-local-random"):
        draft.leave_out(what, f"its type, {kind!r}, needs a plug-in")
        return
    try:
        trial.restore_exchange(ExchangeSpec(exchange.name, "fanout", True, False, False, exchange.arguments))
    except AmqpError as error:
        draft.leave_out(what, error.reason)
        return
    item = {"name": exchange.name, "vhost": exchange.vhost, "type": exchange.type}
    if draft.add("exchanges", what, item | if_set(internal=exchange.internal, arguments=exchange.arguments)):
        used = {"alternate-exchange", "x-federated"}
        if exchange.type == DELAYED_TYPE:
            used.add("x-delayed-type")
            draft.note(what, "the messages that wait in it are not in an export; let them fall due first")
        if kind == "x-consistent-hash":
            used |= {"hash-header", "hash-property"}
            draft.note(what, "a key may go to another queue than it did")
        _note_idle_arguments(what, exchange.arguments.keys() - used, draft)


def add_queue(queue: Queue, export: Export, draft: Draft, trial: VirtualHost | None = None) -> None:
    what = label("queue", queue.name, queue.vhost)
    if not _lasts(queue, what, draft):
        return
    kind = export.type_of(queue)
    if kind == "stream":
        draft.leave_out(what, "it is a stream")
        return
    arguments = queue.arguments | {TYPE: kind}
    try:
        options_for(
            trial or trial_broker(Settings()).vhost("/"), QueueSpec(queue.name, True, False, 0, arguments)
        )
    except AmqpError as error:
        draft.leave_out(what, error.reason)
        return
    if queue.type and kind not in queue.type:
        draft.note(what, f"it is {kind}, as RabbitMQ takes a type only from {TYPE} or the vhost's default")
    unmet = unmet_safeguards(arguments)
    if unmet:
        draft.note(what, f"a node refuses its {', '.join(unmet)}, so its clients must stop declaring that")
    ignored = [
        key for key in _FOR_QUORUM_ONLY if key in arguments and kind == "classic" and not export.from_a_node
    ]
    if ignored:
        draft.note(
            what,
            f"its {', '.join(ignored)} is left out, and its clients must stop declaring that: "
            "RabbitMQ does not apply it to a classic queue, and a node would",
        )
    arguments = {key: value for key, value in arguments.items() if key not in (*unmet, *ignored)}
    default = export.type_of(Queue(queue.name, queue.vhost))
    if kind == "classic" == default:
        del arguments[TYPE]
    elif kind != default and TYPE not in queue.arguments:
        draft.note(what, f"it is {kind} by its type, so its clients must declare that as {TYPE}")
    # Even if there are none, or else the node would adopt those of the first client to give any.
    if draft.add("queues", what, {"name": queue.name, "vhost": queue.vhost, "arguments": arguments}):
        idle = arguments.keys() - compared(arguments).keys() - {"x-federated", TYPE}
        _note_idle_arguments(what, idle, draft)


def add_binding(binding: Binding, draft: Draft) -> None:
    kind = binding.destination_type
    what = label(f"binding of {kind} {binding.destination!r} to", binding.source, binding.vhost)
    if not binding.source or binding.destination.startswith(PLUGIN_PREFIX):
        return  # the default exchange's are implied, and the plugin's go with its queues
    if kind not in ("queue", "exchange"):
        draft.leave_out(what, "its destination_type is neither queue nor exchange")
        return
    for table, name in (("exchanges", binding.source), (f"{kind}s", binding.destination)):
        standard = table == "exchanges" and name in STANDARD_EXCHANGES
        if not standard and name not in draft.names[table, binding.vhost]:
            draft.leave_out(what, f"{name!r} is left out, or is not in the export")
            return
    item: Table = {"source": binding.source, kind: binding.destination, "vhost": binding.vhost}
    item |= if_set(routing_key=binding.routing_key, arguments=binding.arguments)
    draft.add("bindings", what, item)


def _note_idle_arguments(what: str, names: set[str], draft: Draft) -> None:
    if names:
        draft.note(what, f"these arguments have no effect: {', '.join(sorted(names))}")
