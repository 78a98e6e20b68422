"""The unit of work: a pure function with its arguments, and the flat form of its result."""

import json
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import pydantic
from torch import Tensor

from raydal.arrays import prefixed, under
from raydal.tensors import Tensors, as_text, from_text

R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Failure(NamedTuple):
    """The result of a unit that was `attempted`, and raised."""

    cause: str


@dataclass(frozen=True)
class Unit(Generic[R]):
    """A call that may run anywhere, and more than once.

    Its tensors arrive on the worker's device, and its generators as copies. It must not change the
    tensors, which other units share. The function's return annotation says how its result is
    stored: as tensors, named tuples of them, or JSON.
    """

    stage: str
    """What it does, in the words of the progress bar."""
    call: partial[R]
    steps: int = 1
    """About how many training steps it takes."""
    stored: bool = True
    """Whether its checkpoints and its result are kept. A hash cannot tell a user's code changed."""
    halves: tuple["Unit[R]", ...] = ()
    """The units to run in its place if it runs out of memory."""
    may_fail: bool = False
    threadable: bool = False
    """Whether it uses no global generator, and spends its time outside Python's lock."""

    def attempted(self) -> "Unit[R | Failure]":
        """This unit, with an error as its result and not the end of the job."""
        return replace(self, may_fail=True)

    @property
    def result_type(self) -> Any:
        return typing.get_type_hints(self.call.func).get("return", Tensors)


def group_unit(
    stage: str, function: Callable[[Sequence[T]], R], members: Sequence[T], steps: int, stored: bool
) -> Unit[R]:
    """The unit of `function(members)`, whose tensors all have a first axis over the members."""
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
        return type(value)(*map(visit, value)) if _is_record(type(value)) else function(value)

    return partial(call.func, *visit(call.args), **visit(call.keywords))


def is_ours(code: object) -> bool:
    """Whether a function, a class or an object was defined in raydal."""
    return str(getattr(code, "__module__", "")).startswith("raydal.")


def _is_record(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def flatten(value: Any, kind: Any) -> Tensors:
    """A result of type `kind` as named tensors, which are stored without pickling."""
    if kind == Tensors:
        return dict(value)
    if _is_record(kind):
        fields = typing.get_type_hints(kind).items()
        parts = (prefixed(f"{name}.", flatten(getattr(value, name), of)) for name, of in fields)
        return {name: tensor for part in parts for name, tensor in part.items()}
    if kind is not Tensor:
        value = from_text(json.dumps(pydantic.TypeAdapter(kind).dump_python(value)))
    return {"value": value}


def unflatten(tensors: Tensors, kind: Any) -> Any:
    """The inverse of `flatten`."""
    if kind == Tensors:
        return tensors
    if _is_record(kind):
        fields = typing.get_type_hints(kind).items()
        return kind(*(unflatten(under(f"{name}.", tensors), of) for name, of in fields))
    if kind is Tensor:
        return tensors["value"]
    return pydantic.TypeAdapter(kind).validate_python(json.loads(as_text(tensors["value"])))
