"""`exchange`."""

from functools import partial
from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Arguments, ExchangeName, Transient, Vhost, VhostFilter, option, pairs
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.output import Result
from meshbroker.cli.terminal.wording import counted


@remote
def list_exchanges(client: Client, vhost: VhostFilter = None) -> Result:
    """List exchanges."""
    exchanges = client.get(api("exchanges", vhost))
    headings = ["EXCHANGE", "TYPE", "FEATURES"]
    if any("messages_delayed" in each for each in exchanges):
        headings.insert(2, "DELAYED")
    row = partial(_row, "DELAYED" in headings)
    return Result(exchanges, lambda: views.listing(headings, views.by_name(exchanges), row))


def _row(with_delayed: bool, exchange: views.Item) -> list[str]:
    kind = exchange["type"] + (" (unavailable)" if exchange.get("problem") else "")
    delayed = [str(exchange.get("messages_delayed", ""))] if with_delayed else []
    return [exchange["name"] or "(default)", kind, *delayed, views.features(exchange)]


@remote
def declare(
    client: Client,
    exchange: ExchangeName,
    kind: Annotated[
        str, option("--type -t", "direct, fanout, topic, headers or a plug-in's type.")
    ] = "direct",
    internal: Annotated[bool, option("--internal", "Clients cannot publish to it.")] = False,
    transient: Transient = False,
    arguments: Arguments = None,
    vhost: Vhost = "/",
) -> Result:
    """Declare a durable exchange."""
    table = pairs(arguments, "--argument")
    body = {"type": kind, "durable": not transient, "internal": internal, "arguments": table}
    created = client.put(api("exchanges", vhost, exchange), body)
    what = f"exchange {exchange!r}"
    sentence = f"declared {kind} {what}" if created else f"{what} already exists"
    return Result({"vhost": vhost, "name": exchange, "created": created}, sentence)


@remote
def delete(
    client: Client,
    exchange: ExchangeName,
    if_unused: Annotated[bool, option("--if-unused", "Refuse if anything is bound to it.")] = False,
    vhost: Vhost = "/",
) -> Result:
    """Delete an exchange and its bindings."""
    path = api("exchanges", vhost, exchange)
    bindings = client.get(f"{path}/bindings/source")
    bindings += [each for each in client.get(f"{path}/bindings/destination") if each["source"] != exchange]
    delayed = client.get(path).get("messages_delayed", 0)
    client.delete(f"{path}?if-unused=true" if if_unused else path)
    sentence = f"deleted exchange {exchange!r} with {counted(len(bindings), 'binding')}"
    if delayed:
        sentence += f" and {counted(delayed, 'delayed message')}"
    return Result({"vhost": vhost, "name": exchange, "bindings": bindings}, sentence)
