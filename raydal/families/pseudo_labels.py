"""The target's labels for self-training.

A model that trains on its own labels lets one class take over the others. Labels that neighbours
agree on, and a pull towards the first round's class priors, prevent that.
"""

import numpy as np
import scipy.sparse

from raydal.arrays import normalised
from raydal.features.scaling import neighbour_coordinates

MOST_ROWS = 10_000
"""The most target rows to label, since finding their neighbours costs their square."""
_NEIGHBOURS = 8
"""Enough to outvote a stray label, and few enough to stay within a small class."""
_NEIGHBOUR_WEIGHT = 0.6
"""Over a half, so that unanimous neighbours overrule a row's own prediction."""
_SHARPENING = 2
"""The power of the probabilities. Without one, a round would only copy the last."""
_PULL = 0.5
"""Half-way to the first round's priors: no class takes over, and the priors can still move."""
_SPREADING_STEPS, _SCALING_STEPS = 8, 30
_DISTANCES_A_BLOCK = 1 << 21


def neighbour_graph(features: np.ndarray) -> scipy.sparse.csr_array:
    """A (rows, rows) matrix that averages over each row's neighbours, in both directions.

    In many dimensions a few central rows are near to all. They are handicapped for it, as in the
    local scaling of Conneau et al. (2018).
    """
    x, count = neighbour_coordinates(features), min(_NEIGHBOURS, len(features) - 1)
    radii = _nearest(x, count, 0)[0].mean(1)
    starts, ends = np.arange(len(x)).repeat(count), _nearest(x, count, -radii / 2)[1].ravel()
    rows, columns = np.append(starts, ends), np.append(ends, starts)
    weights = (1 / np.bincount(rows)[rows]).astype(np.float32)
    return scipy.sparse.csr_array((weights, (rows, columns)), (len(x), len(x)))


def _nearest(
    x: np.ndarray, count: int, handicaps: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` least squared distances to others plus their `handicaps`, and to whom."""
    squares, size = np.square(x).sum(1), max(32, _DISTANCES_A_BLOCK // len(x))
    distances, neighbours = np.empty((len(x), count), x.dtype), np.empty((len(x), count), int)
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        block = (-2 * x[rows]) @ x.T
        block += squares + handicaps
        np.fill_diagonal(block[:, start:], np.inf)
        neighbours[rows] = block.argpartition(count - 1)[:, :count]
        distances[rows] = np.take_along_axis(block, neighbours[rows], 1) + squares[rows, None]
    return distances, neighbours


def pseudo_labels(
    probabilities: np.ndarray, graph: scipy.sparse.csr_array, priors: np.ndarray
) -> np.ndarray:
    """Soft labels: spread over the `graph` (Zhou et al. 2004), sharpened, and nearer `priors`."""
    spread = probabilities
    for _ in range(_SPREADING_STEPS):
        spread = (1 - _NEIGHBOUR_WEIGHT) * probabilities + _NEIGHBOUR_WEIGHT * (graph @ spread)
    sharp, factors = spread**_SHARPENING + 1e-9, np.ones_like(priors)
    for _ in range(_SCALING_STEPS):
        factors *= priors / normalised(sharp * factors).mean(0).clip(min=1e-9)
    return normalised(sharp * factors**_PULL)
