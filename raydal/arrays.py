"""NumPy arrays by name, the form of everything that is stored, and some operations on arrays."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
"""A flat mapping. Names with dots, such as "forest.roots", stand for nested ones."""
RowFunction = Callable[[np.ndarray], np.ndarray]
"""A function whose result for each row depends on that row alone."""
TINY = 1e-60
"""It keeps a divisor from 0, in whatever units a label is."""


def under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """The entries whose names start with `prefix`, by the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}


def prefixed(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """The entries with `prefix` before their names. `under` is the inverse."""
    return {prefix + name: value for name, value in named.items()}


def from_text(text: str) -> np.ndarray:
    """The UTF-8 bytes of a text, so that it can be stored among arrays."""
    return np.frombuffer(bytearray(text.encode(errors="replace")), np.uint8)


def as_text(array: np.ndarray) -> str:
    """The inverse of `from_text`."""
    return array.tobytes().decode()


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities from logits, along the last axis."""
    return normalised(np.exp(logits - logits.max(-1, keepdims=True)))


def normalised(x: np.ndarray) -> np.ndarray:
    """Non-negative values scaled to sum to 1 along the last axis, unless all of them are 0."""
    return np.asarray(x / x.sum(-1, keepdims=True).clip(min=1e-12))


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    """(rows,) class numbers as (rows, classes) float32 indicators."""
    return np.asarray(labels[:, None] == np.arange(classes), np.float32)


def in_chunks(function: RowFunction, x: np.ndarray, values: int) -> np.ndarray:
    """`function(x)`, computed on about this many `values` at a time to bound the memory."""
    size = max(16, values * len(x) // max(1, x.size))
    first = function(x[:size])
    if len(x) <= size:
        return first
    results = np.empty((len(x), *first.shape[1:]), first.dtype)
    results[:size] = first
    for start in range(size, len(x), size):
        results[start : start + size] = function(x[start : start + size])
    return results
