"""A finished run in words, in figures, and as one HTML page. It only draws."""
