"""A federated AMQP 0-9-1 message broker."""
