"""`meshbroker import`: from RabbitMQ's exported definitions to a node's file."""
