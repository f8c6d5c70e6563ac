"""Routes: each moves one queue to or from another broker."""
