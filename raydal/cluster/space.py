"""What a sweep searches and how, in words that need no Ray."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from raydal.cluster.units import Pool

Point = dict[str, int | float]
"""For each axis, a number in its range or the place of one of its choices."""


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    whole: bool
    """Whether it holds integers only. Both ends belong to it."""


class Space(NamedTuple):
    axes: dict[str, list[Any] | Range]
    method: Literal["grid", "random", "optuna"]
    samples: int
    """The number of trials, or for a grid the draws from the ranges at each of its points."""
    seed: int
    rungs: int = 1
    """How often a trial reports a score. ASHA may stop it at all but the last."""
    reduction: int = 2
    """One trial in so many passes a rung."""

    @property
    def size(self) -> int:
        lists = (axis for axis in self.axes.values() if isinstance(axis, list))
        return self.samples * (math.prod(map(len, lists)) if self.method == "grid" else 1)

    def values(self, point: Point) -> dict[str, Any]:
        return {
            key: axis[int(point[key])] if isinstance(axis, list) else point[key]
            for key, axis in self.axes.items()
        }


class Standing(NamedTuple):
    point: Point
    scores: list[float]
    """One for each rung that it reached. Lower is better, and infinity is the worst."""
    over: bool


class Book(Protocol):
    """The driver's record of the trials, which are numbered as they are added."""

    def standings(self) -> Sequence[Standing]: ...

    def add(self, point: Point) -> None: ...

    def stop(self, number: int) -> None: ...

    def fail(self, number: int, cause: str) -> None: ...


RunTrial = Callable[[Any, int, Pool], Iterator[float]]
"""Given the book or a proxy for it, a trial's number and a pool, it yields the trial's scores."""
