"""AMQP 0-9-1: the server that clients use, and the client that links and routes use."""
