"""Who a client is, and what it may do: for every protocol, and for HTTP."""
