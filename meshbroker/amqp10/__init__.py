"""AMQP 1.0: what both ends of a connection need, and the server."""
