"""An upstream that is another kind of broker, and speaks only standard AMQP."""
