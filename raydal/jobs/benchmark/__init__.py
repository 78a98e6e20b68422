"""The driver of `benchmark`."""
