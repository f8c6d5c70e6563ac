"""Federated exchanges: buffers at the home, copies at the borrower, and twins' shares."""
