"""The driver of `adapt`."""
