"""Federation upstreams and shovels, from an export. No note quotes a URI."""

import re

from meshbroker.amqp10.addresses import parse_address
from meshbroker.cli.importing.draft import Draft, label
from meshbroker.cli.importing.export import Export, Parameter, Policy, Table
from meshbroker.cli.importing.patterns import is_literal, may_overlap, topic_patterns
from meshbroker.cli.importing.topology import QUEUE_TYPES, names_under
from meshbroker.config.addresses import Url
from meshbroker.config.errors import BadValue
from meshbroker.config.remotes import AMQP_10
from meshbroker.wire.values.errors import AmqpError

_NO_HOST = re.compile(r"amqps?://([^/?@]*@)?([/?].*)?")  # to a plugin, the broker that it runs in
_NOT_IN_A_NAME = re.compile(r"^\W+|[^\w.@-]+")
# A link or a route tunes itself, and always waits for confirms.
_TUNING = ("ack-mode", "prefetch-count", "src-prefetch-count", "reconnect-delay")
_UPSTREAM_KEYS = ("uri", "max-hops", "queue", "exchange", *_TUNING)
_SHOVEL_KEYS = (
    *("src-uri", "src-protocol", "src-queue", "src-address", "src-delete-after", "delete-after"),
    *("dest-uri", "dest-protocol", "dest-queue", "dest-address", "dest-exchange", "dest-exchange-key"),
    *_TUNING,
)


class _Unfit(Exception):
    """Why an upstream or a shovel cannot be carried over."""


def add_upstreams(export: Export, draft: Draft) -> None:
    uses = [(policy, _upstreams_of(policy, export, draft)) for policy in export.policies]
    for upstream in export.parameters_of("federation-upstream"):
        what = label("upstream", upstream.name, upstream.vhost)
        try:
            value = _value(upstream)
            if _is_local(value.get("uri")):
                raise _Unfit("its URI names no host")
            item: Table = {"vhost": upstream.vhost}
            for kind in ("queues", "exchanges"):
                if patterns := _patterns(upstream, kind, uses, export, draft):
                    item[kind] = patterns
            if value.get("max-hops", 1) != 1:
                item["max_hops"] = value["max-hops"]
            _add_remote("upstreams", what, upstream.name, value.get("uri"), item, draft)
            _note_idle_keys(what, value, _UPSTREAM_KEYS, draft)
        except _Unfit as error:
            draft.leave_out(what, str(error))


def add_shovels(export: Export, draft: Draft) -> None:
    for shovel in export.parameters_of("shovel"):
        what = label("shovel", shovel.name, shovel.vhost)
        try:
            value = _value(shovel)
            item = _route(value)
            here, there = ("src-uri", "dest-uri") if item["direction"] == "push" else ("dest-uri", "src-uri")
            item["vhost"] = _urls(value[here])[0].vhost
            _add_remote("routes", what, shovel.name, value.get(there), item, draft)
            _note_idle_keys(what, value, _SHOVEL_KEYS, draft)
        except _Unfit as error:
            draft.leave_out(what, str(error))


def _route(value: Table) -> Table:
    if value.get("src-delete-after", value.get("delete-after", "never")) != "never":
        raise _Unfit("it deletes itself when it is done, and a route stays")
    pushes = _is_local(value.get("src-uri"))
    if pushes == _is_local(value.get("dest-uri")):
        raise _Unfit("a route has one end on this node, so just one of the URIs must name no host")
    near, far = ("src", "dest") if pushes else ("dest", "src")
    protocol = value.get(f"{far}-protocol", "amqp091")
    if value.get(f"{near}-protocol", "amqp091") != "amqp091" or protocol not in ("amqp091", "amqp10"):
        raise _Unfit("its local end must speak AMQP 0-9-1, and the other that or 1.0")
    if protocol == "amqp10":
        return _ends(value | _named_by_address(value, far), pushes) | {"protocol": AMQP_10}
    return _ends(value, pushes)


def _named_by_address(value: Table, end: str) -> Table:
    """In the keys that a 0-9-1 end has."""
    text = value.get(f"{end}-address")
    if any("hostname=" in uri for uri in _as_list(value.get(f"{end}-uri"))):
        raise _Unfit("its URI sets a hostname; add a route with that virtual host in its url")
    if not isinstance(text, str) or not text.startswith("/"):
        return {f"{end}-queue": text}
    try:
        address = parse_address(text, [])
    except AmqpError as error:
        raise _Unfit(error.reason) from None
    if not address.exchange:
        return {f"{end}-queue": address.key}
    named: Table = {f"{end}-queue": None, f"{end}-exchange": address.exchange}
    return named if address.by_subject else named | {f"{end}-exchange-key": address.key}


def _ends(value: Table, pushes: bool) -> Table:
    if not value.get("src-queue"):
        raise _Unfit("a route empties a queue; bind one to the exchange, and add a route for that")
    item = {"direction": "push" if pushes else "pull", "queue": value["src-queue"]}
    if value.get("dest-queue"):
        return item | {"to_queue": value["dest-queue"]}
    if not value.get("dest-exchange"):
        raise _Unfit("a route needs a queue or an exchange to publish to")
    item["to_exchange"] = value["dest-exchange"]
    return item | ({"routing_key": value["dest-exchange-key"]} if "dest-exchange-key" in value else {})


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
            _note_idle_keys(where, member, ("upstream", "queue", "exchange", *_TUNING), draft)
        else:
            draft.note(what, "it names an upstream that is not in the export")
    return found


def _patterns(
    upstream: Parameter, kind: str, uses: list[tuple[Policy, dict[str, Table]]], export: Export, draft: Draft
) -> list[str]:
    """Only the best policy applies to a name, so one that does not use this upstream hides worse ones."""
    relevant = ("all", kind, *(QUEUE_TYPES if kind == "queues" else ()))
    uses = [each for each in uses if each[0].vhost == upstream.vhost and each[0].apply_to in relevant]
    patterns: list[str] = []
    for policy, members in uses:
        if upstream.name not in members or policy.name not in draft.names["policies", policy.vhost]:
            continue
        what = label("policy", policy.name, policy.vhost)
        if (upstream.value | members[upstream.name]).get(kind.removesuffix("s")):
            draft.note(what, f"its {kind} have another name at {upstream.name!r}, so they are not federated")
            continue
        rivals = [
            other
            for other, theirs in uses
            if other.priority > policy.priority
            and upstream.name not in theirs
            and other.name in draft.names["policies", other.vhost]
            and may_overlap(policy.pattern, other.pattern)
        ]
        exact = None if rivals or policy.apply_to in QUEUE_TYPES else topic_patterns(policy.pattern)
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


def _add_remote(table: str, what: str, name: str, uris: object, item: Table, draft: Draft) -> None:
    urls = _urls(uris)
    password = urls[0].password
    if any(url.password != password for url in urls):
        draft.note(what, "its URIs share one password file, so those with another password are left out")
        urls = [url for url in urls if url.password == password]
    if not password or "\n" in password or password.endswith("\r"):
        raise _Unfit("its password is not one line of text")
    if any("?" in uri for uri in _as_list(uris)):
        draft.note(what, "the options in its URI are left out; for TLS, set ca_file and certificate_file")
    own_name = _NOT_IN_A_NAME.sub("_", name)
    while own_name in draft.names[table, item["vhost"]] or (table, own_name) == ("upstreams", draft.name):
        own_name += "_"
    if own_name != name:
        draft.note(what, f"it is now named {own_name!r}")
    places = [str(url) for url in urls]
    added = draft.add(table, what, {"name": own_name, "url": places if places[1:] else places[0]} | item)
    if added and any(url.has_password for url in urls):
        draft.keep_password(draft.items[table][-1], password)


def _urls(uris: object) -> list[Url]:
    parts = [uri.partition("?") for uri in _as_list(uris)]
    try:
        if any("@" in options for _, _, options in parts):
            raise BadValue("has an @ after a ?, so its password may be cut in two")
        return [Url.parse(address) for address, _, _ in parts]
    except BadValue as error:
        raise _Unfit(f"its URI {error}") from None


def _as_list(uris: object) -> list[str]:
    listed = uris if isinstance(uris, list) else [uris]
    if not listed or not all(isinstance(uri, str) for uri in listed):
        raise _Unfit("it has no URI")
    return list(map(str, listed))


def _is_local(uris: object) -> bool:
    return any(map(_NO_HOST.fullmatch, _as_list(uris)))


def _value(parameter: Parameter) -> Table:
    if not isinstance(parameter.value, dict):
        raise _Unfit("its value is not an object")
    return parameter.value


def _note_idle_keys(what: str, value: Table, known: tuple[str, ...], draft: Draft) -> None:
    if idle := sorted(key for key in value if key not in known and value[key] is not False):
        draft.note(what, f"a node has no {', '.join(idle)}")
