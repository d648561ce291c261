"""The audit trail on disk, and its events as spans."""
