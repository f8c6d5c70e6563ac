"""Exchanges and bindings, and the one way through them into queues."""
