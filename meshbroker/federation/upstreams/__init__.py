"""What a link does at its other end."""
