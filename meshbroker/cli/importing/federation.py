"""Federation upstreams, and the policies that use them, from an export."""

import re
from dataclasses import replace

from meshbroker.cli.importing.draft import Draft, label
from meshbroker.cli.importing.export import Export, Parameter, Policy, Table
from meshbroker.cli.importing.patterns import is_literal, may_overlap, topic_patterns
from meshbroker.cli.importing.policies import covers, names_under
from meshbroker.cli.importing.remotes import Unfit, add_remote, names_no_host, note_idle_keys, value_of

_OF_ONE_TYPE = ("classic_queues", "quorum_queues")


def add_upstreams(export: Export, draft: Draft) -> None:
    uses = [(policy, _upstreams_of(policy, export, draft)) for policy in export.policies]
    for upstream in export.parameters_of("federation-upstream"):
        what = label("upstream", upstream.name, upstream.vhost)
        try:
            value = value_of(upstream)
            uris = value.pop("uri", None)
            if names_no_host(uris):
                raise Unfit("its URI names no host")
            item: Table = {"vhost": upstream.vhost}
            for kind in ("queues", "exchanges"):
                if patterns := _patterns(upstream, kind, uses, export, draft):
                    item[kind] = patterns
            if (max_hops := value.pop("max-hops", 1)) != 1:
                item["max_hops"] = max_hops
            add_remote("upstreams", what, upstream.name, uris, item, draft)
            note_idle_keys(what, value, draft, "queue", "exchange")
        except Unfit as error:
            draft.leave_out(what, str(error))


def _upstreams_of(policy: Policy, export: Export, draft: Draft) -> dict[str, Table]:
    """By name, with what a set overrides."""
    what = label("policy", policy.name, policy.vhost)
    known = [each.name for each in export.parameters_of("federation-upstream") if each.vhost == policy.vhost]
    set_name = policy.definition.get("federation-upstream-set")
    members: list[object] = []
    if "federation-upstream" in policy.definition:
        members = [{"upstream": policy.definition["federation-upstream"]}]
    elif set_name == "all":
        members = [{"upstream": name} for name in known]
    elif set_name is not None:
        for each in export.parameters_of("federation-upstream-set"):
            if (each.vhost, each.name) == (policy.vhost, set_name) and isinstance(each.value, list):
                members = each.value
        if not members:
            draft.note(what, f"its upstream set {set_name!r} is missing or empty")
    found = {}
    for member in members:
        if isinstance(member, dict) and member.get("upstream") in known:
            found[member["upstream"]] = member
            where = label("upstream set", str(set_name), policy.vhost)
            note_idle_keys(where, member, draft, "upstream", "queue", "exchange")
        else:
            draft.note(what, "it names an upstream that is not in the export")
    return found


def _patterns(
    upstream: Parameter, kind: str, uses: list[tuple[Policy, dict[str, Table]]], export: Export, draft: Draft
) -> list[str]:
    """Only the best policy applies to a name, so one that does not use this upstream hides worse ones."""
    relevant = ("all", kind, *(_OF_ONE_TYPE if kind == "queues" else ()))
    uses = [each for each in uses if each[0].vhost == upstream.vhost and each[0].apply_to in relevant]
    patterns: list[str] = []
    for policy, members in uses:
        if upstream.name not in members or policy.name not in draft.names["policies", policy.vhost]:
            continue
        what = label("policy", policy.name, policy.vhost)
        if theirs := (upstream.value | members[upstream.name]).get(kind.removesuffix("s")):
            names = names_under(policy, kind, export)
            if not isinstance(theirs, str) or not is_literal(theirs) or not covers(policy, theirs):
                draft.note(
                    what, f"its {kind} have another name at {upstream.name!r}, so they are not federated"
                )
                continue
            if set(names) - {theirs}:
                draft.note(
                    what, f"only {theirs!r} is federated, as the rest have another name at {upstream.name!r}"
                )
            policy = replace(policy, pattern=f"^{re.escape(theirs)}$")
        rivals = [
            other
            for other, used in uses
            if other.priority > policy.priority
            and upstream.name not in used
            and other.name in draft.names["policies", other.vhost]
            and may_overlap(policy.pattern, other.pattern)
        ]
        exact = None if rivals or policy.apply_to in _OF_ONE_TYPE else topic_patterns(policy.pattern)
        if exact is None:
            hidden = {name for other in rivals for name in names_under(other, kind, export)}
            names = [name for name in names_under(policy, kind, export) if name not in hidden]
            exact = [name for name in names if is_literal(name)]
            draft.note(
                what,
                f"no topic pattern picks the same {kind}, so only the {len(exact)} that match today are "
                f"federated with {upstream.name!r}",
            )
            for name in sorted(set(names) - set(exact)):
                draft.note(what, f"{name!r} is not federated, as a pattern would take it for a wildcard")
        patterns += exact
    return list(dict.fromkeys(patterns))
