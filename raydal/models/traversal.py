"""Find the leaves that rows reach in decision trees, by NumPy alone."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_ROWS_A_CHUNK, _PATHS_IN_CACHE = 512, 1 << 16
"""A few trees take a few rows at a time, so that both stay in the cache."""
_STEPS_A_CHECK = 4
_MOST_LEAVES_FOR_SETS, _FEWEST_ROWS_FOR_SETS, _ROWS_A_SET = 128, 256, 2048
"""A set costs the same at every node, which pays for small trees and many rows."""


class Nodes(NamedTuple):
    """Some decision trees as one table of nodes."""

    roots: np.ndarray
    features: np.ndarray
    """The feature on which each node splits, or −1 for a leaf."""
    thresholds: np.ndarray
    """A greater value goes to the second child."""
    children: np.ndarray
    """(nodes, 2)."""


class _Paths:
    """Several tables of nodes joined, so that rows pass through all of their trees at once."""

    def __init__(self, tables: Sequence[Nodes]) -> None:
        self._starts = np.cumsum([0, *(len(each.features) for each in tables[:-1])])
        self._edges = np.cumsum([len(each.roots) for each in tables[:-1]], dtype=int)
        placed = list(zip(tables, self._starts, strict=True))
        self._roots = np.hstack([each.roots + start for each, start in placed])
        self._features = np.hstack([each.features for each in tables]).astype(np.intp)
        self._thresholds = np.hstack([each.thresholds for each in tables])
        children = np.vstack([each.children + start for each, start in placed])
        # A path that has ended may take further steps, which leave it where it is.
        leaves = np.flatnonzero(self._features < 0)
        children[leaves] = leaves[:, None]
        self._children = children.ravel()

    def leaves(self, x: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For each chunk of the rows and each table, the (trees, rows) nodes where paths end."""
        for first in range(0, len(x), _ROWS_A_CHUNK):
            rows = x[first : first + _ROWS_A_CHUNK]
            size = _PATHS_IN_CACHE // len(rows)
            tiles = (self._roots[at : at + size] for at in range(0, len(self._roots), size))
            ends = np.split(np.vstack([self._ends(rows, roots) for roots in tiles]), self._edges)
            yield [each - start for each, start in zip(ends, self._starts, strict=True)]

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


class _Level(NamedTuple):
    """The nodes at one depth of all trees: all first children, and then all second ones."""

    leaves: np.ndarray
    """The places of the leaves within the level."""
    slots: np.ndarray
    """Their places in `_Sets._slots`, flattened."""
    splits: np.ndarray
    """The places of the other nodes."""
    tests: np.ndarray
    """The numbers of their tests."""


class _Sets:
    """Passes sets of rows down one table's trees, as bits, so that an operation moves 64 rows."""

    def __init__(self, nodes: Nodes, depth: int) -> None:
        """No tree has more than 2 ** `depth` leaves."""
        splits = nodes.features >= 0
        pairs = np.column_stack([nodes.features, nodes.thresholds])[splits]
        pairs, numbers = np.unique(pairs, axis=0, return_inverse=True)
        tests = np.zeros(len(splits), int)
        tests[splits] = numbers.ravel()
        features, starts = np.unique(pairs[:, 0].astype(int), return_index=True)
        thresholds = np.split(pairs[:, 1:].astype(nodes.thresholds.dtype), starts[1:])
        self._tests = list(zip(features, thresholds, strict=False))

        self._slots = np.zeros((len(nodes.roots), 1 << depth), np.intp)
        """The node of each tree's each leaf."""
        self._levels: list[_Level] = []
        at, trees, filled = (
            nodes.roots,
            np.arange(len(nodes.roots)),
            np.zeros(len(nodes.roots), int),
        )
        while len(at):
            inner, leaves = np.flatnonzero(splits[at]), np.flatnonzero(~splits[at])
            leaves = leaves[trees[leaves].argsort(kind="stable")]
            own = trees[leaves]
            slots = (own << depth) + filled[own] + np.arange(len(own)) - own.searchsorted(own)
            self._slots.flat[slots] = at[leaves]
            filled += np.bincount(own, minlength=len(filled))
            self._levels.append(_Level(leaves, slots, inner, tests[at[inner]]))
            at, trees = nodes.children[at[inner]].T.ravel(), np.tile(trees[inner], 2)

    def ends(self, columns: np.ndarray) -> np.ndarray:
        """The (trees, rows) leaves, for (features, rows) values. The rows are a multiple of 64."""
        trees, width = self._slots.shape
        above = [np.packbits(columns[feature] > each, axis=1) for feature, each in self._tests]
        passed = np.vstack(above or [np.packbits(columns[:0] > 0, axis=1)]).view(np.uint64)
        sets = np.full((trees, passed.shape[1]), ~np.uint64(0))
        reached = np.zeros((trees * width, passed.shape[1]), np.uint64)
        for leaves, slots, splits, tests in self._levels:
            reached[slots], rows = sets.take(leaves, 0), sets.take(splits, 0)
            second = rows & passed.take(tests, 0)
            sets = np.vstack([rows ^ second, second])
        # A row's slot, from the highest bit down: whether it is in the upper half of those left.
        left = reached.reshape(trees, width, -1)
        slot = np.zeros((trees, columns.shape[1]), np.uint8)
        while left.shape[1] > 1:
            lower, upper = np.split(left, 2, axis=1)
            slot += slot + np.unpackbits(np.bitwise_or.reduce(upper, 1).view(np.uint8), axis=1)
            left = lower | upper
        return self._slots.take(slot + np.arange(0, trees * width, width)[:, None])


def _most_leaves(nodes: Nodes) -> int:
    at, trees, counts = nodes.roots, np.arange(len(nodes.roots)), np.ones(len(nodes.roots), int)
    while len(at) and counts.max() <= _MOST_LEAVES_FOR_SETS:
        at, trees = at[inner := nodes.features[at] >= 0], trees[inner]
        counts += np.bincount(trees, minlength=len(counts))
        at, trees = nodes.children[at].ravel(), trees.repeat(2)
    return int(counts.max())


class Traversal:
    """Several tables of nodes. Rows pass through them one by one or as sets, to the same leaves."""

    def __init__(self, tables: Sequence[Nodes]) -> None:
        self._tables, self._paths = tables, _Paths(tables)

    @functools.cached_property
    def _sets(self) -> list[_Sets]:
        if (most := max(map(_most_leaves, self._tables))) > _MOST_LEAVES_FOR_SETS:
            return []
        return [_Sets(each, (most - 1).bit_length()) for each in self._tables]

    def leaves(self, x: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For each chunk of the rows and each table, the (trees, rows) nodes where paths end."""
        if len(x) < _FEWEST_ROWS_FOR_SETS or not self._sets:
            yield from self._paths.leaves(x)
            return
        for rows in np.array_split(x, -(-len(x) // _ROWS_A_SET)):
            columns = np.pad(rows.T.copy(), ((0, 0), (0, -len(rows) % 64)))
            yield [each.ends(columns)[:, : len(rows)] for each in self._sets]
