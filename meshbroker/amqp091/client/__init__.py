"""The client's side of a connection, and reading from or writing to another broker's queues."""
