"""Routes: they move every message of a queue to or from any broker."""
