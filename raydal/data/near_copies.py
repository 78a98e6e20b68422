"""Find rows that are near-copies of each other, from the distances to their nearest neighbours.

Among independent rows, the distance to the k-th nearest neighbour grows like k^(1 / dimension). So
it grows by about the same factor from k to 4k as from 4k to 16k, whatever the dimension is. If a
row has about k near-copies, the first factor is far larger than the second.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from raydal.stats import pairwise_distances

_MOST_COLUMNS = 64
_FEWEST_VALUES = 10
"""A column with fewer distinct values is left out, since rows agree in it by chance."""
_PROBES, _MOST_ROWS = 400, 20_000
"""The neighbours of `_PROBES` rows are looked for among at most `_MOST_ROWS`."""
_FEWEST_ROWS = 32
_CELL_ROWS, _ROUNDS = 400, 3
"""Rows are linked within cells of this size, which are cut anew in each round."""
_FEWEST_PIECES = 25
"""A chain of linked rows, such as the path of a series, is cut into at least this many groups."""


class _Sign(NamedTuple):
    """Evidence of near-copies: a gap of some width around some fraction of the rows."""

    factor: float
    """The least factor by which the distance grows from the k-th neighbour to the 4k-th."""
    power: float
    """That factor must also exceed the next one, from 4k to 16k, raised to this power."""
    rows: float
    """The least fraction of the rows with such a gap."""


_SIGNS = (
    _Sign(factor=1.5, power=2, rows=0.45),
    _Sign(factor=2, power=3, rows=0.2),
    _Sign(factor=5, power=6, rows=0.04),
)
"""The wider the gap, the fewer rows need it. Independent rows reach about a quarter of these."""


@dataclass(frozen=True)
class Space:
    """A table's continuous columns in standard units, in which distances are measured."""

    columns: np.ndarray
    centres: np.ndarray
    deviations: np.ndarray
    resolutions: np.ndarray
    """The usual step between a column's distinct values."""

    @classmethod
    def fit(cls, x: np.ndarray, columns: np.ndarray) -> Self | None:
        """The space of some `columns` of `x`, or None unless two or more are continuous."""
        sample, found = x[:: 1 + len(x) // _MOST_ROWS], []
        for column in _spread(columns, 2 * _MOST_COLUMNS):
            values = sample[:, column].astype(float)
            values = values[~np.isnan(values)]
            if len(distinct := np.unique(values)) >= _FEWEST_VALUES:
                found.append((column, values.mean(), values.std(), np.median(np.diff(distinct))))
        if len(found) < 2:
            return None
        places, centres, deviations, resolutions = _spread(np.array(found), _MOST_COLUMNS).T
        return cls(places.astype(int), centres, deviations, resolutions)

    def __call__(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Place rows in the space. Noise undoes their rounding, which would make them clump."""
        z = np.empty((len(x), len(self.columns)), np.float32)
        for start in range(0, len(x), _MOST_ROWS):
            part = x[start : start + _MOST_ROWS, self.columns] - self.centres
            noise = self.resolutions * (rng.random(part.shape, np.float32) - 0.5)
            z[start : start + _MOST_ROWS] = np.nan_to_num((part + noise) / self.deviations)
        return z


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of the `items`, evenly spaced."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]


class Clumps(NamedTuple):
    """The scale at which rows clump together."""

    radius: float
    """Rows that are closer than this are near-copies."""
    size: float
    """The usual number of rows in a clump."""


def find_clumps(z: np.ndarray, rng: np.random.Generator) -> Clumps | None:
    """Measure the clumps among rows `z` of a `Space`, or return None if they have none."""
    if len(z) < _FEWEST_ROWS:
        return None
    order = rng.permutation(len(z))
    if found := _clumps_among(z[order[:_MOST_ROWS]], rng):
        return found._replace(size=found.size * max(1, len(z) / _MOST_ROWS))
    # A sample of a large table seldom holds two rows of a small clump, but a region of it does.
    if len(z) > _MOST_ROWS:
        return _clumps_among(z[next(_cells(z, order, _MOST_ROWS, rng))], rng)
    return None


def _clumps_among(z: np.ndarray, rng: np.random.Generator) -> Clumps | None:
    distances, by_chance = _neighbour_distances(z), None
    ranks = 2 ** np.arange(int(math.log2(len(z) / _FEWEST_ROWS)) + 1)
    for sign in _SIGNS:
        gaps = _gaps(distances, ranks, sign)
        best = int(gaps.mean(0).argmax())
        share = gaps[:, best].mean()
        share -= 2 * math.sqrt(share * (1 - share) / len(gaps))
        if share < sign.rows:
            continue
        # Columns that each have a few modes make clumps too, and still do when they are shuffled.
        if by_chance is None:
            by_chance = _neighbour_distances(rng.permuted(z, axis=0))
        if share > 2 * _gaps(by_chance, ranks, sign)[:, best].mean():
            return _at_widest_gap(distances[gaps[:, best]], int(ranks[best]))
    return None


def _neighbour_distances(z: np.ndarray) -> np.ndarray:
    """The (probes, rows) log distances from the first rows: column k is to the k-th neighbour."""
    z = z.astype(float)
    distances = pairwise_distances(z[:_PROBES], z).astype(np.float32)
    distances.sort(1)
    return np.asarray(np.log(distances[:, : len(z) // 2 + 1] + 1e-6))


def _gaps(distances: np.ndarray, ranks: np.ndarray, sign: _Sign) -> np.ndarray:
    """A (probes, ranks) mask of where a probe has the gap that the `sign` asks for."""
    inner = distances[:, 4 * ranks] - distances[:, ranks]
    outer = distances[:, 16 * ranks] - distances[:, 4 * ranks]
    outer = np.maximum(outer, np.median(outer, axis=0))
    return np.asarray(inner > np.maximum(math.log(sign.factor), sign.power * outer))


def _at_widest_gap(distances: np.ndarray, rank: int) -> Clumps:
    """The clumps that end at each probe's widest gap, between this `rank` and four times it."""
    last = rank + np.diff(distances[:, rank : 4 * rank + 1]).argmax(1)
    probes = np.arange(len(distances))
    middles = (distances[probes, last] + distances[probes, last + 1]) / 2
    return Clumps(radius=math.exp(np.median(middles)), size=float(np.median(last)) + 1)


def share_within(others: np.ndarray, z: np.ndarray, radius: float) -> float:
    """The fraction of the rows `others` that have a row of `z` within the `radius`."""
    probes, nearest = _spread(others, _PROBES // 4).astype(float), []
    for start in range(0, len(z), _MOST_ROWS):
        part = z[start : start + _MOST_ROWS].astype(float)
        nearest.append(pairwise_distances(probes, part).min(1))
    return float((np.min(nearest, axis=0) < radius).mean())


def link(z: np.ndarray, clumps: Clumps, rng: np.random.Generator) -> np.ndarray:
    """Number the rows so that near-copies share a number: single linkage with a limit on size.

    Each row is linked to the nearest of the rows before it, which connects a whole clump.
    """
    later = np.triu(np.full((_CELL_ROWS, _CELL_ROWS), np.inf))
    pairs, lengths = [], []
    for _ in range(_ROUNDS):
        for cell in _cells(z, rng.permutation(len(z)), _CELL_ROWS, rng):
            points = z[cell].astype(float)
            squares = points @ (-2 * points.T)
            squares += np.square(points).sum(1) + later[: len(cell), : len(cell)]
            nearest = squares.argmin(1)
            length = squares[np.arange(len(cell)), nearest] + np.square(points).sum(1)
            close = length < clumps.radius**2
            pairs.append(np.column_stack([cell[close], cell[nearest[close]]]))
            lengths.append(length[close])
    shortest_first = np.vstack(pairs)[np.hstack(lengths).argsort(kind="stable")]
    return connected(len(z), shortest_first, max(len(z) / _FEWEST_PIECES, 2 * clumps.size))


def _cells(
    z: np.ndarray, rows: np.ndarray, most: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Halve the `rows` along random directions, until no cell has more than `most`."""
    if len(rows) <= most:
        yield rng.permutation(rows)
        return
    heights = z[rows] @ rng.standard_normal(z.shape[1], np.float32)
    for half in np.array_split(rows[heights.argpartition(len(rows) // 2)], 2):
        yield from _cells(z, half, most, rng)


def connected(count: int, pairs: np.ndarray, largest: float = math.inf) -> np.ndarray:
    """Number `count` items so that the (links, 2) `pairs` share a number.

    Links are taken in order, and one that would make a set of more than `largest` is skipped.
    """
    import scipy.sparse.csgraph  # slow to import

    graph = scipy.sparse.coo_matrix((np.ones(len(pairs), bool), pairs.T), (count, count))
    sets = scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.int64)
    too_large = np.bincount(sets)[sets] > largest
    if not too_large.any():
        return np.asarray(sets)
    parents, sizes = list(range(count)), [1] * count

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for a, b in zip(*pairs[too_large[pairs[:, 0]]].T.tolist(), strict=True):
        a, b = root(a), root(b)
        if a != b and sizes[a] + sizes[b] <= largest:
            parents[b], sizes[a] = a, sizes[a] + sizes[b]
    sets[too_large] = [count + root(item) for item in np.flatnonzero(too_large).tolist()]
    return np.asarray(sets)
