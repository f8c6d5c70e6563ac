"""What the commands that talk to a node share: finding it, and printing the result."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Concatenate

import typer

from meshbroker.cli.client import Client
from meshbroker.cli.finding import find_node
from meshbroker.cli.options import AsJson, option
from meshbroker.cli.terminal.failures import Status
from meshbroker.cli.terminal.output import Result

_AS_JSON = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=AsJson)


def _connect(
    config: Annotated[
        str | None,
        option(
            "--config -c FILE",
            "The file of a node on this machine. Default: ./node.toml, or else the default node.",
        ),
    ] = None,
    url: Annotated[
        str | None,
        option("--url URL", "Any node, as http://USER@HOST:PORT, with the password in MESHBROKER_PASSWORD."),
    ] = None,
    ca_file: Annotated[
        Path | None, option("--ca-file FILE", "The authorities to trust for https.", readable=False)
    ] = None,
) -> Client:
    return Client(lambda: find_node(config, url, ca_file))


def remote(command: Callable[Concatenate[Client, ...], Result | None]) -> Callable[..., None]:
    """Give a command the options that name a node, in place of its first parameter.

    One that returns a `Result` also gets --json, and has the result printed for it.
    """
    signature, shared = inspect.signature(command), inspect.signature(_connect).parameters
    _, *own = signature.parameters.values()
    printing = [_AS_JSON] if signature.return_annotation is Result else []
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *printing, *shared.values())]

    def connected(**values: Any) -> None:
        client = _connect(**{name: values[name] for name in shared})
        if result := command(client, **{each.name: values[each.name] for each in own}):
            result.show(values["as_json"])
            if result.has_problem:
                raise typer.Exit(Status.PROBLEM)
            if result.is_empty:
                raise typer.Exit(Status.EMPTY)

    connected.__doc__ = command.__doc__
    connected.__annotations__ = {each.name: each.annotation for each in parameters}
    connected.__dict__["__signature__"] = inspect.Signature(parameters)
    return connected
