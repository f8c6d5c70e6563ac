"""The tree of commands, and how one ends."""

from collections.abc import Callable
from typing import Annotated

import typer

from meshbroker.cli.commands import (
    bench,
    bindings,
    connections,
    consuming,
    definitions,
    draining,
    exchanges,
    links,
    maintenance,
    moving,
    offline,
    permissions,
    policies,
    publishing,
    queues,
    regions,
    restore,
    retiring,
    status,
    store,
    top,
    users,
    vhosts,
)
from meshbroker.cli.importing.convert import import_definitions
from meshbroker.cli.init.create import init
from meshbroker.cli.options import option
from meshbroker.cli.terminal.failures import Failure, Status, report

# A command that reads a password refuses extra arguments itself, because the usual error would repeat them.
_EXTRA_ARGUMENTS = {"allow_extra_args": True}
_READ_PASSWORDS = (users.add, users.set_user)
_VERSION_HELP = "Show the version, and whether the core is compiled."
Version = Annotated[bool, option("--version", _VERSION_HELP, callback=offline.print_version, is_eager=True)]

app = typer.Typer(
    help="A federated message broker for AMQP 0-9-1 and 1.0.",
    add_completion=False,
    rich_markup_mode=None,
    # Its tracebacks can show local variables, and those can hold passwords.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _help_if_bare(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(Status.USAGE)


@app.callback(invoke_without_command=True)
def _options(context: typer.Context, version: Version = False) -> None:
    _help_if_bare(context)


def _add_group(name: str, help: str, **commands: Callable[..., None]) -> None:
    group = typer.Typer(help=help, callback=_help_if_bare, invoke_without_command=True)
    for verb, command in commands.items():
        group.command(verb, context_settings=_EXTRA_ARGUMENTS if command in _READ_PASSWORDS else None)(
            command
        )
    app.add_typer(group, name=name)


app.command("run")(offline.run)
app.command("check")(offline.check)
app.command("init")(init)
app.command("import")(import_definitions)
app.command("hash-password", context_settings=_EXTRA_ARGUMENTS | {"ignore_unknown_options": True})(
    offline.hash_password
)
app.command("status")(status.status)
app.command("explain")(status.explain)
app.command("holders")(regions.holders)
app.command("find")(regions.find)
app.command("top")(top.top)
app.command("reload")(maintenance.reload)
app.command("backup")(maintenance.backup)
app.command("restore")(restore.restore)
app.command("forget")(links.forget)
app.command("drain")(draining.drain)
app.command("retire")(retiring.retire)
app.command("inherit")(retiring.inherit)
app.command("publish")(publishing.publish)
app.command("consume")(consuming.consume)
app.command("bench")(bench.bench)
app.command("bind")(bindings.bind)
app.command("unbind")(bindings.unbind)
_add_group(
    "queue",
    "List, declare, purge and delete queues, move their messages, and recall their loans.",
    list=queues.list_queues,
    declare=queues.declare,
    purge=queues.purge,
    move=moving.move,
    recall=queues.recall,
    delete=queues.delete,
)
_add_group(
    "exchange",
    "List, declare and delete exchanges.",
    list=exchanges.list_exchanges,
    declare=exchanges.declare,
    delete=exchanges.delete,
)
_add_group(
    "connection", "List and close connections.", list=connections.list_connections, close=connections.close
)
_add_group(
    "link",
    "List, pause and resume links and routes.",
    list=links.list_links,
    pause=links.pause,
    resume=links.resume,
)
_add_group(
    "vhost",
    "List, add and delete virtual hosts.",
    list=vhosts.list_vhosts,
    set=vhosts.set_vhost,
    delete=vhosts.delete,
)
_add_group(
    "user",
    "List, add, change and delete users.",
    list=users.list_users,
    add=users.add,
    set=users.set_user,
    delete=users.delete,
)
_add_group(
    "permission",
    "List, set and delete what users may do in a virtual host.",
    list=permissions.list_permissions,
    set=permissions.set_permission,
    delete=permissions.delete_permission,
)
_add_group(
    "topic-permission",
    "List, set and delete limits on users' routing keys.",
    list=permissions.list_topics,
    set=permissions.set_topic,
    delete=permissions.delete_topic,
)
_add_group(
    "policy",
    "List, set and delete policies.",
    list=policies.list_policies,
    set=policies.set_policy,
    delete=policies.delete,
)
_add_group(
    "definitions", "Export and load a node's definitions.", export=definitions.export, load=definitions.load
)
_add_group("store", "Move or salvage a stopped node's data.", copy=store.copy, salvage=store.salvage)


def execute(arguments: list[str]) -> int:
    """Returns the exit status."""
    try:
        return int(app(arguments, prog_name="meshbroker", standalone_mode=False) or 0)
    except Failure as failure:
        report(str(failure))
        return failure.status
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        hint = f"; see `{context.command_path} --help`" if context else ""
        report(error.format_message().rstrip(".") + hint)
        return error.exit_code
    except typer.Abort:
        report("the input ended")
        return Status.FAILED
