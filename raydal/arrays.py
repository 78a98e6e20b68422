"""NumPy arrays by name, which is the form of every stored result, and operations on arrays."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """The entries whose names start with `prefix`, by the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}


def prefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {prefix + name: value for name, value in named.items()}


Arrays = dict[str, np.ndarray]
RowFunction = Callable[[np.ndarray], np.ndarray]


def softmax(logits: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    return normalised(np.exp(logits - logits.max(-1, keepdims=True)))


def normalised(x: np.ndarray) -> np.ndarray:
    """With a sum of 1 along the last axis, unless all are 0."""
    return np.asarray(x / x.sum(-1, keepdims=True).clip(min=1e-12))


def in_chunks(function: RowFunction, x: np.ndarray, values: int) -> np.ndarray:
    """`function(x)`, computed on about this many `values` at a time."""
    size = max(16, values * len(x) // max(1, x.size))
    first = function(x[:size])
    if len(x) <= size:
        return first
    results = np.empty((len(x), *first.shape[1:]), first.dtype)
    results[:size] = first
    for start in range(size, len(x), size):
        results[start : start + size] = function(x[start : start + size])
    return results
