"""`policy`."""

import json
from typing import Annotated

from meshbroker.cli.client import Client, api
from meshbroker.cli.commands.remote import remote
from meshbroker.cli.options import Vhost, VhostFilter, argument, name_argument, option, pairs
from meshbroker.cli.terminal import views
from meshbroker.cli.terminal.output import Result

PolicyName = Annotated[str, name_argument("POLICY", "The policy's name.")]


@remote
def list_policies(client: Client, vhost: VhostFilter = None) -> Result:
    """List policies."""
    policies = client.get(api("policies", vhost))
    headings = ["POLICY", "SOURCE", "PATTERN", "APPLY-TO", ">PRIORITY", "DEFINITION"]
    return Result(policies, lambda: views.listing(headings, views.by_name(policies), _row))


def _row(policy: views.Item) -> list[str]:
    scope = [policy["pattern"], policy["apply-to"], str(policy["priority"])]
    return [policy["name"], views.source(policy), *scope, _definition(policy)]


@remote
def set_policy(
    client: Client,
    policy: PolicyName,
    pattern: Annotated[str, name_argument("PATTERN", "A regular expression, searched for in names.")],
    definition: Annotated[list[str], argument("KEY=VALUE...", "What it sets, such as max-length=1000.")],
    apply_to: Annotated[
        str, option("--apply-to KIND", "all, exchanges, queues, classic_queues or quorum_queues.")
    ] = "all",
    priority: Annotated[int, option("--priority N", "Of those that match, the highest applies.")] = 0,
    vhost: Vhost = "/",
) -> Result:
    """Add or replace a policy. It applies at once, also to the queues that exist."""
    keys = pairs(definition, "a policy", "max-length=1000")
    body = {"pattern": pattern, "definition": keys, "apply-to": apply_to, "priority": priority}
    created = client.put(api("policies", vhost, policy), body)
    sentence = f"{'added' if created else 'replaced'} policy {policy!r}"
    return Result({"vhost": vhost, "name": policy, **body, "created": created}, sentence)


@remote
def delete(client: Client, policy: PolicyName, vhost: Vhost = "/") -> Result:
    """Delete a policy."""
    path = api("policies", vhost, policy)
    found = client.get(path)
    client.delete(path)
    return Result(found, f"deleted policy {policy!r}, which gave '{found['pattern']}' {_definition(found)}")


def _definition(policy: views.Item) -> str:
    values = policy["definition"].items()
    return " ".join(
        f"{key}={json.dumps(value, ensure_ascii=False, separators=(',', ':'))}" for key, value in values
    )
