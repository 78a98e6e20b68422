"""The driver of `certify`."""
