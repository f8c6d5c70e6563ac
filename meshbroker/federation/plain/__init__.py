"""This node as an ordinary AMQP client, and links to brokers that speak nothing more."""
