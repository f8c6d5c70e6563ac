"""Virtual hosts, exchanges, queues, bindings and policies, from an export."""

import re

from meshbroker.broker.broker import trial_broker
from meshbroker.broker.queues.options import QueueSpec, compared, options_for, unmet_safeguards
from meshbroker.broker.routing.exchange import ExchangeSpec
from meshbroker.broker.vhost import VirtualHost
from meshbroker.cli.importing.draft import Draft, label
from meshbroker.cli.importing.export import Binding, Exchange, Export, Policy, Queue, Table
from meshbroker.config.patterns import MATCH_S, Overrun, shared_pattern
from meshbroker.config.settings import Settings
from meshbroker.config.topology import BUILT_IN_TYPES, DELAYED_TYPE, STANDARD_EXCHANGES, PolicySettings
from meshbroker.wire.values.errors import AmqpError

FEDERATION_KEYS = ("federation-upstream", "federation-upstream-set")
QUEUE_TYPES = {"classic_queues": "classic", "quorum_queues": "quorum"}  # by a policy's apply-to
PLUGIN_PREFIX = "federation: "

_CLASSIC = ("x-queue-type", "classic")
_NO_LIMIT = ("delivery-limit", -1)
_POLICY_KEYS = {
    "message-ttl": "message_ttl_ms",
    "expires": "expires_ms",
    "max-length": "max_length",
    "max-length-bytes": "max_length_bytes",
    "overflow": "overflow",
    "dead-letter-exchange": "dead_letter_exchange",
    "dead-letter-routing-key": "dead_letter_routing_key",
    "dead-letter-strategy": "dead_letter_strategy",
    "consumer-timeout": "consumer_timeout_ms",
    "delivery-limit": "delivery_limit",
    "alternate-exchange": "alternate_exchange",
    # These are in a node's own export.
    "group-by": "group_by",
    "retry-delays": "retry_delays_ms",
    "overflow-after": "overflow_after_ms",
    "federated": "federated",
    "lend-to": "lend_to",
}
_CONVERTED_PARAMETERS = ("federation-upstream", "federation-upstream-set", "shovel")


def add_topology(export: Export, draft: Draft) -> None:
    _add_vhosts(export, draft)
    broker = trial_broker(Settings())  # only a broker can judge arguments
    for exchange in export.exchanges:
        _add_exchange(exchange, draft, broker.vhost(exchange.vhost))
    for queue in export.queues:
        _add_queue(queue, draft, broker.vhost(queue.vhost))
    for binding in export.bindings:
        _add_binding(binding, draft)
    for policy in export.policies:
        _add_policy(policy, export, draft)
    for each in export.parameters:
        if each.component not in _CONVERTED_PARAMETERS:
            draft.leave_out(label(each.component, each.name, each.vhost), "a node has no such parameter")
    for parameter in export.global_parameters:
        if parameter.name not in ("cluster_name", "internal_cluster_id"):
            draft.leave_out(label("global parameter", parameter.name), "a node has no such parameter")
    for key in export.unknown_lists:
        draft.leave_out(label("the list", key), "it is no part of an export that this version knows")


def names_under(policy: Policy, kind: str, export: Export) -> list[str]:
    """The exported queues or exchanges that a policy could apply to. Its pattern is valid. May overrun."""
    if kind == "exchanges":
        names = [each.name for each in export.exchanges if each.vhost == policy.vhost and not each.internal]
        names = [*names, *STANDARD_EXCHANGES] if policy.apply_to in ("all", kind) else []
    else:
        names = [
            each.name
            for each in export.queues
            if each.vhost == policy.vhost
            and policy.apply_to in ("all", kind, f"{each.arguments.get('x-queue-type', 'classic')}_queues")
        ]
    pattern = shared_pattern(policy.pattern)
    return [name for name in names if not name.startswith(PLUGIN_PREFIX) and pattern.found_in(name, MATCH_S)]


def _add_vhosts(export: Export, draft: Draft) -> None:
    names = [each.name for each in export.vhosts]
    if not names:  # an export of one vhost does not list it
        for items in (export.queues, export.exchanges, export.bindings, export.policies, export.parameters):
            names += [each.vhost for each in items]
    for name in dict.fromkeys(names):
        if name != "/":
            draft.add("vhosts", label("vhost", name), {"name": name})
    for vhost in export.vhosts:
        if vhost.metadata.get("default_queue_type", "classic") not in ("classic", "undefined"):
            draft.note(
                label("vhost", vhost.name), "new queues are classic, unless their client says otherwise"
            )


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
    if exchange.name in ("", *STANDARD_EXCHANGES) or not _lasts(exchange, what, draft):
        return
    kind = ExchangeSpec(exchange.name, exchange.type, True, False, False, exchange.arguments).router_kind
    if exchange.type == DELAYED_TYPE and not kind:
        draft.leave_out(what, f"its type, {DELAYED_TYPE!r}, needs the argument x-delayed-type")
        return
    if kind not in (*BUILT_IN_TYPES, "x-consistent-hash"):
        draft.leave_out(what, f"its type, {kind!r}, needs a plug-in")
        return
    try:
        trial.restore_exchange(ExchangeSpec(exchange.name, "fanout", True, False, False, exchange.arguments))
    except AmqpError as error:
        draft.leave_out(what, error.reason)
        return
    item = {"name": exchange.name, "vhost": exchange.vhost, "type": exchange.type}
    if draft.add("exchanges", what, item | _if_set(internal=exchange.internal, arguments=exchange.arguments)):
        used = {"alternate-exchange", "x-federated"}
        if exchange.type == DELAYED_TYPE:
            used.add("x-delayed-type")
            draft.note(what, "the messages that wait in it are not in an export; let them fall due first")
        if kind == "x-consistent-hash":
            used |= {"hash-header", "hash-property"}
            draft.note(what, "a key may go to another queue than it did")
        _note_idle_arguments(what, exchange.arguments.keys() - used, draft)


def _add_queue(queue: Queue, draft: Draft, trial: VirtualHost) -> None:
    what = label("queue", queue.name, queue.vhost)
    if not _lasts(queue, what, draft):
        return
    try:
        options_for(trial, QueueSpec(queue.name, True, False, 0, queue.arguments))
    except AmqpError as error:
        draft.leave_out(what, error.reason)
        return
    unmet = unmet_safeguards(queue.arguments)
    if unmet:
        draft.note(what, f"a node refuses its {', '.join(unmet)}, so its clients must stop declaring that")
    arguments = {
        key: value for key, value in queue.arguments.items() if (key, value) != _CLASSIC and key not in unmet
    }
    if draft.add("queues", what, {"name": queue.name, "vhost": queue.vhost} | _if_set(arguments=arguments)):
        _note_idle_arguments(what, arguments.keys() - compared(arguments).keys() - {"x-federated"}, draft)
        if arguments.get("x-queue-type") == "quorum":
            draft.note("quorum queues", "a node stores their messages, but does not replicate them")


def _add_binding(binding: Binding, draft: Draft) -> None:
    kind = "queue" if binding.destination_type == "queue" else "exchange"
    what = label(f"binding of {kind} {binding.destination!r} to", binding.source, binding.vhost)
    if not binding.source or binding.destination.startswith(PLUGIN_PREFIX):
        return  # the default exchange's are implied, and the plugin's go with its queues
    for table, name in (("exchanges", binding.source), (f"{kind}s", binding.destination)):
        standard = table == "exchanges" and name in STANDARD_EXCHANGES
        if not standard and name not in draft.names[table, binding.vhost]:
            draft.leave_out(what, f"{name!r} is left out")
            return
    item: Table = {"source": binding.source, kind: binding.destination, "vhost": binding.vhost}
    item |= _if_set(routing_key=binding.routing_key, arguments=binding.arguments)
    draft.add("bindings", what, item)


def _add_policy(policy: Policy, export: Export, draft: Draft) -> None:
    """One that sets nothing is kept too, as it hides those of a lower priority."""
    what = label("policy", policy.name, policy.vhost)
    item: Table = {"name": policy.name, "vhost": policy.vhost, "pattern": policy.pattern}
    item |= _if_set(priority=policy.priority)
    if (fault := draft.fault(item, PolicySettings)) is not None:
        draft.leave_out(what, fault)
        return
    try:
        queues = names_under(policy, "queues", export)
        names_under(policy, "exchanges", export)
    except Overrun as overrun:
        draft.leave_out(what, str(overrun))
        return
    if policy.apply_to in QUEUE_TYPES:
        names = "|".join(map(re.escape, queues))
        item |= {"pattern": f"^({names})$", "apply_to": "queues"}
        draft.note(what, "a policy cannot choose by a queue's type, so it names the queues that match today")
    elif policy.apply_to != "all":
        item["apply_to"] = policy.apply_to
    for key, value in policy.definition.items():
        if key in _POLICY_KEYS and (key, value) != _NO_LIMIT:
            setting = {_POLICY_KEYS[key]: value}
            if (fault := draft.fault({"name": "x", "pattern": ""} | setting, PolicySettings)) is None:
                item |= setting
            else:
                draft.note(what, f"{key} is left out: {fault}")
    if idle := sorted(policy.definition.keys() - _POLICY_KEYS.keys() - set(FEDERATION_KEYS)):
        draft.note(what, f"a node has no {', '.join(idle)}")
    draft.add("policies", what, item)


def _note_idle_arguments(what: str, names: set[str], draft: Draft) -> None:
    if names:
        draft.note(what, f"these arguments have no effect: {', '.join(sorted(names))}")


def _if_set(**values: object) -> Table:
    return {key: value for key, value in values.items() if value}
