"""A load generator for any AMQP broker, which checks every message."""
