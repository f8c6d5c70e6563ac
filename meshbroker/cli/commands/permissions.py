"""`permission` and `topic-permission`."""

from typing import Annotated, Any

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import ExchangeName, UserName, Vhost, VhostFilter, option
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.output import Result

UserFilter = Annotated[str | None, option("--user NAME", "Only this user.")]

_RIGHTS = ("configure", "write", "read")
_TOPIC_RIGHTS = ("write", "read")


def _pattern(right: str, what: str) -> Any:
    return option(f"--{right} PATTERN", f"{what}; '.*' is all.", show_default=False)


@remote
def list_permissions(client: Client, user: UserFilter = None, vhost: VhostFilter = None) -> Result:
    """List what each user may do in each virtual host."""
    return _listing(client, "permissions", _RIGHTS, user, vhost)


@remote
def set_permission(
    client: Client,
    user: UserName,
    configure: Annotated[str, _pattern("configure", "What it may declare and delete")] = "",
    write: Annotated[str, _pattern("write", "What it may publish or bind to")] = "",
    read: Annotated[str, _pattern("read", "What it may consume or bind from")] = "",
    vhost: Vhost = "/",
) -> Result:
    """Replace a user's permissions in a virtual host. A pattern that is left out allows nothing."""
    body = {"configure": configure, "write": write, "read": read}
    created = client.put(api("permissions", vhost, user), body)
    sentence = f"user {user!r} in vhost {vhost!r} has {_patterns(body)}"
    return Result({"user": user, "vhost": vhost, **body, "created": created}, sentence)


@remote
def delete_permission(client: Client, user: UserName, vhost: Vhost = "/") -> Result:
    """Shut a user out of a virtual host, and close its connections there."""
    path = api("permissions", vhost, user)
    found = client.get(path)
    client.delete(path)
    return Result(found, f"user {user!r} may no longer open vhost {vhost!r}; it had {_patterns(found)}")


@remote
def list_topics(client: Client, user: UserFilter = None, vhost: VhostFilter = None) -> Result:
    """List the limits on users' routing keys."""
    return _listing(client, "topic-permissions", ("exchange", *_TOPIC_RIGHTS), user, vhost)


@remote
def set_topic(
    client: Client,
    user: UserName,
    exchange: ExchangeName,
    write: Annotated[str, _pattern("write", "The keys that it may publish with")] = "",
    read: Annotated[str, _pattern("read", "The keys that it may bind with")] = "",
    vhost: Vhost = "/",
) -> Result:
    """Limit a user's keys at a topic exchange. A pattern that is left out allows only the empty key."""
    body = {"exchange": exchange, "write": write, "read": read}
    client.put(api("topic-permissions", vhost, user), body)
    sentence = f"user {user!r} at exchange {exchange!r} has {_patterns(body)}"
    return Result({"user": user, "vhost": vhost, **body}, sentence)


@remote
def delete_topic(client: Client, user: UserName, exchange: ExchangeName, vhost: Vhost = "/") -> Result:
    """Let a user use any key at a topic exchange again."""
    for found in client.get(api("topic-permissions", vhost, user)):
        if found["exchange"] == exchange:
            client.delete(api("topic-permissions", vhost, user, exchange))
            sentence = f"user {user!r} may use any key at exchange {exchange!r}; it had {_patterns(found)}"
            return Result(found, sentence)
    raise Failure(f"user {user!r} has no topic permission for exchange {exchange!r}", Status.NOT_FOUND)


def _listing(
    client: Client, kind: str, columns: tuple[str, ...], user: str | None, vhost: str | None
) -> Result:
    for collection, name in (("users", user), ("vhosts", vhost)):
        if name:
            client.get(api(collection, name))  # so that a slip is not taken for an empty list
    found = [
        each
        for each in client.get(api(kind))
        if user in (None, each["user"]) and vhost in (None, each["vhost"])
    ]
    found.sort(key=lambda each: (each["user"], each["vhost"], each.get("exchange", "")))
    headings = ["USER", "SOURCE", *map(str.upper, columns)]

    def row(each: views.Item) -> list[str]:
        return [each["user"], views.source(each), *(each[column] or "-" for column in columns)]

    return Result(found, lambda: views.listing(headings, found, row))


def _patterns(permission: views.Item) -> str:
    """Not by repr, which would double each backslash."""
    return ", ".join(f"{right} '{permission[right]}'" for right in _RIGHTS if right in permission)
