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
    "delivery-limit": "delivery_limit",  # RabbitMQ's reaches only quorum queues
    "alternate-exchange": "alternate_exchange",
    # These are ours alone.
    "group-by": "group_by",
    "retry-delays": "retry_delays_ms",
    "overflow-after": "overflow_after_ms",
    "federated": "federated",
    "lend-to": "lend_to",
}
FEDERATION_KEYS = ("federation-upstream", "federation-upstream-set")
# They tune how RabbitMQ stores or replicates a queue, which no client can tell.
TUNING_KEYS = (
    "queue-mode",
    "queue-version",
    "queue-master-locator",
    "queue-leader-locator",
    "initial-cluster-size",
    "target-group-size",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-sync-batch-size",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
    # These reach only streams.
    "max-age",
    "stream-max-segment-size-bytes",
    "stream-filter-size-bytes",
)
