"""Groups, back-off, selectors and spill, on a federated queue of their own. Tasks stay out of the ledger."""
