"""Replies go back the way that their requests came."""
