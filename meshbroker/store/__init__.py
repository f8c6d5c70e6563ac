"""Durable storage. What it holds is opaque to it."""
