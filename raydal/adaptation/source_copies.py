"""Find the target rows that are copies of source rows, as in a later export of the same table.

The models were trained on those rows, so their accuracy there says nothing about any other row.
"""

import math

import numpy as np

from raydal.arrays import in_chunks
from raydal.families.problem import Problem
from raydal.features.scaling import FeatureOrigins, moments
from raydal.sampling import generator

_TOLERANCE = 0.05
"""The standard deviations by which a copy may differ in each feature, as after rounding."""
_SEARCH_DIMS, _ROWS_FOR_CHANCE, _VALUES_A_CHUNK = 8, 2000, 1 << 20
_FEWEST_COPIES, _LEAST_SHARE = 3, 0.02
"""Fewer matches than these may be coincidences, and could not move an accuracy by much."""


def source_copies(problem: Problem) -> np.ndarray:
    """The mask of the problem's target rows that repeat one of its source rows.

    In a table of few, coarse columns, rows are equal by coincidence, and new rows will be too. So
    matches count only if they are twice as common as among the source's own rows.
    """
    from scipy.spatial import KDTree  # slow to import

    none = np.zeros(len(problem.target.x), bool)
    if not problem.match:
        return none
    source, target = (x.reshape(len(x), -1) for x in (problem.source.x, _imputed_alike(problem)))
    mean, deviation = moments(source[:_ROWS_FOR_CHANCE])
    units, width = np.where(deviation > 0, deviation, 1), source.shape[1]
    # A random projection keeps a copy nearest to its original, and makes the search fast.
    axes = generator(problem.settings.seed, "copies").normal(size=(width, _SEARCH_DIMS))
    axes /= units[:, None] * math.sqrt(_SEARCH_DIMS * width)

    def projected(x: np.ndarray) -> np.ndarray:
        return in_chunks(lambda rows: (rows - mean) @ axes, x, _VALUES_A_CHUNK)

    def matches(x: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        found = nearest < len(source)
        for rows in np.array_split(np.flatnonzero(found), 1 + x.size // _VALUES_A_CHUNK):
            found[rows] = (np.abs(x[rows] - source[nearest[rows]]) <= _TOLERANCE * units).all(1)
        return found

    tree, few = KDTree(projected(source), balanced_tree=False), source[:_ROWS_FOR_CHANCE]
    copies = matches(target, tree.query(projected(target), distance_upper_bound=_TOLERANCE)[1])
    first, second = tree.query(projected(few), 2, distance_upper_bound=_TOLERANCE)[1].T
    by_chance = matches(few, np.where(first == np.arange(len(few)), second, first)).mean()
    enough = copies.sum() >= _FEWEST_COPIES and copies.mean() >= 2 * by_chance + _LEAST_SHARE
    return copies if enough else none


def _imputed_alike(problem: Problem) -> np.ndarray:
    """The target's features, with missing numbers filled in as the source's were."""
    x, coded = problem.target.x, problem.coded
    if not coded or not coded.domains[1].gaps.any():
        return x
    x, columns = x.copy(), FeatureOrigins.of(coded.codings[1]).column
    for number, (ours, theirs) in enumerate(zip(*(c.inputs for c in coded.codings), strict=True)):
        if theirs.kind == "number":
            missing = np.isnan(coded.domains[1].x[:, theirs.place])
            x[missing, columns.searchsorted(number)] = ours.fill
    return x
