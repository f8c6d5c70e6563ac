"""What a user can ask of the broker. Each rule is here once, and every front end calls it."""
