"""Arrays by name, and the few operations on them that every fitted model needs."""

from collections.abc import Callable

import numpy as np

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
