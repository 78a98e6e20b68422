"""Many decision trees in one table of nodes, which all rows pass at once."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

_ROWS_A_CHUNK, _PATHS_IN_CACHE = 512, 1 << 16
"""A few trees take a few rows at a time, so that both stay in the cache."""
_STEPS_A_CHECK = 4


class Nodes(NamedTuple):
    roots: np.ndarray
    features: np.ndarray
    """−1 for a leaf."""
    thresholds: np.ndarray
    """A greater value goes to the second child."""
    children: np.ndarray
    """(nodes, 2)."""


class Trees:
    """Several sets of trees, such as forests, which read the same rows."""

    def __init__(self, sets: Sequence[Nodes]) -> None:
        self._starts = np.cumsum([0, *(len(each.features) for each in sets[:-1])])
        self._edges = np.cumsum([len(each.roots) for each in sets[:-1]], dtype=int)
        placed = list(zip(sets, self._starts, strict=True))
        self._roots = np.hstack([each.roots + start for each, start in placed])
        self._features = np.hstack([each.features for each in sets]).astype(np.intp)
        self._thresholds = np.hstack([each.thresholds for each in sets])
        children = np.vstack([each.children + start for each, start in placed])
        # A path that has ended may take further steps, which leave it where it is.
        leaves = np.flatnonzero(self._features < 0)
        children[leaves] = leaves[:, None]
        self._children = children.ravel()

    def leaves(self, x: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For each chunk of the rows and each set, the (trees, rows) nodes at which paths end."""
        for first in range(0, len(x), _ROWS_A_CHUNK):
            rows = x[first : first + _ROWS_A_CHUNK]
            size = _PATHS_IN_CACHE // len(rows)
            tiles = (self._roots[at : at + size] for at in range(0, len(self._roots), size))
            by_set = np.split(np.vstack([self._ends(rows, roots) for roots in tiles]), self._edges)
            yield [ends - start for ends, start in zip(by_set, self._starts, strict=True)]

    def _ends(self, x: np.ndarray, roots: np.ndarray) -> np.ndarray:
        values, ends = x.ravel(), roots.repeat(len(x))
        at, moving = ends, np.arange(len(ends))
        rows = np.tile(np.arange(0, x.size, x.shape[1]), len(roots))
        while len(moving):
            for _ in range(_STEPS_A_CHECK):
                second = values.take(rows + self._features.take(at)) > self._thresholds.take(at)
                at = self._children.take(at + at + second)
            ends[moving] = at
            (inner,) = (self._features.take(at) >= 0).nonzero()
            moving, at, rows = moving.take(inner), at.take(inner), rows.take(inner)
        return ends.reshape(-1, len(x))


class Booster(NamedTuple):
    """A model of LightGBM with numerical splits alone, and no missing values."""

    nodes: Nodes
    values: np.ndarray
    """Each node's, of which the leaves' count."""
    outputs: int
    """The trees add to so many scores in turn."""

    @classmethod
    def of(cls, text: str, features: np.ndarray) -> Self:
        """From LightGBM's text format, for a model of these `features` of a row."""

        def field(name: str, kind: type = int) -> np.ndarray:
            return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), kind)

        sizes, values = field("num_leaves"), field("leaf_value", float)
        splits, leaves = (np.cumsum(counts) - counts for counts in (sizes - 1, sizes))
        # All splits come first, and then all leaves. A child that is a leaf n is written −n − 1.
        leaves += (count := (sizes - 1).sum())
        written = np.column_stack([field("left_child"), field("right_child")])
        own_splits, own_leaves = (first.repeat(sizes - 1)[:, None] for first in (splits, leaves))
        children = np.where(written < 0, own_leaves + ~written, own_splits + written)
        # Rounded down, a threshold parts float32 values as it did.
        exact = field("threshold", float)
        near = exact.astype(np.float32)
        thresholds = np.where(near > exact, np.nextafter(near, -np.inf), near)
        nodes = Nodes(
            np.where(sizes > 1, splits, leaves),
            np.append(features[field("split_feature")], np.full(len(values), -1)),
            np.pad(thresholds, (0, len(values))),
            np.pad(children, ((0, len(values)), (0, 0))),
        )
        return cls(nodes, np.pad(values, (count, 0)), field("num_tree_per_iteration")[0])
