"""Send users' functions and classes with their code, since a worker may not find their files."""

import io
import sys
import sysconfig
from types import FunctionType, ModuleType
from typing import Any

from ray import cloudpickle

from raydal.errors import InputError

_INSTALLED = ("site-packages", "dist-packages", sysconfig.get_path("stdlib"))


def _is_users(module: ModuleType) -> bool:
    path = getattr(module, "__file__", None) or ""
    ours = module.__name__.partition(".")[0] == "raydal"
    return path.endswith(".py") and not ours and not any(folder in path for folder in _INSTALLED)


class _Pickler(cloudpickle.Pickler):
    """Pickles by value whatever it meets from a module that is not installed."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[ModuleType] = set()

    def reducer_override(self, value: object) -> Any:
        defined = isinstance(value, type | FunctionType)
        module = sys.modules.get(value.__module__) if defined else value
        if isinstance(module, ModuleType) and _is_users(module):
            cloudpickle.register_pickle_by_value(module)
            self.modules.add(module)
        return super().reducer_override(value)


def pack(what: str, value: object) -> bytes:
    """`value` as a pickle that any worker can load. `what` names it in an error."""
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to a worker: {error}. Define it in a module, or use --workers 0"
        ) from error
    finally:
        for module in pickler.modules:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
