"""Users and their permissions, from an export."""

from dataclasses import asdict

from meshbroker.cli.importing.draft import Draft, label
from meshbroker.cli.importing.export import Export, Table, User
from meshbroker.config.errors import BadValue
from meshbroker.config.hashes import check_form
from meshbroker.config.users import TAGS, PermissionSettings


def add_users(export: Export, draft: Draft) -> None:
    grants: dict[str, list[Table]] = {user.name: [] for user in export.users}
    for permission in export.permissions:
        grant = asdict(permission)
        what = label("permissions of user", grant.pop("user"), permission.vhost)
        if permission.user not in grants or not draft.has_vhost(permission.vhost):
            draft.leave_out(what, "that user or vhost is missing")
        elif (fault := draft.fault(grant, PermissionSettings)) is not None:
            draft.leave_out(what, fault)
        else:
            grants[permission.user].append(grant)
    for user in export.users:
        _add_user(user, grants[user.name], draft)
    for each in export.topic_permissions:
        draft.leave_out(
            label("topic permissions of user", each.user, each.vhost),
            f"a node has none, so that user may use ANY routing key on exchange {each.exchange!r}",
        )
    if not draft.items["users"]:
        draft.note("users", "there are none, so the only login is guest/guest from loopback")


def _add_user(user: User, grants: list[Table], draft: Draft) -> None:
    what = label("user", user.name)
    if user.name == "guest":
        draft.leave_out(
            what, "RabbitMQ keeps it to loopback, and a node admits its file's users from anywhere"
        )
        return
    item: Table = {"name": user.name}
    if user.password_hash:
        kind = user.hashing_algorithm.removeprefix("rabbit_password_hashing_")
        password_hash = f"rabbitmq-{kind}:{user.password_hash}"
        try:
            check_form(password_hash, "")
            item["password_hash"] = password_hash
        except BadValue:
            draft.note(
                what, "its password is not SHA-256 or SHA-512; set one with `meshbroker hash-password`"
            )
    for tag in user.tags:
        if tag == "policymaker":
            draft.note(what, "its tag policymaker became management, as policies are set in the file")
        elif tag not in TAGS:
            draft.note(what, f"a node has no tag {tag!r}")
    # At RabbitMQ the tags link and observer are only labels, so they are not given as rights here.
    tags = {"management" if tag == "policymaker" else tag for tag in user.tags}
    if known := [tag for tag in TAGS if tag in tags - {"link", "observer"}]:
        item["tags"] = known
    if user.limits:
        draft.note(what, "a node has no limits for each user")
    if grants or known:
        draft.add("users", what, item | ({"permissions": grants} if grants else {}))
    else:
        draft.leave_out(what, "it has no permission and no tag")
