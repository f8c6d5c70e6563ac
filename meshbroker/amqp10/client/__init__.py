"""The end of an AMQP 1.0 connection that this node dials, for a route."""
