"""A leader and its standby, on PostgreSQL."""
