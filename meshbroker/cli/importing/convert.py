"""`meshbroker import`: from RabbitMQ's exported definitions to a node's file."""

from pathlib import Path
from typing import Annotated

from meshbroker.cli.options import file_argument, option
from meshbroker.config.errors import ConfigError
from meshbroker.config.patterns import Overrun

Output = Annotated[Path, option("--output -o", "The file to write. Password files go beside it.")]


def import_definitions(
    file: Annotated[Path, file_argument("The JSON that RabbitMQ exported.")],
    output: Output = Path("node.toml"),
    name: Annotated[str, option("--name", "The node's name.")] = "local",
    listen: Annotated[str, option("--listen HOST:PORT", "Where clients connect.")] = "127.0.0.1:5672",
    vhost: Annotated[
        str | None, option("--vhost", "For an export of one virtual host, which may not say its name.")
    ] = None,
) -> None:
    """Turn RabbitMQ's exported definitions into a node's file."""
    from meshbroker.cli.importing.draft import Draft
    from meshbroker.cli.importing.export import read_export
    from meshbroker.cli.importing.federation import add_upstreams
    from meshbroker.cli.importing.leftovers import note_leftovers
    from meshbroker.cli.importing.lending import add_copied_exchanges, add_link_tags
    from meshbroker.cli.importing.policies import add_policies
    from meshbroker.cli.importing.shovels import add_shovels
    from meshbroker.cli.importing.topology import add_topology
    from meshbroker.cli.importing.users import add_users

    export = read_export(file, vhost)
    draft = Draft(name, listen, output)
    for add in (
        add_topology,
        add_policies,
        add_users,
        add_upstreams,
        add_shovels,
        add_link_tags,
        add_copied_exchanges,
        note_leftovers,
    ):
        try:
            add(export, draft)
        except Overrun as overrun:
            raise ConfigError(f"{file}: {overrun}; simplify the pattern") from None
    if export.vhost_is_guess and draft.names["vhosts", "/"] <= {"/"}:
        draft.note("vhost", "the export lists none, so all is in '/'; --vhost NAME chooses another")
    draft.write()
    for line in draft.summary():
        print(line if line.isprintable() else ascii(line)[1:-1])
