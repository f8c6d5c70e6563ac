"""Time, messages, and the other plain things that the rest of the broker is made of."""
