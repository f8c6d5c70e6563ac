"""Messages in pages, and the commits that keep them."""
