"""How a figure is written."""

import math
from collections.abc import Callable, Sequence

Rows = list[list[str]]
Tabled = tuple[Rows, Sequence[str]]
"""Rows and their header."""


def figure(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def at_least(value: float | None) -> str:
    return figure(value and math.floor(value * 1000 + 1e-6) / 1000)


def at_most(value: float | None) -> str:
    return figure(value and math.ceil(value * 1000 - 1e-6) / 1000)


def share(value: float | None) -> str:
    """A percentage, rounded down so that 100% means every row."""
    return "none" if value is None else f"{math.floor(value * 1000) / 10}%"


def percent(value: float, rounding: Callable[[float], int] = round) -> str:
    """In whole points. A bound is rounded outwards, by `math.floor` or `math.ceil`."""
    return f"{rounding(round(100 * value, 6))}%"


def span(low: float, high: float) -> str:
    return f"{percent(low, math.floor)} to {percent(high, math.ceil)}"
