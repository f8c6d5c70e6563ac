"""Links between nodes, and the loans that cross them. Synchronous, with no I/O."""
