"""Where a relative path starts. Under `ray job submit` the working folder is temporary."""

import os
from pathlib import Path

SUBMITTED = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""The variable that Ray sets for a submitted job."""


def to_write(given: str | os.PathLike[str]) -> Path:
    """The path, from the home folder in a submitted job."""
    path = Path(given).expanduser()
    return Path.home() / path if SUBMITTED in os.environ else path


def to_read(given: str | os.PathLike[str]) -> Path:
    """The path if it is there, or else where an earlier submitted job would have written it."""
    path = Path(given).expanduser()
    return path if path.exists() else to_write(path)
