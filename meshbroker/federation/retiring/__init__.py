"""Handing a node's messages to its *heir*: both ends of the transfer."""
