"""The type of a progress callback, which the command line imports before any library."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int], None]
"""Called with a stage's name, the steps that are done, and the steps in all."""
