"""A policy's definition, as RabbitMQ words it, and the settings that its keys stand for."""

POLICY_KEYS = {
    "message-ttl": "message_ttl_ms",
    "expires": "expires_ms",
    "max-length": "max_length",
    "max-length-bytes": "max_length_bytes",
    "overflow": "overflow",
    "dead-letter-exchange": "dead_letter_exchange",
    "dead-letter-routing-key": "dead_letter_routing_key",
    "dead-letter-strategy": "dead_letter_strategy",
    "consumer-timeout": "consumer_timeout_ms",
    "delivery-limit": "delivery_limit",
    "alternate-exchange": "alternate_exchange",
    # These are ours alone.
    "group-by": "group_by",
    "retry-delays": "retry_delays_ms",
    "overflow-after": "overflow_after_ms",
    "federated": "federated",
    "lend-to": "lend_to",
}
FEDERATION_KEYS = ("federation-upstream", "federation-upstream-set")
_OF_STREAMS = ("max-age", "initial-cluster-size", "stream-max-segment-size-bytes")
_OF_CLASSIC = (
    *("queue-mode", "queue-master-locator", "ha-mode", "ha-params", "ha-sync-mode"),
    *("ha-promote-on-shutdown", "ha-promote-on-failure"),
)
_OF_QUORUM = ("target-group-size", "max-in-memory-length", "max-in-memory-bytes")
# They tune how RabbitMQ stores or replicates a queue, which no client can tell.
TUNING_KEYS = (
    *(*_OF_STREAMS, *_OF_CLASSIC, *_OF_QUORUM),
    *("queue-version", "queue-leader-locator", "ha-sync-batch-size", "stream-filter-size-bytes"),
)
# By queue type. For such a queue, RabbitMQ passes over the whole of a policy that has one of these.
PASSED_OVER = {
    "classic": {"delivery-limit", "dead-letter-strategy", *_OF_QUORUM, *_OF_STREAMS},
    "quorum": {*_OF_CLASSIC, *_OF_STREAMS},
}
