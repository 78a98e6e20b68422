"""Reproducible random streams, and the one way in which rows are split into folds."""

import hashlib
import json

import numpy as np

FOLDS = 5
"""Every row is held out once, while each model still trains on four fifths of the rows."""


def derive(seed: int, *path: str | int) -> int:
    """The seed of the independent random stream named by a `path`, such as (family, index).

    The seed is a one-way hash, so a user's code that gets one cannot work out any other stream.
    """
    digest = hashlib.sha256(json.dumps([seed, *path]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator(seed: int, *path: str | int) -> np.random.Generator:
    """NumPy's generator for the stream at `path`."""
    return np.random.default_rng(derive(seed, *path))


def assign_folds(
    groups: np.ndarray,
    count: int = FOLDS,
    *,
    strata: np.ndarray | None = None,
    consecutive: bool = False,
) -> np.ndarray:
    """Split rows into folds without separating related rows. Nothing is shuffled here.

    The groups are taken in the order of their first rows, and dealt to the folds in turn.

    Args:
        groups: (rows,) integers. Rows with the same number share a fold. Pass `np.arange(rows)`
            for independent rows.
        count: The number of folds. With fewer groups than that, some folds stay empty.
        strata: (rows,) integers, such as classes, that each fold should have in equal proportions.
            A group belongs to the stratum of its first row.
        consecutive: Give each fold one stretch of the groups, for an order whose stretches are
            balanced already.

    Returns:
        (rows,) fold numbers, from 0 to `count` − 1.
    """
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    keys = [first_rows] if strata is None else [first_rows, strata[first_rows]]
    turns = np.lexsort(keys).argsort()
    folds = turns * min(count, len(turns)) // len(turns) if consecutive else turns % count
    return np.asarray(folds[group_of_row])
