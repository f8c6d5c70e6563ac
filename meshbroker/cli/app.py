"""The commands. Each imports what it needs when it runs, so that the others start quickly."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from meshbroker.cli.importing import import_definitions
from meshbroker.config.errors import ConfigError

app = typer.Typer(
    help="A federated AMQP 0-9-1 message broker.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Its tracebacks can show local variables, and those can hold passwords.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from meshbroker.cli.version import describe

        print(describe())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Show the version, and whether the core is compiled.",
        ),
    ] = False,
) -> None:
    pass


@app.command()
def run(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE",
            readable=False,
            help="The node's TOML file. Without one: 127.0.0.1:5672, with data in ./meshbroker-data.",
        ),
    ] = None,
) -> None:
    """Run a node until Ctrl-C or SIGTERM."""
    from meshbroker.config.load import defaults, load

    settings = defaults() if file is None else load(file)

    from meshbroker.runtime import serve

    raise typer.Exit(serve.run(settings))


@app.command()
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", readable=False, help="The node's TOML file.")],
) -> None:
    """Check a node's file and its ports, without starting it."""
    from meshbroker.config.load import load

    settings = load(file)

    from meshbroker.runtime import serve

    serve.check(settings)
    print(f"{file} is valid: node {settings.node.name} on {serve.describe(settings.listeners)}")


# Extra arguments are taken and refused here, because the usual error would repeat them.
@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def hash_password(context: typer.Context) -> None:
    """Print a user's password_hash, for a typed or piped password."""
    if context.args:
        sys.exit("a password on the command line is visible to others; type it when asked, or pipe it in")

    from meshbroker.cli.password import read_password
    from meshbroker.config import hashes

    print(hashes.hash_password(read_password()))


app.command("import")(import_definitions)


def main() -> None:
    try:
        app(prog_name="meshbroker")
    except ConfigError as error:
        sys.exit(str(error))
