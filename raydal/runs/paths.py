"""The paths that users give: where a relative one starts, and what a run may store of one."""

import os
import re
from pathlib import Path

from raydal.errors import InputError

SUBMITTED = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""The variable that Ray sets for a submitted job."""


def to_write(given: str | os.PathLike[str]) -> Path:
    """The path, from the home folder in a submitted job, whose working folder is temporary."""
    # `Path` has already made one slash of the two in s3://bucket.
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(given)):
        raise InputError(f'raydal writes only to local paths, and not to "{given}": choose one')
    path = Path(given).expanduser()
    return Path.home() / path if SUBMITTED in os.environ else path


def to_read(given: str | os.PathLike[str]) -> Path:
    """The path if it is there, or else where an earlier submitted job would have written it."""
    path = Path(given).expanduser()
    return path if path.exists() else to_write(path)


def portable(name: str) -> str:
    """A name as a run stores it. A path is relative to the working folder, or only its last part.

    An absolute path would tell a user's name, and would not exist on another machine.
    """
    if not (path := Path(name).expanduser()).exists():
        return name
    path, here = Path(os.path.normpath(path.absolute())), Path.cwd()
    return path.relative_to(here).as_posix() if here in path.parents else path.name
