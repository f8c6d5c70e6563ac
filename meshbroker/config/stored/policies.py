"""A policy that was written in RabbitMQ's terms."""

import json
from dataclasses import dataclass, fields, replace
from typing import Any, get_args, get_type_hints

from meshbroker.config.errors import BadValue
from meshbroker.config.policy_keys import FEDERATION_KEYS, POLICY_KEYS, TUNING_KEYS
from meshbroker.config.topology import NO_DELIVERY_LIMIT, PolicySettings

_STREAMS = "streams"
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

    def in_force(self) -> tuple["StoredPolicy", ...]:
        """As in RabbitMQ, its delivery limit reaches only quorum queues. The first that fits wins."""
        if self.apply_to == _STREAMS:
            return ()
        if self.delivery_limit is None or self.apply_to in ("quorum_queues", "exchanges"):
            return (self,)
        rest = {key: value for key, value in json.loads(self.definition).items() if key != "delivery-limit"}
        shown = self.definition if self.delivery_limit == NO_DELIVERY_LIMIT else json.dumps(rest)
        unlimited = replace(self, delivery_limit=None, definition=shown)
        if self.apply_to == "classic_queues":
            return (unlimited,)
        return replace(self, apply_to="quorum_queues"), unlimited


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
