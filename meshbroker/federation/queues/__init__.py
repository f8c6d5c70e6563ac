"""Federated queues: borrowing for consumers, for gets, and for nodes further on."""
