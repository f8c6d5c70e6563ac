"""`meshbroker init`: a folder of nodes that are ready to link."""

from pathlib import Path
from typing import Annotated

import typer


def init(
    nodes: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME[=HOST]...",
            help="The nodes. With no hosts, they all run on this machine's loopback address.",
        ),
    ],
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Where to write.")] = Path("mesh"),
    tls: Annotated[
        bool | None,
        typer.Option(
            "--tls/--no-tls",
            help="Make a private CA and certificates, and listen only with TLS. "
            "Default: on if any host is beyond loopback.",
        ),
    ] = None,
    queues: Annotated[
        list[str] | None,
        typer.Option(
            "--queue",
            metavar="NAME",
            help="A federated queue on every node; repeatable. Links may then read only these.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT",
            min=1,
            max=65535,
            help="The AMQP port of the first node on each host. "
            "Default: 5681; with hosts, 5672, or 5671 with TLS.",
        ),
    ] = None,
    http_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT", min=1, max=65535, help="The same for HTTP. Default: 15681; with hosts, 15672."
        ),
    ] = None,
    expose_http: Annotated[
        bool,
        typer.Option(
            "--expose-http", help="Serve HTTPS wherever AMQP listens, not HTTP on loopback. Needs TLS."
        ),
    ] = False,
    data_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep each node's data in DIR/NAME, not beside its file."),
    ] = None,
) -> None:
    """Write a ready mesh of nodes, with passwords."""
    from meshbroker.cli.init import files as init_files
    from meshbroker.cli.init import plan as init_plan
    from meshbroker.cli.init import summary as init_summary

    plan = init_plan.make_plan(
        nodes,
        tls=tls,
        queues=queues or [],
        port=port,
        http_port=http_port,
        expose_http=expose_http,
        data_dir=data_dir,
    )
    init_files.write_mesh(plan, folder)
    print(init_summary.summary(plan, folder))
