"""The ways in which a job fails, and how it says so."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """The data, settings or flags cannot be used. The message names the cause in one line."""


class MissingPackageError(InputError, ImportError):
    """The job needs a package that is not installed. The message says how to install it."""


class JobError(RuntimeError):
    """The input was good, but the job could not finish."""


class DivergedError(JobError):
    """Training left no model with finite weights."""


class StorageError(JobError):
    """A file could not be written."""


class CaptureFailed(BaseException):
    """A step could not become a CUDA graph. Its unit must run again without any."""


class LimitError(Exception):
    """A command has finished, and its result is worse than `--fail-below` allows."""


def no_such(complaint: str, name: str, known: Iterable[str]) -> InputError:
    """The refusal of a `name` that is not among the `known`, with the nearest one that is."""
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return InputError(f'{complaint} "{name}"' + (f'; the nearest is "{close[0]}"' if close else ""))


def listed(names: Sequence[object], most: int = 5) -> str:
    """The first few of the `names`, in quotes, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f'"{name}"' for name in names[:most]) + more


def printable(text: object) -> str:
    """Control characters in a label or a file's name must not reach the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
