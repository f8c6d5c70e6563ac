"""A policy that was written in RabbitMQ's terms."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, get_args, get_type_hints

from meshbroker.config.errors import BadValue
from meshbroker.config.policy_keys import FEDERATION_KEYS, PASSED_OVER, POLICY_KEYS, TUNING_KEYS
from meshbroker.config.topology import PolicySettings

_STREAMS = "streams"
_QUEUES = ("classic_queues", "quorum_queues")
_TARGETS = {"all": (*_QUEUES, "exchanges"), "queues": _QUEUES, _STREAMS: ()}
_TYPES = get_type_hints(PolicySettings)
_WANTED = {int: "an integer", str: "a string", bool: "true or false"}


@dataclass(frozen=True)
class StoredPolicy(PolicySettings):
    """`definition` is JSON, as it was given: tools compare what they read with what they wrote."""

    definition: str = "{}"

    def __post_init__(self) -> None:
        values = {each.name: getattr(self, each.name) for each in fields(PolicySettings)}
        if self.apply_to == _STREAMS:
            values["apply_to"] = "queues"
        PolicySettings(**values)

    @property
    def only_for_links(self) -> bool:
        keys = json.loads(self.definition).keys()
        return bool(keys) and keys <= {"federated", "lend-to", *FEDERATION_KEYS}

    def in_force(self) -> Iterator[PolicySettings]:
        """It passes over the queues that it would in RabbitMQ, but for what it says of links."""
        keys = json.loads(self.definition).keys()
        passed = {f"{kind}_queues" for kind, unfit in PASSED_OVER.items() if keys & unfit}
        targets = _TARGETS.get(self.apply_to, (self.apply_to,))
        if passed.isdisjoint(targets):
            yield from [self] if targets else []
            return
        for target in targets:
            if target not in passed:
                yield replace(self, apply_to=target)
            elif self.federated is not None or self.lend_to is not None:
                choice = (self.name, self.pattern, self.vhost, self.priority, target)
                yield PolicySettings(*choice, federated=self.federated, lend_to=self.lend_to)


def policy_from(
    vhost: str, name: str, pattern: str, apply_to: str, priority: int, definition: dict[str, Any]
) -> StoredPolicy:
    """Raises BadValue, which names keys as RabbitMQ does."""
    values: dict[str, Any] = {}
    for key, value in definition.items():
        if key in POLICY_KEYS:
            values[POLICY_KEYS[key]] = _typed(key, value, get_args(_TYPES[POLICY_KEYS[key]])[0])
        elif (key, value) == ("federation-upstream-set", "all"):
            values.setdefault("federated", True)
        elif key in FEDERATION_KEYS:
            raise BadValue(
                "picks some upstreams, which only their entries in the config file can do; "
                'for all of them, set federation-upstream-set to "all"',
                key=key,
            )
        elif key not in TUNING_KEYS:
            raise BadValue(
                f"is not a recognised policy setting; use: {', '.join(POLICY_KEYS)}", key=repr(key)
            )
    try:
        return StoredPolicy(
            name, pattern, vhost, priority, apply_to, definition=json.dumps(definition), **values
        )
    except BadValue as error:
        theirs = {ours: key for key, ours in POLICY_KEYS.items()} | {"apply_to": "apply-to"}
        raise BadValue(error.problem, key=theirs.get(error.key, error.key)) from None


def _typed(key: str, value: object, kind: Any) -> object:
    if not get_args(kind):
        if type(value) is not kind:
            raise BadValue(f"must be {_WANTED[kind]}", key=key)
        return value
    if not isinstance(value, list):
        raise BadValue("must be a list", key=key)
    return tuple(_typed(f"{key}[{index}]", item, get_args(kind)[0]) for index, item in enumerate(value))


def definition_of(policy: PolicySettings) -> dict[str, Any]:
    if isinstance(policy, StoredPolicy):
        return dict(json.loads(policy.definition))
    values = {key: getattr(policy, ours) for key, ours in POLICY_KEYS.items()}
    return {key: list(v) if isinstance(v, tuple) else v for key, v in values.items() if v is not None}
