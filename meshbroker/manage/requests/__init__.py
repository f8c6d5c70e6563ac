"""One request: who makes it, and what it names."""
