"""Policies and operator policies, from an export. Each queue gets from them what RabbitMQ gave it.

RabbitMQ applies the best policy and the best operator policy together, and a node applies one policy.
So each pair that can meet becomes a policy, which stands just before the plain one.
"""

import re
from collections import defaultdict
from dataclasses import replace

from meshbroker.broker.queues.options import AT_LEAST_ONCE, REJECT_PUBLISH, REJECT_PUBLISH_DLX
from meshbroker.cli.importing.draft import Draft, if_set, label
from meshbroker.cli.importing.export import Export, Policy, Table
from meshbroker.cli.importing.patterns import may_overlap, topic_patterns
from meshbroker.cli.importing.topology import PLUGIN_PREFIX
from meshbroker.config.patterns import MATCH_S, Overrun, shared_pattern
from meshbroker.config.policy_keys import FEDERATION_KEYS, PASSED_OVER, POLICY_KEYS
from meshbroker.config.topology import STANDARD_EXCHANGES, PolicySettings

_CLASSIC, _QUORUM, _EXCHANGES = "classic_queues", "quorum_queues", "exchanges"
_TARGETS = {  # by apply-to, the widest first
    "all": {_CLASSIC, _QUORUM, _EXCHANGES},
    "queues": {_CLASSIC, _QUORUM},
    _CLASSIC: {_CLASSIC},
    _QUORUM: {_QUORUM},
    _EXCHANGES: {_EXCHANGES},
}
_FLAGS = re.compile(r"\(\?([a-z]+)\)(.*)", re.DOTALL)

Targeted = tuple[Policy, set[str]]  # with only the keys that a node has, and what it applies to


def add_policies(export: Export, draft: Draft) -> None:
    """One that sets nothing is kept too, as it hides those of a lower priority."""
    plain = [each for policy in export.policies if (each := _checked("policy", policy, export, draft))]
    caps = [
        (each[0], each[1] - {_EXCHANGES})
        for policy in sorted(export.operator_policies, key=lambda policy: -policy.priority)
        if (each := _checked("operator policy", policy, export, draft))
    ]
    for policy, targets in plain:
        for cap, capped in caps:
            if cap.vhost == policy.vhost and may_overlap(policy.pattern, cap.pattern):
                _add(_joined(policy, cap), targets & capped, export, draft)
        _add(policy, targets, export, draft)
    lowest = min([0, *(policy.priority for policy, _ in plain)]) - 1
    for cap, capped in caps:
        name = draft.unused("policies", cap.vhost, cap.name)
        _add(replace(cap, name=name, priority=lowest), capped, export, draft)
        draft.note(
            label("operator policy", cap.name, cap.vhost),
            "it is now a policy, and part of each that it can meet; one that you add later must repeat it",
        )
    if not export.from_a_node:
        _note_quorum_arguments(plain, export, draft)


def names_under(policy: Policy, kind: str, export: Export) -> list[str]:
    """The exported queues or exchanges that a policy could apply to. Its pattern is valid. May overrun."""
    targets = _targets(policy, export)
    if kind == _EXCHANGES:
        names = [each.name for each in export.exchanges if each.vhost == policy.vhost and not each.internal]
        names = [*names, *STANDARD_EXCHANGES] if kind in targets else []
    else:
        queues = (each for each in export.queues if each.vhost == policy.vhost)
        names = [each.name for each in queues if f"{export.type_of(each)}_queues" in targets]
    return [name for name in names if not name.startswith(PLUGIN_PREFIX) and covers(policy, name)]


def covers(policy: Policy, name: str) -> bool:
    return shared_pattern(policy.pattern).found_in(name, MATCH_S)


def _targets(policy: Policy, export: Export) -> set[str]:
    targets = _TARGETS.get(policy.apply_to, set())
    # Only a policy in a node's file means just what it says. Version 0.1.0 had no other, and gave no version.
    as_written = export.from_a_node and (policy.source == "file" or export.major_version is None)
    return {each for each in targets if as_written or not _keys_against(each, policy)}


def _keys_against(target: str, policy: Policy) -> list[str]:
    return sorted(policy.definition.keys() & PASSED_OVER.get(target.removesuffix("_queues"), ()))


def _checked(noun: str, policy: Policy, export: Export, draft: Draft) -> Targeted | None:
    what = label(noun, policy.name, policy.vhost)
    if policy.apply_to == "streams":
        draft.leave_out(what, "it is for streams")
        return None
    fault = draft.fault(_head(policy) | {"apply_to": policy.apply_to}, PolicySettings)
    try:
        for kind in ("queues", _EXCHANGES) if fault is None else ():
            names_under(policy, kind, export)
    except Overrun as overrun:
        fault = str(overrun)
    if fault is not None:
        draft.leave_out(what, fault)
        return None
    targets = _targets(policy, export)
    for spared in sorted(_TARGETS[policy.apply_to] - targets):
        keys = ", ".join(_keys_against(spared, policy))
        draft.note(what, f"as at RabbitMQ, none of it reaches {spared.replace('_', ' ')}, as it sets {keys}")
    definition = {}
    for key in filter(POLICY_KEYS.__contains__, policy.definition):
        setting = {"name": "x", "pattern": "", POLICY_KEYS[key]: policy.definition[key]}
        if (fault := draft.fault(setting, PolicySettings)) is None:
            definition[key] = policy.definition[key]
        else:
            draft.note(what, f"{key} is left out: {fault}")
    if idle := sorted(policy.definition.keys() - POLICY_KEYS.keys() - set(FEDERATION_KEYS)):
        draft.note(what, f"a node has no {', '.join(idle)}")
    return replace(policy, definition=definition), targets


def _joined(policy: Policy, cap: Policy) -> Policy:
    """Of two numbers the smaller wins, where -1 is no limit. Otherwise the operator's value does."""
    definition = policy.definition | cap.definition
    for key in policy.definition.keys() & cap.definition.keys():
        limits = [each for each in (policy.definition[key], cap.definition[key]) if each != -1]
        if limits and isinstance(limits[0], int):
            definition[key] = min(limits)
    patterns = [each.pattern for each in (policy, cap) if topic_patterns(each.pattern) != ["#"]] or [""]
    both = "^" + "".join(f"(?=.*{_as_group(each)})" for each in patterns)
    pattern = both if len(set(patterns)) > 1 else patterns[0]
    return replace(policy, name=f"{policy.name}+{cap.name}", pattern=pattern, definition=definition)


def _as_group(pattern: str) -> str:
    flagged = _FLAGS.fullmatch(pattern)
    return f"(?{flagged[1]}:{flagged[2]})" if flagged else f"(?:{pattern})"


def _add(policy: Policy, targets: set[str], export: Export, draft: Draft) -> None:
    """As several, if no one `apply_to` names its targets, or if quorum queues get less of it."""
    what = label("policy", policy.name, policy.vhost)
    for_quorum = policy.definition
    if _QUORUM in targets and not export.from_a_node:
        for_quorum = _for_quorum(policy, export, draft)
    left = set(targets)
    for apply_to, covered in _TARGETS.items():
        if covered <= left and (for_quorum == policy.definition or len(covered) == 1):
            definition = for_quorum if apply_to == _QUORUM else policy.definition
            name = policy.name if left == targets else f"{policy.name} ({apply_to})"
            item = _head(replace(policy, name=name)) | ({} if apply_to == "all" else {"apply_to": apply_to})
            draft.add("policies", what, item | {POLICY_KEYS[key]: each for key, each in definition.items()})
            left -= covered


def _head(policy: Policy) -> Table:
    head: Table = {"name": policy.name, "vhost": policy.vhost, "pattern": policy.pattern}
    return head | if_set(priority=policy.priority)


def _for_quorum(policy: Policy, export: Export, draft: Draft) -> Table:
    """Less what RabbitMQ's quorum queues ignore."""
    what = label("policy", policy.name, policy.vhost)
    definition = dict(policy.definition)
    if definition.get("dead-letter-strategy") == AT_LEAST_ONCE:
        queues = (each for each in export.queues if each.vhost == policy.vhost)
        own = [each.arguments.get("x-overflow") for each in queues if covers(policy, each.name)]
        if REJECT_PUBLISH not in ([definition["overflow"]] if "overflow" in definition else own):
            del definition["dead-letter-strategy"]
            draft.note(what, f"{AT_LEAST_ONCE} is left out, as RabbitMQ ignores it without {REJECT_PUBLISH}")
    if definition.get("overflow") == REJECT_PUBLISH_DLX:
        del definition["overflow"]
        draft.note(what, f"as at RabbitMQ, its {REJECT_PUBLISH_DLX} does not reach quorum queues")
    return definition


def _note_quorum_arguments(policies: list[Targeted], export: Export, draft: Draft) -> None:
    """Clients repeat a queue's arguments, so those must stay even where a node takes them differently."""
    best_first: dict[str, list[Policy]] = defaultdict(list)
    for policy, targets in sorted(policies, key=lambda each: -each[0].priority):
        if _QUORUM in targets:
            best_first[policy.vhost].append(policy)
    for queue in export.queues:
        own = queue.arguments.get("x-overflow")
        keeps = queue.arguments.get("x-dead-letter-strategy") == AT_LEAST_ONCE
        if export.type_of(queue) != "quorum" or not (own or keeps):
            continue
        what = label("queue", queue.name, queue.vhost)
        definitions = (each.definition for each in best_first[queue.vhost] if covers(each, queue.name))
        overflow = next(definitions, {}).get("overflow", own)
        if own and (own != overflow or own == REJECT_PUBLISH_DLX):
            draft.note(what, "its x-overflow had no effect at RabbitMQ, and has here")
        if keeps and overflow != REJECT_PUBLISH:
            draft.note(what, f"its {AT_LEAST_ONCE} had no effect without {REJECT_PUBLISH}, and has here")
