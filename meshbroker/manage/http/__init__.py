"""JSON in and out, errors and guards. None of it knows the node."""
