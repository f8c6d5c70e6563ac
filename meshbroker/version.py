VERSION = "0.2.0"
RABBITMQ_VERSION = "4.0.5"  # the one whose behaviour a node has
