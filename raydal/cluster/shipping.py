"""Send users' own functions with their code, since a worker may not find their files."""

import sys
from collections.abc import Iterable

from ray import cloudpickle

from raydal.errors import InputError


def pack(what: str, value: object, inside: Iterable[object]) -> bytes:
    """`value` as a pickle. `inside` holds any functions of the user's that it contains."""
    functions = (getattr(each, "func", each) for each in inside if callable(each))
    names = {getattr(function, "__module__", "") for function in functions}
    modules = [
        module
        for module in map(sys.modules.get, names - {"__main__"})
        if (path := getattr(module, "__file__", None))
        and not any(folder in path for folder in ("site-packages", "dist-packages"))
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(f"{what} cannot be sent to a worker: {error}") from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
