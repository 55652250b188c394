"""The guard: intervals that allow for a noisy maximum, and for what the log has not shown."""
