"""`meshbroker init`: a folder of nodes that are ready to link."""

from pathlib import Path
from typing import Annotated

from meshbroker.cli.options import argument, option


def init(
    nodes: Annotated[
        list[str],
        argument(
            "NAME[=HOST]...", "The nodes. With no hosts, they all run on this machine's loopback address."
        ),
    ],
    folder: Annotated[Path, option("--dir DIR", "Where to write.")] = Path("mesh"),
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
            "--queue NAME", "A federated queue on every node; repeatable. Links may then read only these."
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
) -> None:
    """Write a ready mesh of nodes, with passwords."""
    from meshbroker.cli.init.files import write_mesh
    from meshbroker.cli.init.plan import make_plan
    from meshbroker.cli.init.summary import summary

    plan = make_plan(
        nodes, queues or [], data_dir, tls=tls, port=port, http_port=http_port, expose_http=expose_http
    )
    write_mesh(plan, folder)
    print(summary(plan, folder))
