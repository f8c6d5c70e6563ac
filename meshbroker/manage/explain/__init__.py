"""Where a queue's next message goes, and why."""
