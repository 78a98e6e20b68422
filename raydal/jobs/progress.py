"""How a job says how far it is. Its callers need this without PyTorch."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Told a stage's name, how much of it is done, and how much there is."""
