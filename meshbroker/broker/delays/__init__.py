"""Messages that wait for their time before they are routed."""
