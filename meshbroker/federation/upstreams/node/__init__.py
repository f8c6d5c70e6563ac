"""An upstream that is a meshbroker node."""
