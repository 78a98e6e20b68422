"""The kinds of label: `Task` in `contract.py`, and its two implementations."""
