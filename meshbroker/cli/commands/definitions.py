"""`definitions`."""

from pathlib import Path
from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Force, VhostFilter, Yes, file_argument, option
from meshbroker.cli.saving import save
from meshbroker.cli.terminal.confirmation import confirm
from meshbroker.cli.terminal.failures import Failure
from meshbroker.cli.terminal.output import Result
from meshbroker.cli.terminal.wording import counted
from meshbroker.config.document import MAX_FILE_BYTES, read_bytes
from meshbroker.config.errors import BadValue

_LOAD_TIMEOUT_S = 600.0
_CLUSTERS_OWN = "global_parameters"  # each of RabbitMQ's exports has its cluster's name and id there


@remote
def export(
    client: Client,
    file: Annotated[Path, file_argument("Where to write the JSON.")],
    force: Force = False,
    vhost: VhostFilter = None,
) -> Result:
    """Save a node's definitions in RabbitMQ's format, with no messages."""
    return save(client.download(api("definitions", vhost)), file, force, "a node's definitions", b"{")


@remote
def load(
    client: Client,
    file: Annotated[Path, file_argument("The JSON that a node or RabbitMQ exported.")],
    yes: Yes = False,
    vhost: Annotated[str | None, option("--vhost NAME", "For an export of one virtual host.")] = None,
) -> Result:
    """Add a file's definitions to a running node: all of them, or none."""
    try:
        document = read_bytes(file, MAX_FILE_BYTES, "export one virtual host at a time")
    except BadValue as error:
        raise Failure(f"{file} {error}") from None
    if not document.strip():
        raise Failure(f"{file} is empty; export it again")
    confirm(f"load {file}, which replaces the users, permissions and policies that it names", yes)
    client.timeout_s = _LOAD_TIMEOUT_S
    try:
        answer = client.post(api("definitions", vhost), document)
    except Failure as failure:
        raise Failure(f"cannot load {file}: {failure}", failure.status) from None
    sentence = f"loaded {counted(answer['imported'], 'definition')}"
    if answer["ignored"]:
        sentence += f", and left out {', '.join(answer['ignored'])}"
    return Result(answer, sentence, has_problem=any(each != _CLUSTERS_OWN for each in answer["ignored"]))
