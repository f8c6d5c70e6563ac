"""AMQP 1.0 on the wire: frames, performatives and error conditions."""
