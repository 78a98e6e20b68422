"""What a sweep searches and how, in types that need no Ray."""

import math
from typing import Literal, NamedTuple

Point = dict[str, int | float]
"""For each axis, a number in its range or the place of one of its choices."""


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    whole: bool
    """Whether it holds integers only. Both ends belong to it."""


class Space(NamedTuple):
    axes: dict[str, list[object] | Range]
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

    def values(self, point: Point) -> dict[str, object]:
        return {
            key: axis[int(point[key])] if isinstance(axis, list) else point[key]
            for key, axis in self.axes.items()
        }


class TrialState(NamedTuple):
    point: Point
    scores: list[float]
    """One for each rung that it reached. Lower is better, and infinity is the worst."""
    over: bool
