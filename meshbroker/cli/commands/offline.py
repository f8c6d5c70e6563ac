"""The commands that need no running node. Each imports late, so that the others start quickly."""

from pathlib import Path
from typing import Annotated

import typer

from meshbroker.cli.options import AsJson, file_argument, option
from meshbroker.cli.running import run_node
from meshbroker.cli.terminal.password import read_password, refuse_as_argument


def run(
    file: Annotated[
        Path | None,
        file_argument("The node's TOML file. Without one: 127.0.0.1:5672, with data in ./meshbroker-data."),
    ] = None,
) -> None:
    """Run a node until Ctrl-C or SIGTERM."""
    raise typer.Exit(run_node(file))


def check(
    file: Annotated[Path, file_argument("The node's TOML file.")],
    no_secrets: Annotated[
        bool, option("--no-secrets", "Read no password, key or certificate, and try no port: for CI.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a node's files and its ports, without starting it."""
    from meshbroker.config.load import load

    settings = load(file, secrets=not no_secrets)

    from meshbroker.cli.hints import link_hints
    from meshbroker.cli.terminal.output import show_json
    from meshbroker.runtime import serve
    from meshbroker.runtime.controls import rehearse
    from meshbroker.runtime.http import contact

    ports = not no_secrets and not contact.is_announced(settings.node.data_dir)
    if no_secrets:
        rehearse(settings)
    else:
        serve.check(settings, ports)
    hints = list(link_hints(settings))
    if as_json:
        tried = {"secrets_checked": not no_secrets, "ports_checked": ports}
        show_json({"file": str(file), "node": settings.node.name, **tried, "hints": hints})
        return
    print(f"{file} is valid: node {settings.node.name} on {serve.describe(settings.listeners)}")
    if no_secrets:
        print("Its passwords, keys, certificates and ports were not tried.")
    elif not ports:
        print("Its node is running, so the ports were not tried.")
    for hint in hints:
        print(f"Hint: {hint}")


def hash_password(context: typer.Context) -> None:
    """Print a password_hash for a typed or piped password."""
    refuse_as_argument(context.args)

    from meshbroker.config import hashes

    print(hashes.hash_password(read_password()))


def print_version(wanted: bool) -> None:
    if wanted:
        import platform
        from importlib import machinery, metadata, util

        core = util.find_spec("meshbroker.node")
        compiled = core and isinstance(core.loader, machinery.ExtensionFileLoader)
        build = "compiled" if compiled else "plain Python"
        print(f"meshbroker {metadata.version('meshbroker')} ({build}) on Python {platform.python_version()}")
        raise typer.Exit
