"""Where a node meets the world, on trio: sockets, time, the store's thread and signals."""
