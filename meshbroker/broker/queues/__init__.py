"""The queue, its consumers, and one small part for each of its features."""
