"""Real nodes, clients and network faults for tests."""
