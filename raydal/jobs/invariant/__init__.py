"""The `invariant` job."""
