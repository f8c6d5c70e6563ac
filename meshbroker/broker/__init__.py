"""Virtual hosts, exchanges, queues and consumers. Synchronous, with no I/O."""
