"""Real nodes on a fake network, clock and store. A seed decides everything; `run.py` tells the story."""
