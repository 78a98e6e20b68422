"""A few labelled target rows: which to draw, what to learn from them, and what they refute."""
