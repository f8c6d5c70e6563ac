"""The meshbroker command."""
