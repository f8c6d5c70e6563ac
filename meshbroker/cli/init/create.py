"""`meshbroker init`: a folder of nodes that are ready to link."""

import json
from pathlib import Path
from typing import Annotated

from meshbroker.cli.options import AsJson, argument, option
from meshbroker.cli.terminal.failures import Failure, Status


def init(
    nodes: Annotated[
        list[str] | None,
        argument(
            "NAME[=HOST]...", "The nodes. With no hosts, they all run on this machine's loopback address."
        ),
    ] = None,
    folder: Annotated[Path, option("--dir DIR", "The mesh's folder.")] = Path("mesh"),
    tls: Annotated[
        bool | None,
        option(
            "--tls/--no-tls",
            "Make a private CA and certificates, and listen only with TLS. "
            "Default: on if any host is beyond loopback.",
        ),
    ] = None,
    queues: Annotated[
        list[str] | None,
        option(
            "--queue NAME",
            "A federated queue on every node; repeatable. In the vhost /, links may then read only these.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        option(
            "--port PORT",
            "The AMQP port of the first node on each host. "
            "Default: 5681; with hosts, 5672, or 5671 with TLS.",
            min=1,
            max=65535,
        ),
    ] = None,
    http_port: Annotated[
        int | None,
        option("--http-port PORT", "The same for HTTP. Default: 15681; with hosts, 15672.", min=1, max=65535),
    ] = None,
    expose_http: Annotated[
        bool, option("--expose-http", "Serve HTTPS wherever AMQP listens, not HTTP on loopback. Needs TLS.")
    ] = False,
    data_dir: Annotated[
        Path | None, option("--data-dir DIR", "Keep each node's data in DIR/NAME, not beside its file.")
    ] = None,
    add: Annotated[bool, option("--add", "Add one node to the mesh in DIR, on the next free ports.")] = False,
    renew: Annotated[
        bool, option("--renew", "Renew the certificates of the mesh in DIR: the named nodes', or all.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a ready mesh of nodes, add a node to one, or renew its certificates."""
    from meshbroker.cli.init import summary

    nodes = nodes or []
    for_new: dict[str, object] = {
        "--tls" if tls else "--no-tls": tls,
        "--queue": queues or None,
        "--data-dir": data_dir,
        "--expose-http": expose_http or None,
    }
    if renew:
        from meshbroker.cli.init import renewing

        _refuse("--renew", {**for_new, "--add": add or None, "--port": port, "--http-port": http_port})
        facts, words = summary.of_renewal(renewing.renew(folder, nodes), folder)
    elif add:
        from meshbroker.cli.init.adding import add_member

        _refuse("--add", for_new)
        if len(nodes) != 1:
            raise Failure("--add takes one node, as NAME or NAME=HOST", Status.USAGE)
        facts, words = summary.of_addition(*add_member(folder, nodes[0], port, http_port), folder)
    else:
        from meshbroker.cli.init.files import write_mesh
        from meshbroker.cli.init.plan import make_plan

        if not nodes:
            raise Failure("name the nodes, as in `meshbroker init eu-west us-central`", Status.USAGE)
        plan = make_plan(
            nodes, queues or [], data_dir, tls=tls, port=port, http_port=http_port, expose_http=expose_http
        )
        write_mesh(plan, folder)
        facts, words = summary.of_mesh(plan, folder)
    print(json.dumps(facts, indent=2) if as_json else words)


def _refuse(mode: str, options: dict[str, object]) -> None:
    for name, value in options.items():
        if value is not None:
            raise Failure(f"{mode} follows the mesh as it is; leave out {name}", Status.USAGE)
