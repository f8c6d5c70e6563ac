"""`user`."""

from typing import Annotated

import typer

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import UserName, Yes, option
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.confirmation import confirm
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.output import Result, table
from meshbroker.cli.terminal.password import read_password, refuse_as_argument
from meshbroker.config.users import TAGS

Tags = Annotated[list[str] | None, option("--tag -t TAG", f"One of {', '.join(TAGS)}; repeat it for more.")]

# A PUT without them removes the password. `source` stands for a hash that the node withholds.
_OF_THE_PASSWORD = ("password_hash", "hashing_algorithm", "source")


@remote
def list_users(client: Client) -> Result:
    """List users and their tags."""
    users = [
        {key: value for key, value in each.items() if key != "password_hash"}
        for each in sorted(client.get(api("users")), key=lambda each: each["name"])
    ]
    rows = ([each["name"], views.source(each), " ".join(each["tags"])] for each in users)
    return Result(users, lambda: table(["USER", "SOURCE", "TAGS"], rows))


@remote
def add(
    client: Client,
    context: typer.Context,
    user: UserName,
    tags: Tags = None,
    no_password: Annotated[bool, option("--no-password", "It logs in by certificate only.")] = False,
) -> Result:
    """Add a user, with a typed or piped password and no permissions yet."""
    refuse_as_argument(context.args)
    body: views.Item = {"tags": _known(tags or [])}
    if any(each["name"] == user for each in client.get(api("users"))):
        raise Failure(f"user {user!r} exists; change it with `user set`")
    client.put(
        api("users", user), body | ({"password_hash": ""} if no_password else {"password": _password()})
    )
    sentence = f"added user {user!r}; it can open a virtual host once `permission set` allows that"
    return Result({"name": user, **body}, sentence)


@remote
def set_user(
    client: Client,
    context: typer.Context,
    user: UserName,
    password: Annotated[bool, option("--new-password", "Ask for one, or read it from a pipe.")] = False,
    tags: Tags = None,
    no_tags: Annotated[bool, option("--no-tags", "Take away all its tags.")] = False,
) -> Result:
    """Change a user's password, or replace its tags."""
    refuse_as_argument(context.args)
    if (tags and no_tags) or not (password or tags or no_tags):
        raise Failure("give --new-password, or one of --tag and --no-tags, or both", Status.USAGE)
    path = api("users", user)
    was = client.get(path)
    body: views.Item = {"tags": _known(tags or []) if tags or no_tags else was["tags"]}
    kept = {key: was[key] for key in _OF_THE_PASSWORD if key in was}
    client.put(path, body | ({"password": _password()} if password else kept))
    has = f"the tags {' '.join(body['tags'])}" if body["tags"] else "no tags"
    sentence = f"user {user!r} has {'a new password and ' * password}{has}"
    return Result({"name": user, "new_password": password, **body}, sentence)


@remote
def delete(client: Client, user: UserName, yes: Yes = False) -> Result:
    """Delete a user with its permissions, and close its connections."""
    path = api("users", user)
    fixed = views.source(client.get(path)) == "file"  # the node refuses that, and says why
    confirm(f"delete user {user!r} and close its connections", yes or fixed)
    client.delete(path)
    return Result({"name": user}, f"deleted user {user!r} with its permissions")


def _known(tags: list[str]) -> list[str]:
    """The API takes any tag, so a slip would pass unseen."""
    for tag in tags:
        if tag not in TAGS:
            raise Failure(f"{tag!r} is no tag; use one of: {', '.join(TAGS)}", Status.USAGE)
    return tags


def _password() -> str:
    try:
        return read_password().decode()
    except UnicodeDecodeError:
        raise Failure("the password must be UTF-8 text") from None
