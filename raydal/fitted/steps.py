"""What is done to a table's rows before a model reads them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from raydal.arrays import in_chunks
from raydal.constants import Outliers

_LARGEST = 1e18
"""Of deviations: it is finite in float32."""
_VALUES_IN_CACHE = 1 << 15


def ranks(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Twice each value's rank among its column's sorted `knots`. Ties get their mean rank."""
    found = np.empty(x.shape[::-1], np.int32)
    for place, values, edges in zip(found, x.T, knots, strict=True):
        place[:] = edges.searchsorted(values) + edges.searchsorted(values, "right")
    return found.T


def scaled(
    x: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
    knots: np.ndarray | None = None,
    gap_flag: np.ndarray | None = None,
) -> np.ndarray:
    """(x − mean) / deviation in float32, with outliers compressed by asinh.

    With (columns, knots) `knots`, x is first replaced by its rank. A feature is 0 where the one
    that its `gap_flag` names says that it was missing.
    """
    values = x if knots is None or not knots.size else ranks(x, knots)
    found = in_chunks(
        partial(_compressed, mean, deviation * Outliers.FROM), values, _VALUES_IN_CACHE
    )
    if gap_flag is not None and len(flagged := np.flatnonzero(gap_flag >= 0)):
        found[:, flagged] *= x[:, gap_flag[flagged]] == 0
    return found


def _compressed(mean: np.ndarray, unit: np.ndarray, x: np.ndarray) -> np.ndarray:
    standard = ((x - mean) / unit).clip(-_LARGEST, _LARGEST).astype(np.float32)
    # This is asinh, which NumPy vectorises for few processors.
    size = np.abs(standard)
    square = size * size
    found = np.log1p(size + square / (1 + np.sqrt(1 + square)))
    return np.asarray(np.copysign(found, standard) * Outliers.FROM)


def projected(x: np.ndarray, mean: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(x − mean) · matrix in float32, on flattened rows."""
    return np.asarray((x.reshape(len(x), -1) - mean) @ matrix, np.float32)


STEPS: dict[str, Callable[..., np.ndarray]] = {
    "Scaling": scaled,
    "GapScaling": scaled,
    "Projection": projected,
}
"""By the names in a saved predictor. Each takes the rows, and the step's arrays by their names."""
