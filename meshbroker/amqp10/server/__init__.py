"""The front end for AMQP 1.0 clients."""
