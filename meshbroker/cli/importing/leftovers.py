"""What an export holds that a node has no place for."""

from meshbroker.cli.importing.draft import Draft, label
from meshbroker.cli.importing.export import Export

_CONVERTED = ("federation-upstream", "federation-upstream-set", "shovel", "operator_policy")
# They only describe the cluster.
_LABELS = ("cluster_name", "cluster_tags", "internal_cluster_id", "imported_definition_hash_value")


def note_leftovers(export: Export, draft: Draft) -> None:
    for each in export.parameters:
        if each.component == "vhost-limits":
            note_limits(label("vhost", each.vhost), each.value, draft)
        elif each.component not in _CONVERTED:
            draft.leave_out(label(each.component, each.name, each.vhost), "a node has no such parameter")
    for parameter in export.global_parameters:
        if parameter.name not in _LABELS:
            draft.leave_out(label("global parameter", parameter.name), "a node has no such parameter")
    if export.from_a_node:
        draft.note(
            "a node's export",
            "it has no routes, no limits, and of an upstream only its url and max_hops; "
            "copy the rest from that node's file",
        )
    for where, what in export.unread:
        draft.note(where, f"{what} is not read, and has no effect")


def note_limits(what: str, limits: object, draft: Draft) -> None:
    """Of a user or a virtual host."""
    if limits:
        names = f" ({', '.join(limits)})" if isinstance(limits, dict) else ""
        draft.note(what, f"its limits{names} are left out: a node has only its own [limits]")
