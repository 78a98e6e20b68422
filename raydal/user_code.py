"""Users' own functions and families: from `module:name` to the object, and back."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raydal.errors import InputError

Function = Callable[..., Any]


def split_function(given: object, role: str) -> tuple[Function | None, str | None]:
    """The function, if one was given in place of a name, and the name for the settings."""
    if isinstance(given, str | None):
        return None, given
    if not callable(given):
        raise InputError(f"the {role} must be a function, not {type(given).__name__}")
    named = given if hasattr(given, "__qualname__") else type(given)
    return given, f"{named.__module__}:{named.__qualname__}"


def imported(given: object, role: str, home: Path = Path()) -> object:
    """What `module:name` names, looked for also in `home`. Anything else is returned as it is."""
    if not (isinstance(given, str) and ":" in given):
        return given
    module, _, name = given.partition(":")
    # A console script, unlike `python -m`, does not look in the current folder. The folder stays
    # on the path for what the user's functions import when they are called.
    if str(home.absolute()) not in sys.path:
        sys.path.append(str(home.absolute()))
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise InputError(f"cannot load the {role} {given}: {error}") from None


def find_function(path: str, role: str, other_choices: str = "", home: Path = Path()) -> Function:
    """The function `module:function`, which the user gave as a `role` such as "encoder"."""
    if not all(path.partition(":")):
        raise InputError(f'the {role} must be {other_choices}module:function, not "{path}"')
    if not callable(found := imported(path, role, home)):
        raise InputError(f"the {role} {path} is not a function: name one, as module:function")
    return found
