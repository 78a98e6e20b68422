"""`adapt` with `--domain` or `--time`: hold each labelled domain out, and choose by the results."""
