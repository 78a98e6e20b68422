"""Users' own functions, by name and back."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raydal.errors import InputError


def split_own(given: object, role: str) -> tuple[Callable[..., Any] | None, str | None]:
    """The function, if one was given in place of a name, and the name for the settings."""
    if isinstance(given, str | None):
        return None, given
    if not callable(given):
        raise InputError(f"the {role} must be a function, not {type(given).__name__}")
    named = given if hasattr(given, "__qualname__") else type(given)
    return given, f"{named.__module__}:{named.__qualname__}"


def find_function(
    path: str, role: str, other_choices: str = "", home: Path = Path()
) -> Callable[..., Any]:
    """Import `module:function`, which the caller named as its `role`, from `home` if need be."""
    module, _, name = path.partition(":")
    if not (module and name):
        raise InputError(f'the {role} must be {other_choices}module:function, not "{path}"')
    # A console script, unlike `python -m`, does not look in the current folder.
    sys.path.append(str(home.absolute()))
    try:
        found: Callable[..., Any] = getattr(importlib.import_module(module), name)
    except Exception as error:
        raise InputError(f"cannot load the {role} {path}: {error}") from None
    finally:
        sys.path.pop()
    if not callable(found):
        raise InputError(f"the {role} {path} is not a function")
    return found
