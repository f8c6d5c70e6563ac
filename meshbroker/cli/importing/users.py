"""Users and their permissions, from an export."""

from collections import defaultdict

from meshbroker.cli.importing.draft import Draft, if_set, label
from meshbroker.cli.importing.export import Export, Table, TopicPermission, User
from meshbroker.cli.importing.leftovers import note_limits
from meshbroker.config.errors import BadValue
from meshbroker.config.hashes import check_form, hash_password
from meshbroker.config.users import TAGS, PermissionSettings, TopicPermissionSettings

_NO_KEY = "(?!)"
_ONLY_LABELS = ("link", "observer")  # at RabbitMQ, so they are not given as rights here


def add_users(export: Export, draft: Draft) -> None:
    """As at RabbitMQ, a later permission replaces an earlier one for the same place."""
    grants: dict[str, dict[str, Table]] = {user.name: {} for user in export.users}
    for permission in export.permissions:
        grant = vars(permission).copy()
        what = label("permissions of user", grant.pop("user"), permission.vhost)
        if permission.user not in grants or not draft.has_vhost(permission.vhost):
            draft.leave_out(what, "that user or vhost is missing")
        elif (fault := draft.fault(grant, PermissionSettings)) is not None:
            draft.leave_out(what, fault)
            grants[permission.user].pop(permission.vhost, None)
        else:
            grants[permission.user][permission.vhost] = grant
    topics: dict[str, dict[tuple[str, str], Table]] = defaultdict(dict)
    for each in export.topic_permissions:
        what = label("topic permissions of user", each.user, each.vhost)
        if each.vhost not in grants.get(each.user, ()):
            draft.leave_out(what, "that user has no permissions there")
        elif each.exchange:  # the default exchange is no topic exchange, so that one restricts nothing
            topics[each.user][each.vhost, each.exchange] = _topic(each, what, draft)
    for user in export.users:
        rights: Table = {"permissions": list(grants[user.name].values())}
        rights |= if_set(topic_permissions=list(topics[user.name].values()))
        _add_user(user, rights, export, draft)
    if not draft.items["users"]:
        draft.note("users", "there are none, so the only login is guest/guest from loopback")


def _topic(permission: TopicPermission, what: str, draft: Draft) -> Table:
    """To leave out one that does not fit would widen the user's rights."""
    item = {"exchange": permission.exchange, "vhost": permission.vhost}
    for key in ("write", "read"):
        item[key] = getattr(permission, key)
        if (fault := draft.fault(item, TopicPermissionSettings)) is not None:
            item[key] = _NO_KEY
            draft.note(what, f"it may {key} no key of exchange {permission.exchange!r}, as its {fault}")
    return item


def _add_user(user: User, rights: Table, export: Export, draft: Draft) -> None:
    what = label("user", user.name)
    if user.name == "guest":
        draft.leave_out(
            what,
            "RabbitMQ keeps it to loopback, and a node admits its file's users from anywhere; "
            "give its clients another user",
        )
        return
    for tag in user.tags:
        if tag not in TAGS:
            draft.note(what, f"a node has no tag {tag!r}")
    tags = [tag for tag in TAGS if tag in user.tags and (export.from_a_node or tag not in _ONLY_LABELS)]
    note_limits(what, user.limits, draft)
    item = {"name": user.name} | if_set(
        password_hash=_password_hash(user, what, draft), tags=tags, nodes=user.nodes
    )
    draft.add("users", what, item | rights)


def _password_hash(user: User, what: str, draft: Draft) -> str | None:
    mend = "set one with `meshbroker hash-password`"
    if not user.password_hash:
        if user.password:
            return hash_password(user.password.encode())
        draft.note(what, f"it has no password, so it can log in only by certificate; if it needs one, {mend}")
        return None
    if user.password:
        draft.note(what, "its password is left out, as it has a password_hash too")
    kind = user.hashing_algorithm.lower().removeprefix("rabbit_password_hashing_")
    password_hash = user.password_hash if kind == "argon2" else f"rabbitmq-{kind}:{user.password_hash}"
    try:
        check_form(password_hash, "")
    except BadValue:
        draft.note(what, f"its password_hash is not one of SHA-256 or SHA-512, so it has no password; {mend}")
        return None
    return password_hash
