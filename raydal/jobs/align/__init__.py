"""The `align` job."""
