"""Between the sections of an AMQP 1.0 message and the broker's own form."""
