"""Seeing the whole mesh: what a node answers to an enquiry, and how one asks every region."""
