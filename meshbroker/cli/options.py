"""How commands declare their options and arguments, and those that many share."""

import json
from typing import Annotated, Any

import typer

from meshbroker.cli.terminal.failures import Failure, Status


def option(usage: str, help: str, **details: Any) -> Any:
    """`usage` has the option's names, then any word for its value: "--count -n N"."""
    *names, last = usage.split()
    if last.startswith("-"):
        return typer.Option(*names, last, help=help, **details)
    return typer.Option(*names, metavar=last, help=help, **details)


def argument(metavar: str, help: str, **details: Any) -> Any:
    return typer.Argument(metavar=metavar, help=help, **details)


def file_argument(help: str) -> Any:
    """The command, and not the parser, says what is wrong with the file."""
    return argument("FILE", help, readable=False)


def _not_empty(name: str) -> str:
    if not name:
        raise typer.BadParameter("it is empty")
    return name


def name_argument(metavar: str, help: str) -> Any:
    """An empty name, as from an unset shell variable, would address the collection and not an item."""
    return argument(metavar, help, callback=_not_empty, show_default=False)


QueueName = Annotated[str, name_argument("QUEUE", "The queue's name.")]
ExchangeName = Annotated[str, name_argument("EXCHANGE", "The exchange's name.")]
UserName = Annotated[str, name_argument("USER", "The user's name.")]
Yes = Annotated[bool, option("--yes -y", "Do not ask for confirmation.")]
Force = Annotated[bool, option("--force", "Replace FILE if it exists.")]
AsJson = Annotated[bool, option("--json", "Print JSON, for scripts.")]
Vhost = Annotated[str, option("--vhost NAME", "The virtual host.", callback=_not_empty)]
VhostFilter = Annotated[str | None, option("--vhost NAME", "Only this virtual host.")]
Transient = Annotated[bool, option("--transient", "Not durable: gone when the node restarts.")]
Arguments = Annotated[
    list[str] | None, option("--argument -a KEY=VALUE", "An AMQP argument; repeat it for more.")
]


def pairs(items: list[str] | None, option: str, example: str = "x-max-length=1000") -> dict[str, Any]:
    """A value that reads as JSON is that value, and any other is text."""
    table = {}
    for item in items or []:
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise Failure(f"{option} takes KEY=VALUE, such as {example}", Status.USAGE)
        try:
            table[key] = json.loads(value, parse_constant=str)
        except (ValueError, RecursionError):
            table[key] = value
    return table
