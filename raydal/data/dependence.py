"""Detect rows that are not independent, since the accuracy floor assumes that they are."""

from dataclasses import replace

import numpy as np
import scipy.stats

from raydal.data.rows import Rows
from raydal.records import Notice, notices

_MOST_ROWS, _MOST_COLUMNS = 5000, 200
_REPEATS_FROM = 0.05
"""The fraction of repeated rows from which they matter. Fewer barely change the sampling error."""
_OVER_CHANCE = 20
"""Repeats count as copies if they are this many times as common as with each column shuffled.
Correlated categories alone give a factor of several."""
_SERIAL_FROM = 0.5
"""The correlation of neighbouring rows at which a series is worth a third as many independent
rows."""
_FEWEST_COLUMNS = 3
"""The fewest columns for a serial correlation. With fewer, sorting by one would decide the
median."""


def dependence_notices(source: Rows, labels: np.ndarray) -> list[Notice]:
    """Warn of duplicated or serially correlated rows, unless groups keep related rows together."""
    if source.groups is not None:
        return []
    advice = "name what they share with --group, or the accuracy may be overrated"
    copied = copied_share(source)
    correlation = 0.0 if source.images else _serial_correlation(source, labels[:_MOST_ROWS])
    messages = {}
    if copied:
        messages["repeated-rows"] = (
            f"{copied:.0%} of the rows of {source.name} repeat another. If they are copies, "
            f"remove them or {advice}"
        )
    if correlation >= _SERIAL_FROM:
        messages["ordered-rows"] = (
            f"neighbouring rows of {source.name} are alike (correlation {correlation:.2f}), as in "
            f"a series or repeated measurements: {advice}"
        )
    return notices(messages)


def copied_share(domain: Rows) -> float:
    """Return the fraction of rows that repeat another, or 0 if it is small or due to chance."""
    rng = np.random.default_rng(0)
    sample = domain.take(rng.permutation(len(domain))[: 4 * _MOST_ROWS])
    if (repeats := sample.repeats()) < _REPEATS_FROM * len(sample):
        return 0.0
    by_chance = replace(sample, x=rng.permuted(sample.x, axis=0)).repeats()
    return repeats / len(sample) if repeats > _OVER_CHANCE * by_chance else 0.0


def _serial_correlation(domain: Rows, labels: np.ndarray) -> float:
    """Return the median, over numeric columns, of the rank correlation of neighbouring rows.

    Ranks are centred within each class. A file that is merely sorted, by its labels or by one
    column, therefore has little correlation.
    """
    numbers = [index for index, kind in enumerate(domain.kinds) if kind == "number"]
    ranks = scipy.stats.rankdata(
        np.nan_to_num(domain.x[: len(labels), numbers[:_MOST_COLUMNS]]), axis=0
    )
    for label in np.unique(labels):
        ranks[labels == label] -= ranks[labels == label].mean(0)
    ranks = ranks[:, ranks.any(0)]
    if ranks.shape[1] < _FEWEST_COLUMNS:
        return 0.0
    return float(np.median((ranks[1:] * ranks[:-1]).sum(0) / (ranks**2).sum(0)))
