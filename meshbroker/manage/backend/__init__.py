"""The running node, as the API reaches it."""
