"""Networks whose first axis runs over independent members."""
