"""The unit of work: a pure function with its arguments, and the flat form of its result."""

import json
import sys
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pydantic

from raydal.arrays import Arrays, as_text, from_text, prefixed, under

R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Failure(NamedTuple):
    """The result of a unit that was `attempted`, and did not finish."""

    error: str
    """The name of the exception's type, or empty if the unit's worker died."""
    message: str

    @property
    def cause(self) -> str:
        return f"{self.error}: {self.message}" if self.error else self.message


@dataclass(frozen=True)
class Unit(Generic[R]):
    """A call that may run in any process, and more than once.

    The call must not change its arrays and tensors, which other units share. Tensors arrive on the
    worker's device, and PyTorch's generators as copies. The function's return annotation says how
    the result is stored: as an array, a tensor, a dict or named tuple of those, or else as JSON.
    """

    stage: str
    """What the unit does, in the words of the progress bar."""
    call: partial[R]
    steps: int = 1
    """About how many training steps the unit takes."""
    stored: bool = True
    """Whether its checkpoints and its result are kept. A hash cannot tell a user's code changed."""
    halves: tuple["Unit[R]", ...] = ()
    """The units to run in its place if it runs out of memory."""
    may_fail: bool = False
    threadable: bool = False
    """Whether it needs no global generator and no autograd, and so may run beside others."""
    uses_torch: bool = True
    """Whether PyTorch must be set up for it. Otherwise it need not even be imported."""

    def attempted(self) -> "Unit[R | Failure]":
        """This unit, with an error as its result and not the end of the job."""
        return replace(self, may_fail=True)

    @property
    def result_type(self) -> Any:
        return typing.get_type_hints(self.call.func)["return"]


def group_unit(
    stage: str, function: Callable[[Sequence[T]], R], members: Sequence[T], steps: int, stored: bool
) -> Unit[R]:
    """The unit of `function(members)`, whose results all have a first axis over the members."""
    middle = len(members) // 2
    parts = (members[:middle], members[middle:]) if middle else ()
    halves = tuple(group_unit(stage, function, part, steps, stored) for part in parts)
    return Unit(stage, partial(function, members), steps, stored, halves)


def map_arguments(function: Callable[[Any], object], call: partial[T]) -> partial[T]:
    """The call with `function` applied to each argument, inside containers and raydal's calls."""

    def visit(value: Any) -> Any:
        if type(value) is partial and is_ours(value.func):
            return map_arguments(function, value)
        if type(value) is dict:
            return {name: visit(item) for name, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(visit, value))
        return type(value)(*map(visit, value)) if _is_named_tuple(type(value)) else function(value)

    return partial(call.func, *visit(call.args), **visit(call.keywords))


def is_ours(code: object) -> bool:
    """Whether a function, a class or an object was defined in raydal."""
    return str(getattr(code, "__module__", "")).startswith("raydal.")


def torch_type(name: str) -> Any:
    """PyTorch's class of this name for `isinstance`, or no class if PyTorch is not imported."""
    return getattr(sys.modules.get("torch"), name, ())


def _is_named_tuple(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_array_type(kind: object) -> bool:
    return kind is np.ndarray or kind is torch_type("Tensor")


def _holds_arrays(kind: object) -> bool:
    return typing.get_origin(kind) is dict and _is_array_type(typing.get_args(kind)[1])


def flatten(value: Any, kind: Any) -> Arrays:
    """A result of type `kind` as named arrays, which are stored without pickling."""
    if _holds_arrays(kind):
        return {name: _as_array(each) for name, each in value.items()}
    if _is_named_tuple(kind):
        fields = typing.get_type_hints(kind).items()
        parts = (prefixed(f"{name}.", flatten(getattr(value, name), of)) for name, of in fields)
        return {name: array for part in parts for name, array in part.items()}
    if _is_array_type(kind):
        return {"value": _as_array(value)}
    return {"value": from_text(json.dumps(pydantic.TypeAdapter(kind).dump_python(value)))}


def unflatten(arrays: Arrays, kind: Any) -> Any:
    """The inverse of `flatten`."""
    if _holds_arrays(kind):
        return {name: _as_type(each, typing.get_args(kind)[1]) for name, each in arrays.items()}
    if _is_named_tuple(kind):
        fields = typing.get_type_hints(kind).items()
        return kind(*(unflatten(under(f"{name}.", arrays), of) for name, of in fields))
    if _is_array_type(kind):
        return _as_type(arrays["value"], kind)
    return pydantic.TypeAdapter(kind).validate_python(json.loads(as_text(arrays["value"])))


def _as_array(value: Any) -> np.ndarray:
    is_tensor = isinstance(value, torch_type("Tensor"))
    return np.asarray(value.numpy(force=True) if is_tensor else value, order="C")


def _as_type(array: np.ndarray, kind: type) -> Any:
    # An array from Ray's object store is read-only, and pins shared memory while it lives.
    array = array if array.flags.writeable else array.copy()
    return array if kind is np.ndarray else sys.modules["torch"].from_numpy(array)
