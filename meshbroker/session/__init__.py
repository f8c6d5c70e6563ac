"""The server side of a connection and its channels. Synchronous, with no I/O."""
