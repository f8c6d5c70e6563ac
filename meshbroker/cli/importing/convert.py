"""`meshbroker import`: from RabbitMQ's exported definitions to a node's file."""

from pathlib import Path
from typing import Annotated

import typer


def import_definitions(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", readable=False, help="The JSON that RabbitMQ exported.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The file to write. Password files go beside it.")
    ] = Path("node.toml"),
    name: Annotated[str, typer.Option(help="The node's name.")] = "local",
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where clients connect.")] = (
        "127.0.0.1:5672"
    ),
    vhost: Annotated[
        str | None, typer.Option(help="For an export of one virtual host, which may not say its name.")
    ] = None,
) -> None:
    """Turn RabbitMQ's exported definitions into a node's file."""
    from meshbroker.cli.importing.draft import Draft
    from meshbroker.cli.importing.export import read_export
    from meshbroker.cli.importing.federation import add_shovels, add_upstreams
    from meshbroker.cli.importing.lending import add_copied_exchanges, add_link_tags
    from meshbroker.cli.importing.topology import add_topology
    from meshbroker.cli.importing.users import add_users

    export = read_export(file, vhost)
    draft = Draft(name, listen, output)
    for add in (add_topology, add_users, add_upstreams, add_shovels, add_link_tags, add_copied_exchanges):
        add(export, draft)
    if vhost is None and not export.vhosts and not draft.items["vhosts"]:
        draft.note("vhost", "the export lists none, so all is in '/'; --vhost NAME chooses another")
    draft.write()
    for line in draft.summary():
        print(line if line.isprintable() else ascii(line)[1:-1])
