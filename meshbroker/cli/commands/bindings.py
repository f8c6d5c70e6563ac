"""`bind` and `unbind`."""

from typing import Annotated, Any
from urllib.parse import quote

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Arguments, ExchangeName, Vhost, argument, name_argument, option, pairs
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.cli.terminal.output import Result

Destination = Annotated[str, name_argument("QUEUE", "Where its messages go.")]
Key = Annotated[str, argument("KEY", "The routing key or pattern.", show_default=False)]
ToExchange = Annotated[bool, option("--to-exchange", "QUEUE names an exchange.")]


@remote
def bind(
    client: Client,
    source: ExchangeName,
    destination: Destination,
    key: Key = "",
    to_exchange: ToExchange = False,
    arguments: Arguments = None,
    vhost: Vhost = "/",
) -> Result:
    """Route an exchange's messages to a queue."""
    binding = _binding(vhost, source, destination, to_exchange, key, arguments)
    client.post(_path(binding), {"routing_key": key, "arguments": binding["arguments"]})
    return Result(binding, f"made the {_describe(binding)}")


@remote
def unbind(
    client: Client,
    source: ExchangeName,
    destination: Destination,
    key: Key = "",
    to_exchange: ToExchange = False,
    arguments: Arguments = None,
    vhost: Vhost = "/",
) -> Result:
    """Remove the binding that has this key and these arguments."""
    binding = _binding(vhost, source, destination, to_exchange, key, arguments)
    present = client.get(_path(binding))
    for each in present:
        if (each["routing_key"], each["arguments"]) == (key, binding["arguments"]):
            client.delete(f"{_path(binding)}/{quote(each['properties_key'], safe='')}")
            return Result(binding, f"removed the {_describe(binding)}")
    others = f"; those two are bound with {', '.join(map(_terms, present[:10]))}" if present else ""
    raise Failure(f"there is no {_describe(binding)}{others}", Status.NOT_FOUND)


def _binding(
    vhost: str, source: str, destination: str, to_exchange: bool, key: str, arguments: list[str] | None
) -> dict[str, Any]:
    return {
        "vhost": vhost,
        "source": source,
        "destination": destination,
        "destination_type": "exchange" if to_exchange else "queue",
        "routing_key": key,
        "arguments": pairs(arguments, "--argument"),
    }


def _path(binding: dict[str, Any]) -> str:
    letter = binding["destination_type"][0]
    return api("bindings", binding["vhost"], "e", binding["source"], letter, binding["destination"])


def _describe(binding: dict[str, Any]) -> str:
    destination = f"{binding['destination_type']} {binding['destination']!r}"
    return f"binding from exchange {binding['source']!r} to {destination} with {_terms(binding)}"


def _terms(binding: dict[str, Any]) -> str:
    arguments = f" and {binding['arguments']}" if binding["arguments"] else ""
    return f"key {binding['routing_key']!r}{arguments}"
